"""A pool as chunks of JSON, each of which loads by the same `apply` as the journal's changes."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import force_setattr

from allocator.engine.journal import JournalError, check_format
from allocator.engine.recent import Answered
from allocator.engine.state import State
from allocator.protocol.records import FORMAT, AnyChange, Heard, Instance, Spec

_CHUNK_BYTES = 512 * 1024
_SHARED = 4096


class Head(Struct):
    seq: int
    hash: str
    clock: int
    mix: Raw


class Chunk(Struct, omit_defaults=True):
    format: int
    head: Head | None = None
    changes: list[AnyChange] = []
    recent: list[Answered] = []


_encode = msgspec.json.Encoder().encode
_chunks = msgspec.json.Decoder(Chunk)
_specs: dict[bytes, Spec] = {}
_texts: dict[Any, Any] = {}


def capture(head: Head, state: State, recent: list[Answered]) -> Iterator[bytes]:
    """Records never change, so listing them now is enough, and they are encoded only as the chunks are read."""
    fleet, heard = state.fleet, state.fleet.heard.tolist()
    changes: list[AnyChange] = [state.policy, *fleet.hosts.values()]
    changes += [Heard(host.id, heard[row], fleet.reports.get(row)) for row, host in fleet.hosts.items()]
    changes += state.volumes.values()
    changes += state.instances.values()
    return chain([_encode(Chunk(FORMAT, head))], _in_chunks("changes", changes), _in_chunks("recent", recent))


def read_chunk(stored: bytes) -> Chunk:
    try:
        chunk = _chunks.decode(stored)
    except (msgspec.DecodeError, ValueError) as error:
        check_format(stored, "a snapshot")
        raise JournalError(f"a snapshot is damaged ({error})") from None
    if chunk.format != FORMAT:
        check_format(stored, "a snapshot")
    return chunk


def share_parts(change: AnyChange) -> AnyChange:
    """Let a freshly decoded instance share what it has in common with others, as one that was decided does."""
    if type(change) is Instance:
        if len(_specs) > _SHARED:
            _specs.clear()
        if len(_texts) > 16 * _SHARED:
            _texts.clear()
        unit = change.unit
        force_setattr(change, "spec", _specs.setdefault(_encode(change.spec), change.spec))
        force_setattr(change, "host", _texts.setdefault(change.host, change.host))
        force_setattr(unit, "terms", _texts.setdefault(unit.terms, unit.terms))
        members = (change.id,) if len(unit.members) == 1 else _texts.setdefault(unit.members, unit.members)
        force_setattr(unit, "members", members)
    return change


def _in_chunks(field: str, items: Sequence[object]) -> Iterator[bytes]:
    parts: list[bytes] = []
    size = 0
    for count, item in enumerate(items, 1):
        parts.append(_encode(item))
        size += len(parts[-1])
        if size >= _CHUNK_BYTES or count == len(items):
            yield b'{"format":%d,"%s":[%s]}' % (FORMAT, field.encode(), b",".join(parts))
            parts, size = [], 0
