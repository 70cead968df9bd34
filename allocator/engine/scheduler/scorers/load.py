"""How full hosts would be with a unit on them: what `spread` and `pack` rank by.

A host's *fullness* is one integer: its load in billionths, and below that its count of instances.
"""

import numpy as np

from allocator.engine.state.columns import Column, Rows
from allocator.engine.state.fleet import Fleet
from allocator.engine.state.store import State

Demand = tuple[tuple[str, int], ...]

NO_ROOM = 2**63 - 1

_COUNT_BITS = 26
_KEPT_DEMANDS = 64
_WORTH_A_LOOP = 4  # past this many changed rows, arrays are faster
_WORTH_KEEPING = 256  # a demand that comes again within this many changes


class _Columns(dict[Demand, tuple[Column | None, int]]):
    """Each demand's fullness on every row, as of a version of the fleet."""


def fullness(state: State, demand: Demand, rows: Rows) -> Column:
    """For rows that have room. A demand that keeps coming has its column kept, and only changed rows are redone."""
    fleet, kept = state.fleet, state.cached(_Columns)
    column, version = kept.get(demand, (None, -1))
    changed = fleet.changed_since(version)
    if changed is None or len(changed) > _WORTH_KEEPING:
        if len(kept) >= _KEPT_DEMANDS:
            del kept[next(iter(kept))]
        kept[demand] = None, fleet.version
        return _of_rows(fleet, demand, rows)
    if column is None:
        column = np.zeros(fleet.size, np.int64)
        _redo(column, fleet, demand, fleet.present.nonzero()[0])
    elif len(changed) > _WORTH_A_LOOP:
        _redo(column, fleet, demand, np.array(changed))
    else:
        for row in changed:
            column[row] = _fullness_at(fleet, demand, row)
    kept[demand] = column, fleet.version
    return column.take(rows)


def fullness_after(fleet: Fleet, demand: Demand, members: int, rows: Rows) -> Column:
    """For a second unit like the first, once that is booked."""
    has_room = np.ones(len(rows), np.bool_)
    for name, amount in demand:
        has_room &= fleet.free(name).take(rows) >= min(2 * amount, NO_ROOM)
    twice = tuple([(name, 2 * amount) for name, amount in demand])
    column = np.full(len(rows), NO_ROOM)
    if len(rows := rows[has_room]):
        column[has_room] = _of_rows(fleet, twice, rows) + members
    return column


def _fullness_at(fleet: Fleet, demand: Demand, row: int) -> int:
    """These are the same doubles as in `_of_rows`, in the same order."""
    load = 0.0
    for name, amount in demand:
        capacity, free = fleet.capacities.at(name, row), fleet.room.at(name, row)
        if free < amount:
            return NO_ROOM
        load += float(capacity - free + amount) / float(capacity)
    count: int = fleet.count.item(row)
    return (round(load * 1e9) << _COUNT_BITS) + count


def load_and_count(fullness: int) -> tuple[float, int]:
    return (fullness >> _COUNT_BITS) / 1e9, fullness & ((1 << _COUNT_BITS) - 1)


def _redo(column: Column, fleet: Fleet, demand: Demand, rows: Rows) -> None:
    for name, amount in demand:
        rows = rows[fleet.free(name).take(rows) >= amount]
    column[rows] = _of_rows(fleet, demand, rows)


def _of_rows(fleet: Fleet, demand: Demand, rows: Rows) -> Column:
    load = None
    for name, amount in demand:
        capacity, used = fleet.capacities.column(name).take(rows), fleet.room.column(name).take(rows)
        np.subtract(capacity, used, used)
        used += amount
        load = used / capacity if load is None else load + used / capacity
    if load is None:
        return fleet.count[rows]
    load *= 1e9
    fullness: Column = np.rint(load, load).astype(np.int64)
    fullness <<= _COUNT_BITS
    fullness += fleet.count.take(rows)
    return fullness
