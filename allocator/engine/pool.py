"""One pool, and the engine's front: decide an event, or fold one that was decided before.

The rest of the project imports only this module, `model` and `views`.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from allocator import __version__
from allocator.engine.beats import Beats
from allocator.engine.deciding import Decider
from allocator.engine.handlers import HANDLERS
from allocator.engine.handlers.timers import is_much_due
from allocator.engine.model.beats import Beating, Heard
from allocator.engine.model.instance import Instance
from allocator.engine.model.outcome import Outcome
from allocator.engine.model.step import AnyRecord, Step
from allocator.engine.model.unit import Unit
from allocator.engine.scheduler.pipeline import Observer
from allocator.engine.state.store import State
from allocator.engine.state.transaction import BrokenState, Recorded, Transaction
from allocator.engine.storage import journal, snapshot
from allocator.engine.storage.changes import CHANGES_FORMAT, encode_changes
from allocator.engine.storage.idempotency import WINDOW, Answered, IdempotencyCache
from allocator.engine.storage.journal import NO_HASH, Entry, JournalError, Source, decided_from, read_entry
from allocator.engine.storage.replies import decode_reply, encode_reply, in_rancher_form
from allocator.protocol.parsing.parser import Parsed, invalid, parse
from allocator.protocol.specs.placement import plugins_used
from allocator.protocol.structs import Applied, Decided, FailedToAllocate, GangReserved, Reserved, Waiting, amend

__all__ = [
    "NOT_REMEMBERED",
    "NO_HASH",
    "REMEMBERED_IDS",
    "Entry",
    "JournalError",
    "Outcome",
    "Pool",
    "Source",
    "State",
    "decided_from",
    "decode_reply",
    "read_entry",
]

NOT_REMEMBERED = ("host.report", "host.beat", "tick")
REMEMBERED_IDS = WINDOW
_ABANDONED = "This event killed its worker each time that it was decided, so it was passed over."
_FRUITLESS_TICKS = 8  # in a row: some tries are made in every pass, and must not hold the pool up for good
_NO_CHANGES = Raw(b"[]")
_sorted_json = msgspec.json.Encoder(order="sorted").encode


class Pool:
    def __init__(self, name: str) -> None:
        self.name = name
        self.seq = 0
        self.hash = NO_HASH
        self.clock = 0
        self.state = State()
        self._answered = IdempotencyCache()
        self._decider = Decider()
        self._beats = Beats(self.state)
        self._ticks_owed = 0  # at most, to finish what an event left
        self._unsealed: list[tuple[Entry, Outcome]] = []

    @property
    def waiting(self) -> int:
        return self.state.queue_length

    @property
    def now(self) -> int:
        """The clock, which beats may have moved past the last entry's."""
        return max(self.clock, self._beats.clock)

    @property
    def takes_beats(self) -> bool:
        """Whether its hosts may be heard with no entry. If so, each new silence gets one."""
        return self._beats.kept.in_use

    def next_deadline(self) -> int | None:
        """When a tick would next change something."""
        times = self.state.timers.first(), self._beats.deadline(self.clock), self.clock if self._ticks_owed else None
        return min([time for time in times if time is not None], default=None)

    def tick_before(self, event: Parsed, time: int | None) -> tuple[Parsed, int | None] | None:
        """The tick to decide before this event, and its time. Ask again after each, until there is none.

        Ticks finish what an earlier event left, and release holds when too many are due at once.
        """
        if self._ticks_owed:
            time = None
        elif (
            self.state.timers.is_empty()
            or event.type == "tick"
            or not is_much_due(self.state, max(self.now, time or 0))
        ):
            return None
        self.seal()
        tick = parse(_sorted_json({"id": f"tick-{self.hash[:32]}", "type": "tick", "pool": self.name}))
        assert isinstance(tick, Parsed)
        return tick, time

    def probe(self, event: Parsed) -> Outcome:
        """Say whether the event's id is remembered, by giving its first reply as a repeat. Nothing changes."""
        if (first := self._first_answer(event)) is not None:
            return Outcome(bytes(first.reply), first.kind)
        reply = Applied(request=event.id, pool=self.name, seq=self.seq)
        return Outcome(encode_reply(reply), "Probed", seq=self.seq)

    def plugins(self) -> set[str]:
        """Those that the policy and the stored units name, each as GROUP:NAME."""
        specs = {id(unit.spec): unit.spec for unit in self.state.units.values()}.values()
        used = {name for spec in specs for name in plugins_used(spec.constraints, spec.rank)}
        return used.union(plugins_used(self.state.policy.constraints, self.state.policy.rank))

    def decide(
        self,
        event: Parsed,
        time: int | None,
        source: Source | None = None,
        observer: Observer | None = None,
        seal: bool = True,
    ) -> Outcome:
        """Answer an event, and apply it. After an exception the pool must be loaded again.

        Without `seal`, the outcome's entry stays empty, and the pool's hash behind, until `seal` is called.
        """
        if (first := self._first_answer(event)) is not None:
            return self._repeat(event, first)
        txn, beats = self._begin(event.id, time, observer), self._beats
        if not (beats.were_heard or beats.kept.in_use or beats.clock or event.type == "host.beat"):
            return self._commit(txn, event, self._decider.decide(txn, event), source, None, False, seal)
        if event.type == "host.beat" and beats.may_go_unjournalled(event.document["host"], self.clock, txn.now):
            reply = self._decider.decide(txn, event)
            if txn.paused_at is None and beats.absorb(txn, reply):
                return Outcome(encode_reply(amend(reply, seq=self.seq)), "Applied", seq=self.seq)
            heard = self._liveness(txn, event)
        else:
            heard = self._liveness(txn, event)
            reply = self._decider.decide(txn, event)
        return self._commit(txn, event, reply, source, beats.with_metrics(heard), False, seal)

    def seal(self) -> None:
        """Encode and hash the entries that wait for it. A run of them takes half as long as each in its turn."""
        for entry, outcome in self._unsealed:
            entry.changes = Raw(encode_changes(outcome.changes))
        for entry, outcome in self._unsealed:
            entry.prev = self.hash
            outcome.entry, self.hash = journal.seal(entry)
            outcome.hash = self.hash
        self._unsealed.clear()

    def abandon(self, event: Parsed, time: int | None, source: Source | None) -> Outcome:
        """Answer `internal` without deciding. The entry says so, since nobody could decide it again."""
        if (first := self._first_answer(event)) is not None:
            return self._repeat(event, first)
        txn = self._begin(event.id, time, None)
        heard = self._beats.with_metrics(self._liveness(txn, event))
        return self._commit(txn, event, _abandoned(txn), source, heard, abandoned=True)

    def acknowledge(self, event: Parsed) -> Outcome:
        """Answer a beat without hearing it: one that comes again, after an earlier worker gave it no entry."""
        if (first := self._first_answer(event)) is not None:
            return self._repeat(event, first)
        txn = self._begin(event.id, None, None)
        reply = HANDLERS[type(event.body)](txn, event.body)
        txn.rollback(0)
        return Outcome(encode_reply(amend(reply, seq=self.seq)), "Applied", seq=self.seq)

    def redo(self, entry: Entry, event: Parsed, observer: Observer | None = None, keep: bool = True) -> Outcome:
        """Decide a recorded event again, on the beats that its entry holds. Without `keep`, fold the entry next.

        An abandoned event is not run. It gets the one reply that it can have, and changes nothing.
        """
        if (first := self._first_answer(event)) is not None:
            return self._repeat(event, first)
        self._hear(entry)
        txn = self._begin(event.id, entry.time, observer)
        txn.recorded = Recorded(entry.too_costly, entry.paused_at)
        if entry.too_costly and observer is None:  # With one, no shortlist is used, so it costs at least as much again.
            txn.observer = lambda _: None
        reply = _abandoned(txn) if entry.abandoned else self._decider.decide(txn, event)
        finish = self._commit if keep else self._take_back
        return finish(txn, event, reply, entry.source, entry.beats, entry.abandoned)

    def rehearse(
        self, event: Parsed, time: int | None, source: Source | None = None, observer: Observer | None = None
    ) -> Outcome:
        """What `decide` would give, with the pool left as it was."""
        if (first := self._first_answer(event)) is not None:
            return self._repeat(event, first)
        txn = self._begin(event.id, time, observer)
        return self._take_back(txn, event, self._decider.decide(txn, event), source, None)

    def fold(self, line: bytes) -> Outcome:
        """Apply the next entry of the pool's journal, without deciding it again."""
        entry = read_entry(line)
        if entry.pool != self.name or entry.seq != self.seq + 1:
            found = f"entry {entry.seq} of pool {entry.pool}"
            raise JournalError(f"{found} stands where entry {self.seq + 1} of pool {self.name} should")
        if entry.prev != self.hash:
            raise JournalError(f"entry {entry.seq} of pool {self.name} does not follow from the entry before it")
        self._hear(entry)
        txn = self._begin(entry.id, entry.time, None)
        try:
            reply = journal.apply_entry(txn, entry)
            changes = txn.changes()
        except (LookupError, BrokenState) as error:
            raise self._misfit(error) from error
        self._decider.notice(txn)
        encoded = bytes(entry.reply)
        self.hash = entry.hash
        self._advance(entry, reply, Raw(encoded))
        self._beats.journalled(entry.beats, entry.type, reply, changes)
        self._beats.were_lost = True
        if entry.rancher and isinstance(event := parse(bytes(entry.event)), Parsed) and event.rancher:
            encoded = in_rancher_form(event.rancher, encoded)
        return self._outcome(entry, line, reply, encoded, changes)

    def holdings(self) -> Outcome:
        """As if one event had made every instance that the pool has: for all of its locks, or its reservations."""
        steps = [Step(None, instance) for instance in self.state.instances.values()]
        return Outcome(b"", "", seq=self.seq, hash=self.hash, steps=steps, units=self.state.units.copy())

    def snapshot(self, replies: bool = True) -> Iterator[bytes]:
        """The pool as it stands now, however it changes while the chunks are read."""
        beating = self._beats.kept if self._beats.kept != Beating() else None
        head = snapshot.Head(self.seq, self.hash, self.clock, self.state.demand, beating, self._ticks_owed)
        return snapshot.capture(
            head, self.state, self._beats.as_journalled(), list(self._answered.by_id.values()) if replies else []
        )

    def remembered(self) -> Iterator[bytes]:
        """The chunks that a snapshot without `replies` lacks."""
        return snapshot.remembered(list(self._answered.by_id.values()))

    def restore(self, stored: bytes) -> None:
        """Load a snapshot's next chunk into a new pool."""
        try:
            chunk = snapshot.restore_chunk(self._begin("", None, None), stored)
        except (LookupError, BrokenState) as error:
            raise self._misfit(error) from error
        if head := chunk.head:
            self.seq, self.hash, self.clock, self.state.demand = head.seq, head.hash, head.clock, head.demand
            self._beats.kept, self._beats.were_lost = head.beating or Beating(), True
            self._ticks_owed = head.ticks_owed
        for answered in chunk.recent:
            self._answered.add(replace(answered, reply=answered.reply.copy()))

    def fingerprint(self) -> str:
        """Equal for pools that hold the same, however each was loaded."""
        state = self.state
        digest = sha256(
            _sorted_json(
                (self.seq, self.hash, self.clock, state.policy, msgspec.to_builtins(state.demand, str_keys=True))
            )
        )
        hosts = {host.id: host for host in state.fleet.hosts.values()}
        heard = {each.id: each for each in self._beats.as_journalled()}
        tables: list[dict[Any, Any]] = [hosts, heard, state.volumes, state.gangs, state.units, state.instances]
        for table in tables:
            for key in sorted(table):
                digest.update(_sorted_json(table[key]))
        digest.update(_sorted_json(state.backfill))
        for answered in self._answered.by_id.values():
            digest.update(_sorted_json(answered))
        return digest.hexdigest()

    def _first_answer(self, event: Parsed) -> Answered | None:
        return self._answered.by_id.get((scope, event.id) if event.sender and (scope := _id_scope(event)) else event.id)

    def _begin(self, id: str, time: int | None, observer: Observer | None) -> Transaction:
        now = self._beats.clock if self._beats.clock > self.clock else self.clock
        if time is not None and time > now:
            now = time
        seq, own = self.seq + 1, now if time is None else time
        return Transaction(self.state, {"request": id, "pool": self.name, "seq": seq}, seq, now, own, observer)

    def _liveness(self, txn: Transaction, event: Parsed) -> Heard | None:
        # A lower bound on when hosts were heard will not do if the timeout may change, or the clock go back.
        exact = event.type.startswith(("policy.", "pool.")) or (event.type == "tick" and "rewind" in event.document)
        return self._beats.liveness(self.clock, txn.now, exact)

    def _hear(self, entry: Entry) -> None:
        if entry.beats:
            txn = self._begin("", None, None)
            self._beats.apply(txn, entry.beats, self.clock)
            self._decider.notice(txn)

    def _commit(
        self,
        txn: Transaction,
        event: Parsed,
        reply: Decided,
        source: Source | None,
        heard: Heard | None,
        abandoned: bool = False,
        seal: bool = True,
    ) -> Outcome:
        for record in txn.final:
            txn.put(record)
        entry, outcome = recorded = self._record(txn, event, reply, source, txn.changes(), heard, abandoned)
        self._unsealed.append(recorded)
        if seal:
            self.seal()
        self._advance(entry, reply, entry.reply)
        self._beats.journalled(heard, event.type, reply, outcome.changes)
        return outcome

    def _take_back(
        self,
        txn: Transaction,
        event: Parsed,
        reply: Decided,
        source: Source | None,
        heard: Heard | None,
        abandoned: bool = False,
    ) -> Outcome:
        changes = txn.changes() + [Step(None, record) for record in txn.final]
        entry, outcome = self._record(txn, event, reply, source, changes, heard, abandoned)
        entry.prev, entry.changes = self.hash, Raw(encode_changes(changes))
        outcome.entry, outcome.hash = journal.seal(entry)
        txn.rollback(0)
        self._decider.notice(txn)
        return outcome

    def _record(
        self,
        txn: Transaction,
        event: Parsed,
        reply: Decided,
        source: Source | None,
        changes: list[Step[AnyRecord]],
        heard: Heard | None,
        abandoned: bool,
    ) -> tuple[Entry, Outcome]:
        """The entry is yet to be sealed."""
        encoded = encode_reply(reply)
        entry = Entry(
            journal.LINE_FORMAT,
            __version__,
            self.name,
            txn.seq,
            NO_HASH,
            txn.now,
            source,
            event.id,
            event.type,
            event.digest,
            Raw(journal.embedded(event.raw)),
            Raw(encoded),
            _NO_CHANGES,
            CHANGES_FORMAT,
            event.plugins,
            event.rancher is not None,
            _id_scope(event) if event.sender else "",
            heard,
            abandoned,
            txn.too_costly,
            txn.paused_at,
        )
        if event.rancher is not None:
            encoded = in_rancher_form(event.rancher, encoded)
        outcome = self._outcome(entry, b"", reply, encoded, changes)
        outcome.fault = txn.fault
        return entry, outcome

    def _outcome(
        self, entry: Entry, line: bytes, reply: Decided, encoded: bytes, changes: Sequence[Step[Any]]
    ) -> Outcome:
        state, steps, units, shrunk = self.state, [], {}, {}
        for step in changes:
            if type(after := step.after) is Instance:
                steps.append(step)
                if unit := state.units.get(after.unit):
                    units[after.unit] = unit
            elif type(before := step.before) is Instance:
                steps.append(step)
            elif type(before) is Unit and after and before.members != after.members:
                shrunk[before.number] = True
        for number in shrunk:  # a reservation lists its unit's members, so it changes with them
            if unit := state.units.get(number):
                steps += [Step(member, member, "regrouped") for member in state.members(unit)]
                units[number] = unit
        kind, reason, relaxed = type(reply).__name__, None, 0
        if type(reply) is Reserved:
            relaxed = len(reply.relaxed)
        elif type(reply) is FailedToAllocate or type(reply) is Waiting:
            reason = reply.reason
        elif type(reply) is GangReserved:
            relaxed = sum([len(unit.relaxed) for unit in reply.units])
        return Outcome(
            encoded, kind, reason, relaxed, line, entry.seq, entry.hash, changes, steps, units, entry.plugins
        )

    def _repeat(self, event: Parsed, first: Answered) -> Outcome:
        if first.digest != event.digest:
            message = f"id: {event.id} was already used in this pool, for an event with other content"
            return Outcome(invalid(event.rancher or event.document, message).reply, "InvalidEvent")
        reply = bytes(first.reply)
        return Outcome(in_rancher_form(event.rancher, reply) if event.rancher else reply, first.kind)

    def _advance(self, entry: Entry, reply: Decided, encoded: Raw) -> None:
        self.seq, self.clock = entry.seq, entry.time
        if entry.paused_at is not None:
            is_fruitless = entry.type == "tick" and not entry.paused_at
            self._ticks_owed = max(self._ticks_owed - 1, 0) if is_fruitless else _FRUITLESS_TICKS
        elif entry.type == "tick":
            self._ticks_owed = 0
        if entry.type not in NOT_REMEMBERED and not (type(reply) is FailedToAllocate and reply.forbidden):
            self._answered.add(Answered(entry.id, entry.digest, type(reply).__name__, encoded, entry.id_scope))

    def _misfit(self, error: Exception) -> JournalError:
        return JournalError(f"a stored change of pool {self.name} names something that it does not have ({error})")


def _abandoned(txn: Transaction) -> FailedToAllocate:
    return FailedToAllocate(**txn.envelope, reason="internal", message=_ABANDONED)


def _id_scope(event: Parsed) -> str:
    return event.sender.name if event.sender and event.sender.is_confined else ""
