"""How full hosts would be with a unit on them: what `spread` and `pack` rank by.

A host's *fullness* is one integer: its load in billionths, and below that its count of instances.
"""

import numpy as np

from allocator.engine.columns import Column, Rows
from allocator.engine.fleet import Fleet

Demand = tuple[tuple[str, int], ...]

_COUNT_BITS = 26
_KEPT_DEMANDS = 64
_WORTH_UPDATING = 16  # past this many changed rows, arrays are faster than a loop


def fullness(fleet: Fleet, demand: Demand, rows: Rows) -> Column:
    """For rows that have room. A demand that keeps coming has its column kept, and only changed rows are redone."""
    kept = fleet.loads.get(demand)
    changed = kept and fleet.changed_since(kept[1])
    if kept and kept[0] is not None and changed is not None and len(changed) <= _WORTH_UPDATING:
        column = kept[0]
        for row in changed:
            column[row] = _of_row(fleet, demand, row)
    elif changed is not None and len(changed) <= _WORTH_UPDATING:
        column = np.zeros(fleet.size, np.int64)
        roomy = fleet.present.copy()
        for name, amount in demand:
            roomy &= fleet.free(name) >= amount
        column[roomy] = _of_rows(fleet, demand, np.flatnonzero(roomy))
    else:
        if len(fleet.loads) >= _KEPT_DEMANDS:
            del fleet.loads[next(iter(fleet.loads))]
        fleet.loads[demand] = None, fleet.version
        return _of_rows(fleet, demand, rows)
    fleet.loads[demand] = column, fleet.version
    return column.take(rows)


def load_and_count(fullness: int) -> tuple[float, int]:
    return (fullness >> _COUNT_BITS) / 1e9, fullness & ((1 << _COUNT_BITS) - 1)


def _of_rows(fleet: Fleet, demand: Demand, rows: Rows) -> Column:
    load = np.zeros(len(rows))
    for name, amount in demand:
        capacity = fleet.capacity(name).take(rows)
        load += (capacity - fleet.free(name).take(rows) + amount) / capacity
    return (np.rint(load * 1e9).astype(np.int64) << _COUNT_BITS) + fleet.count.take(rows)


def _of_row(fleet: Fleet, demand: Demand, row: int) -> int:
    """The same doubles as `_of_rows`, in the same order."""
    load = 0.0
    for name, amount in demand:
        capacity, free = fleet.capacities.at(name, row), fleet.room.at(name, row)
        if free < amount:
            return 0
        load += float(capacity - free + amount) / float(capacity)
    count: int = fleet.count.item(row)
    return (round(load * 1e9) << _COUNT_BITS) + count
