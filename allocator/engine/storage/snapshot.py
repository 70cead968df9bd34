"""A pool as chunks of JSON. They hold the journal's kinds of change, and runs of replicas as columns."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from sys import intern
from typing import cast

import msgspec
from msgspec import Struct

from allocator.engine.model.beats import Beating
from allocator.engine.model.host import Heartbeat, Host
from allocator.engine.model.instance import Instance, InstanceState
from allocator.engine.model.placement import Placement
from allocator.engine.model.unit import Backfill, Unit
from allocator.engine.state.demand import DemandHistory
from allocator.engine.state.store import State
from allocator.engine.state.transaction import Transaction
from allocator.engine.storage import format1
from allocator.engine.storage.changes import AnyChange, apply_changes, stored
from allocator.engine.storage.idempotency import Answered
from allocator.engine.storage.journal import JournalError, check_format, format_of
from allocator.engine.storage.sharing import shared
from allocator.protocol.specs.instance import InstanceSpec
from allocator.protocol.specs.placement import PlacementSpec

SNAPSHOT_FORMAT = 2

_CHUNK_BYTES = 32 * 1024  # nothing else runs while one is encoded
_RUN = 512  # replicas, at most


class Head(Struct, omit_defaults=True):
    seq: int
    hash: str
    clock: int
    demand: DemandHistory = msgspec.field(name="mix")
    beating: Beating | None = None
    ticks_owed: int = 0


class Replicas(Struct, gc=False):
    """Units of one member, alike but for these columns, that hold only resources."""

    spec: PlacementSpec
    member: InstanceSpec
    rows: list[tuple[int, str, InstanceState, str, int]]  # unit, id, state, host, placement


class _Chunk(Struct, omit_defaults=True):
    format: int
    head: Head | None = None
    recent: list[Answered] = []


class Chunk(_Chunk):
    changes: list[AnyChange] = []
    replicas: list[Replicas] = []


class _Chunk1(_Chunk):
    changes: list[format1.AnyChange] = []


_encode = msgspec.json.Encoder().encode
_DECODERS = {1: msgspec.json.Decoder(_Chunk1), SNAPSHOT_FORMAT: msgspec.json.Decoder(Chunk)}


def capture(head: Head, state: State, heartbeats: list[Heartbeat], recent: list[Answered]) -> Iterator[bytes]:
    """Records never change, so listing them now is enough, and they are encoded only as the chunks are read."""
    first = _encode(Chunk(SNAPSHOT_FORMAT, head))
    changes: list[AnyChange] = [state.policy, *state.fleet.hosts.values(), *heartbeats]
    changes += [*state.volumes.values(), *state.gangs.values()]
    changes += [state.backfill] if state.backfill != Backfill() else []
    return chain(
        [first],
        _in_chunks(("changes", change) for change in changes),
        _in_chunks(_units(list(state.units.values()), state.instances.copy())),
        remembered(recent),
    )


def remembered(recent: list[Answered]) -> Iterator[bytes]:
    return _in_chunks(("recent", answered) for answered in recent)


def restore_chunk(txn: Transaction, text: bytes) -> _Chunk:
    """Apply a chunk's records, and give the chunk. Raises LookupError if they name something that the pool lacks."""
    version = 1 if text.startswith(b'{"format":1,') else SNAPSHOT_FORMAT
    try:
        chunk: Chunk | _Chunk1 = _DECODERS[version].decode(text)  # type: ignore[attr-defined]
    except (msgspec.DecodeError, ValueError) as error:
        check_format("a snapshot", format_of(text), SNAPSHOT_FORMAT)
        raise JournalError(f"a snapshot is damaged ({error})") from None
    check_format("a snapshot", chunk.format, SNAPSHOT_FORMAT)
    if isinstance(chunk, _Chunk1):
        format1.apply_snapshot(txn, chunk.changes)
    else:
        for kind, changes in groupby(chunk.changes, type):
            if kind is Host:
                txn.state.add_hosts(cast(list[Host], list(changes)))
            else:
                apply_changes(txn, changes)
        for run in chunk.replicas:
            _add_replicas(txn.state, run)
    return chunk


def _add_replicas(state: State, run: Replicas) -> None:
    spec, member, units, instances = shared(run.spec), shared(run.member), [], []
    for number, id, life, host, placement in run.rows:
        units.append(Unit(number, (id,), spec))
        instances.append(
            Instance(
                id,
                life,
                member,
                number,
                spec.owner,
                Placement(intern(host), placement, member.resources),
                None,
                life != "reserved",
            )
        )
    state.add_replicas(units, instances)


def _units(units: list[Unit], instances: dict[str, Instance]) -> Iterator[tuple[str, object]]:
    def kind(unit: Unit) -> tuple[PlacementSpec, InstanceSpec] | None:
        instance = instances[unit.members[0]]
        spec, held = instance.spec, instance.placement
        if held is None or len(unit.members) > 1 or held != Placement(held.host, held.number, held.resources):
            return None
        # Comparing with the plainest such records holds whatever fields they gain.
        is_plain = instance == Instance(
            instance.id, instance.state, spec, unit.number, instance.owner, held, None, instance.state != "reserved"
        )
        return (unit.spec, spec) if is_plain and unit == Unit(unit.number, unit.members, unit.spec) else None

    for specs, alike in groupby(units, kind):
        if specs and not specs[0].preemptible and not specs[0].anti_affinity_terms():
            while run := [instances[unit.members[0]] for unit in islice(alike, _RUN)]:
                rows = [
                    (each.unit, each.id, each.state, held.host, held.number) for each in run if (held := each.placement)
                ]
                yield "replicas", Replicas(*specs, rows)
        else:
            for unit in alike:
                yield "changes", unit
                for id in unit.members:
                    yield "changes", stored(instances[id])


def _in_chunks(items: Iterable[tuple[str, object]]) -> Iterator[bytes]:
    """Each item goes in the chunk's field that it names."""
    fields: dict[str, list[bytes]] = {}
    size = 0
    for field, item in items:
        fields.setdefault(field, []).append(encoded := _encode(item))
        size += len(encoded)
        if size >= _CHUNK_BYTES:
            yield _chunk(fields)
            fields, size = {}, 0
    if fields:
        yield _chunk(fields)


def _chunk(fields: dict[str, list[bytes]]) -> bytes:
    lists = [b'"%s":[%s]' % (name.encode(), b",".join(items)) for name, items in fields.items()]
    return b'{"format":%d,%s}' % (SNAPSHOT_FORMAT, b",".join(lists))
