"""What the event in hand has cost so far. Work is counted, not timed; a step is about a microsecond.

Whatever takes time by the size of a request or a pool calls `spend` first. Count from the state and the request
alone, never from a cache or from row numbers, so that a loaded pool counts the same. The exception is a unit that the
shortlist serves, which pays for no filtering; so an entry records where it paused, and whether it was refused.
"""

from collections.abc import Hashable

from allocator.protocol.limits import MAX_WORK

UNLIMITED = 2**62

_KEPT_COLUMNS = 16


class TooMuchWork(Exception):
    """No `Failure`, which callers take to mean that a unit does not fit."""


class Work:
    __slots__ = ("_columns", "limit", "spent")

    budget = MAX_WORK

    def __init__(self) -> None:
        self.spent = 0
        self.limit = UNLIMITED  # as it is outside an event, for views
        self._columns: set[Hashable] = set()

    def allow(self, limit: int) -> None:
        self.limit = limit
        if self._columns:
            self._columns.clear()

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self.limit:
            raise TooMuchWork

    def read_column(self, name: Hashable, steps: int) -> None:
        """For a column that takes this much to build. The first few are free, since they stay built."""
        if name not in self._columns:
            if len(self._columns) < _KEPT_COLUMNS:
                self._columns.add(name)
            else:
                self.spend(steps)
