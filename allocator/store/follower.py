"""Folds a pool's committed entries into a pool of its own, and writes them and their indexes to a store."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Protocol

import msgspec

from allocator.engine.pool import Entry, JournalError, Outcome, Pool
from allocator.store.log import PoolLog, blaming_the_store
from allocator.store.stamps import peek
from allocator.store.trends import Trends

# What must be folded after a snapshot, at most, in entries and their changes. A snapshot of a large pool is slow to
# write and to load, so there it may be a tenth of the pool's records.
SNAPSHOT_SPACING = 4000
_RECORDS_PER_CHANGE = 10
_TRANSACTION_ENTRIES = 10_000


class Index(Protocol):
    """Each method is called within a transaction."""

    def __init__(self, log: PoolLog) -> None: ...

    def begin(self, pool: Pool) -> None:
        """The log starts from this pool."""

    def add(self, entry: Entry, outcome: Outcome, pool: Pool) -> None:
        """The pool has just taken this entry."""


class Follower:
    """`sparseness` multiplies the spacing of snapshots: a store that will be asked once needs few."""

    def __init__(self, log: PoolLog, indexes: Sequence[type[Index]], sparseness: int = 1) -> None:
        self.log = log
        self._indexes = [index(log) for index in indexes]
        self._sparseness = sparseness
        self._present: tuple[Pool, Trends] | None = None  # loaded only when it is needed
        self._unsaved = 0

    def follow(self, items: Iterable[Pool | bytes], position: Callable[[], bytes | None] = lambda: None) -> None:
        """Take entries, or a pool that stands in for those before. `position` says how far the source has been read."""
        remaining, has_more = iter(items), True
        try:
            while has_more:
                with self.log.writing():
                    has_more = sum(map(self._take, islice(remaining, _TRANSACTION_ENTRIES))) == _TRANSACTION_ENTRIES
                    self.log.move(position())
        except BaseException:
            self._present = None  # it is ahead of the store
            raise

    def at(self, seq: int) -> tuple[Pool, Trends]:
        """How things stood just after an entry. The caller must not change them."""
        return self._current() if seq == self.log.head.seq else self._load(seq)[:2]

    def copy_at(self, seq: int) -> Pool:
        """The pool just after an entry, to do with as one likes."""
        with blaming_the_store():
            pool, _ = self.log.load(self.log.snapshot_before(seq))
            for line in self.log.lines(pool.seq, seq):
                pool.fold(line)
        return pool

    def _current(self) -> tuple[Pool, Trends]:
        if self._present is None:
            pool, trends, self._unsaved = self._load(self.log.head.seq)
            self._present = pool, trends
        return self._present

    def _load(self, seq: int) -> tuple[Pool, Trends, int]:
        with blaming_the_store():
            pool, saved = self.log.load(self.log.snapshot_before(seq))
            trends, work = msgspec.msgpack.decode(saved, type=Trends) if saved else Trends(), 0
            for line in self.log.lines(pool.seq, seq):
                work += 1 + len(trends.fold(pool, line, peek(line)).changes)
        return pool, trends, work

    def _take(self, item: Pool | bytes) -> int:
        self._begin(item) if isinstance(item, Pool) else self._fold(item)
        return 1

    def _begin(self, pool: Pool) -> None:
        head = self.log.head
        if (pool.seq, pool.hash) == (head.seq, head.hash):  # the exports of two ranges, joined
            return
        if head.seq:
            raise JournalError(f"a snapshot of pool {pool.name} at entry {pool.seq} stands after entry {head.seq}")
        self._present = pool, Trends()
        self.log.begin(pool)
        for index in self._indexes:
            index.begin(pool)
        self._save(*self._present)

    def _fold(self, line: bytes) -> None:
        pool, trends = self._current()
        entry, clock = peek(line), pool.clock
        outcome = trends.fold(pool, line, entry)
        self.log.append(line, entry, rewinds=entry.time < clock)
        for index in self._indexes:
            index.add(entry, outcome, pool)
        self._unsaved += 1 + len(outcome.changes)
        records = len(pool.state.instances) + len(pool.state.units) + 2 * len(pool.state.residents)
        if self._unsaved >= self._sparseness * max(SNAPSHOT_SPACING, records // _RECORDS_PER_CHANGE):
            self._save(pool, trends)

    def _save(self, pool: Pool, trends: Trends) -> None:
        self.log.save(pool, msgspec.msgpack.encode(trends))
        self._unsaved = 0
