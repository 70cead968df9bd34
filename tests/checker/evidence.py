"""What the checker is given, and what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Record(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]] = ()

    def header(self, name):
        return dict(self.headers).get(name)


@dataclass
class Stored:
    """What Redis holds, over all partitions."""

    heads: dict[str, str] = field(default_factory=dict)  # pool to the hash of its last entry
    instances: dict[tuple[str, str], dict] = field(default_factory=dict)  # (pool, id) to its record, as JSON
    locks: dict[bytes, bytes] = field(default_factory=dict)


@dataclass
class Evidence:
    """Each topic's committed records, in order within each partition."""

    requests: list[Record]
    results: list[Record]
    reservations: list[Record]
    journal: list[Record]
    dead_letters: list[Record]
    redis: Stored


class Violation(NamedTuple):
    check: str
    detail: str

    def __str__(self):
        return f"{self.check}: {self.detail}"
