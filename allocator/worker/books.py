"""A partition's pools in memory, and the head of the journal that they stand at."""

from collections.abc import Callable

import msgspec

from allocator.engine.journal import JournalError, Source
from allocator.engine.pool import Outcome, Pool
from allocator.ledger.marks import Head
from allocator.protocol.parse import Parsed


class Filing(msgspec.Struct):
    """Where an entry belongs. Its pool checks all the rest."""

    pool: str
    hash: str
    source: Source


_filings = msgspec.json.Decoder(Filing)


def filing(entry: bytes) -> Filing:
    try:
        return _filings.decode(entry)
    except msgspec.DecodeError as error:
        raise JournalError(f"an entry is damaged, or in a newer format ({error})") from None


class Books:
    def __init__(self, new_pool: Callable[[str], Pool]) -> None:
        self._new_pool = new_pool
        self.pools: dict[str, Pool] = {}
        self.head = Head()
        self.tail_bytes = 0  # of the entries since the last snapshot
        self.snapshot_bytes = 0

    def pool(self, name: str) -> Pool:
        pool = self.pools.get(name)
        if pool is None:
            pool = self.pools[name] = self._new_pool(name)
        return pool

    def decide(self, event: Parsed, time: int, source: Source) -> Outcome:
        return self._note(self.pool(event.pool).decide(event, time, source))

    def fold(self, pool: str, entry: bytes) -> Outcome:
        return self._note(self.pool(pool).fold(entry))

    def _note(self, outcome: Outcome) -> Outcome:
        if outcome.entry is not None:
            self.head = self.head.after(outcome.hash)
            self.tail_bytes += len(outcome.entry)
        return outcome
