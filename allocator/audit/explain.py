"""Why that host, or why none: finds the entry that decided it, and looks on while its event is decided again."""

from typing import Any

import msgspec
from msgspec import Struct

from allocator.audit import choices
from allocator.audit.deciding import Difference, Undecidable, differences, event_of
from allocator.audit.moments import END, Moment, Stamp, entries
from allocator.audit.source import Journal, Unanswerable, peek
from allocator.engine.choice import Choice
from allocator.engine.journal import Entry, JournalError, read_changes, read_entry
from allocator.engine.pool import Pool
from allocator.protocol.parse import Parsed, parse
from allocator.protocol.plugins import MissingPlugin
from allocator.protocol.records import Instance, InstanceGone
from allocator.protocol.request import Request


class Explanation(Struct):
    pool: str
    at: Stamp
    instance: str | None  # None if an event was asked about
    event: dict[str, Any]
    reply: dict[str, Any]
    choices: list[choices.Judgement]
    differences: list[Difference]  # if any, this engine does not decide as the one that wrote the entry did
    also_instance: bool  # the name is an instance's too, and another entry decided that


def explain(
    journal: Journal,
    pool: str,
    name: str,
    until: Moment = END,
    as_instance: bool = False,
    limit: int | None = None,
    host: str | None = None,
) -> Explanation:
    """The latest event of that id; or else the latest one that placed, refused or lost the instance of that id."""
    of_event, of_instance = _find(journal, pool, name, until)
    as_instance = as_instance or not of_event
    if not (seq := of_instance if as_instance else of_event):
        what = "placed or refused an instance" if of_event else "is an event, or placed or refused an instance,"
        raise Unanswerable(f"no entry of pool {pool}{'' if until == END else ' up to then'} {what} named {name}")
    before = Pool(pool)
    for line, _ in entries(journal, pool, Moment(seq=seq)):
        if before.seq + 1 < seq:
            before.fold(line)
    entry = read_entry(line)
    if entry.prev != before.hash:
        raise JournalError(f"entry {entry.seq} of pool {pool} does not follow from the entry before it")
    if host is not None and host not in before.state.fleet.rows and not _adds(entry, host):
        raise Unanswerable(f"pool {pool} had no host {host} at entry {seq}")
    instance = name if as_instance else None
    try:
        judgements, found = _watch(before, entry, instance, limit, host)
    except (MissingPlugin, Undecidable) as error:
        raise Unanswerable(f"entry {seq} of pool {pool} cannot be decided again: {error}") from None
    event, reply = msgspec.json.decode(entry.event), msgspec.json.decode(entry.reply)
    return Explanation(pool, Stamp.of(entry), instance, event, reply, judgements, found, of_instance not in (0, seq))


def _find(journal: Journal, pool: str, name: str, until: Moment) -> tuple[int, int]:
    """The entries that decide the event and the instance of a name; 0 for none."""
    spelt = msgspec.json.encode(name)[1:-1]
    of_event = of_instance = 0
    now: Instance | None = None
    for line, entry in entries(journal, pool, until):
        if entry.id == name:
            of_event = entry.seq
        if spelt in line:
            was = now
            for change in read_changes(entry):
                if isinstance(change, Instance | InstanceGone) and change.id == name:
                    now = change if isinstance(change, Instance) else None
            if now and (now.placement == entry.seq or (not now.held and (was is None or was.state != now.state))):
                of_instance = entry.seq
        if not (now and now.state != "lost") and _refused(entry, name):
            of_instance = entry.seq
    return of_event, of_instance


def _refused(entry: Entry, instance: str) -> bool:
    if entry.type not in ("reserve", "reserve.gang") or b'"FailedToAllocate"' not in bytes(entry.reply)[:32]:
        return False
    event = parse(bytes(entry.event))
    return isinstance(event, Parsed) and instance in _named(event)


def _named(event: Parsed) -> set[str]:
    requests = event.body if event.type == "reserve.gang" else [event.body]
    return {id for request in requests if isinstance(request, Request) for id in request.ids}


def _adds(entry: Entry, host: str) -> bool:
    return entry.type == "host.put" and msgspec.json.decode(entry.event)["host"]["id"] == host


def _watch(
    pool: Pool, entry: Entry, instance: str | None, limit: int | None, host: str | None
) -> tuple[list[choices.Judgement], list[Difference]]:
    event = event_of(entry)
    own = _named(event)
    changed = {change.id: change for change in read_changes(entry) if isinstance(change, Instance)}
    # The queue's other units get a turn too, but they are no part of what this entry did.
    wanted = own | changed.keys() if instance is None else {instance}
    if instance in changed and not changed[instance].held:
        wanted |= own  # it was evicted for these
    seen: dict[tuple[str, ...], list[choices.Judgement]] = {}

    def witness(choice: Choice) -> None:
        ids = choice.ask.ids
        if not ids or not wanted.isdisjoint(ids):
            seen.setdefault(ids, []).append(choices.record(choice, limit, host))

    again = pool.decide(event, entry.time, entry.source, witness).entry
    if again is None:
        raise Undecidable("it repeats the id of an earlier event")
    judgements = []
    for ids, (*earlier, last) in seen.items():
        if last.host and ids and ids[0] in changed and (booked := pool.state.instances.get(ids[0])) and booked.held:
            last.booked, last.host = True, booked.host
            if earlier and not own.isdisjoint(ids) and event.document.get("preempt"):
                judgements.append(earlier[-1])  # why it had to evict
        judgements.append(last)
    return judgements, differences(entry, peek(again))
