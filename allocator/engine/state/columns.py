"""Arrays with one item a row, and the sparse index that most of them are made from."""

from collections.abc import Hashable, Iterable, KeysView, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Column = NDArray[np.int64]
Rows = NDArray[np.intp]
Array = TypeVar("Array", bound=NDArray[Any])

_MOST = 2**62  # forced bookings can pass any limit; a column stops here, far from wrapping round
_CACHED_CELLS = 2_000_000
_CACHED_ARRAYS = range(32, 1025)
_FEW_ROWS = 16  # a mask of so few is quicker to make again than to keep
_NO_ROWS: Mapping[int, int] = {}


def grown(array: Array, size: int, fill: int = 0) -> Array:
    larger = np.full_like(array, fill, shape=(size, *array.shape[1:]))
    larger[: len(array)] = array
    return cast(Array, larger)


def next_size(size: int) -> int:
    """Rules pay for every row, in use or not, so arrays grow in small steps."""
    return size + size // 16 + 8


def lowest(rows: Rows, *columns: NDArray[Any]) -> Rows:
    """The rows that come first. Each column has a value for each of them, and breaks the ties of the one before."""
    ties = None
    for column in columns:
        values = column if ties is None else column.take(ties)
        least = (values == values[values.argmin()]).nonzero()[0]
        ties = least if ties is None else ties.take(least)
    return rows if ties is None else rows.take(ties)


def leading(rows: Rows, columns: Sequence[NDArray[Any]], limit: int) -> Rows:
    """The first `limit` rows in order, or all if that is 0. Only those are sorted. The last column has no ties."""
    if 0 < limit < len(rows):
        ahead: list[Rows] = []
        tied = np.arange(len(rows))
        for column in columns:
            values = column.take(tied) if len(tied) < len(rows) else column
            last = np.partition(values, limit - 1)[limit - 1]
            ahead.append(tied[values < last])
            tied, limit = tied[values == last], limit - len(ahead[-1])
            if len(tied) == limit:
                break
        kept = np.concatenate([*ahead, tied])
        rows, columns = rows.take(kept), [column.take(kept) for column in columns]
    return rows.take(np.lexsort(columns[::-1]))


class Tally:
    """For each key, an exact amount on each of some rows.

    A key's dense mask or column is built when first read and then kept current, until others push it out.
    Readers must not write to either.
    """

    def __init__(self) -> None:
        self._size = 0
        self._amounts: dict[Hashable, dict[int, int]] = {}
        # Each as a view of its array, through which one item is written three times as fast.
        self._masks: dict[Hashable, Any] = {}
        self._columns: dict[Hashable, Any] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._amounts

    def keys(self) -> KeysView[Any]:
        return self._amounts.keys()

    def grow(self, size: int) -> None:
        self._size = size
        self._masks.clear()
        self._columns.clear()

    def add(self, key: Hashable, row: int, amount: int) -> None:
        amounts = self._amounts.get(key)
        if amounts is None:
            amounts = self._amounts[key] = {}
        total = amounts[row] = amounts.get(row, 0) + amount
        if not total:
            del amounts[row]
            if not amounts:
                del self._amounts[key]
        if self._columns and key in self._columns:  # a tuple is hashed anew each time, even for an empty dict
            self._columns[key][row] = total if abs(total) < _MOST else _clamp(total)
        if self._masks and key in self._masks:
            self._masks[key][row] = total != 0

    def set(self, key: Hashable, row: int, amount: int) -> None:
        if change := amount - self._amounts.get(key, _NO_ROWS).get(row, 0):
            self.add(key, row, change)

    def add_to_each(self, key: Hashable, rows: list[int], amount: int) -> None:
        """As `add` for each row, which may repeat."""
        amounts = self._amounts.setdefault(key, {})
        for row in rows:
            total = amounts[row] = amounts.get(row, 0) + amount
            if not total:
                del amounts[row]
        if not amounts:
            del self._amounts[key]
        self._columns.pop(key, None)
        self._masks.pop(key, None)

    def rows(self, key: Hashable) -> Mapping[int, int]:
        return self._amounts.get(key, _NO_ROWS)

    def at(self, key: Hashable, row: int) -> int:
        return self._amounts.get(key, _NO_ROWS).get(row, 0)

    def mask(self, key: Hashable) -> Mask:
        mask: Mask
        if (view := self._masks.get(key)) is not None:
            mask = view.obj
        else:
            mask = np.zeros(self._size, np.bool_)
            if amounts := self._amounts.get(key):
                mask[np.fromiter(amounts, np.intp, len(amounts))] = True
            self._keep(self._masks, key, mask)
        return mask

    def column(self, key: Hashable) -> Column:
        column: Column
        if (view := self._columns.get(key)) is not None:
            column = view.obj
        else:
            column = np.zeros(self._size, np.int64)
            if amounts := self._amounts.get(key):
                values = list(amounts.values())
                fits = min(values) >= -_MOST and max(values) <= _MOST
                column[np.fromiter(amounts, np.intp, len(amounts))] = values if fits else list(map(_clamp, values))
            self._keep(self._columns, key, column)
        return column

    def any(self, keys: Iterable[Hashable]) -> Mask:
        """The rows that have an amount under any of the keys."""
        mask = None
        few: list[int] = []
        for key in keys:
            if len(rows := self._amounts.get(key, _NO_ROWS)) > _FEW_ROWS:
                mask = self.mask(key) if mask is None else mask | self.mask(key)
            else:
                few += rows
        if mask is None or few:
            mask = np.zeros(self._size, np.bool_) if mask is None else mask.copy()
            for row in few:
                mask[row] = True
        return mask

    def sum(self, keys: Iterable[Hashable]) -> Column:
        """Each row's total over distinct keys. For counts: large amounts could wrap round."""
        columns = [self.column(key) for key in keys if key in self._amounts]
        return sum(columns[1:], columns[0]) if columns else np.zeros(self._size, np.int64)

    def _keep(self, cache: dict[Hashable, Any], key: Hashable, array: NDArray[Any]) -> None:
        if len(cache) >= min(max(_CACHED_CELLS // (self._size + 1), _CACHED_ARRAYS[0]), _CACHED_ARRAYS[-1]):
            del cache[next(iter(cache))]
        cache[key] = array.data


def _clamp(amount: int) -> int:
    return max(-_MOST, min(amount, _MOST))
