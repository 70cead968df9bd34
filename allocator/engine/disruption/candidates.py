"""The jobs that one request may evict, as columns, and how the fleet would look without some of them."""

import copy
from collections.abc import Hashable

import numpy as np

from allocator.engine.disruption.eligibility import Eligibility
from allocator.engine.model.instance import Instance
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.state import evictable
from allocator.engine.state.columns import Column, Mask, Tally
from allocator.engine.state.evictable import Measure


class Candidates:
    """Host by host, in the order that they are put back: highest priority, then oldest.

    A named gang is there once for each of its hosts, with what it holds on that one.
    """

    def __init__(self, ctx: SchedulingContext, hosts: Mask, eligible: Eligibility) -> None:
        self._ctx, table = ctx, ctx.state.evictable.table
        slots = (eligible.slots() & hosts.take(table[:, evictable.ROW])).nonzero()[0]
        narrow = np.uint16 if ctx.fleet.size < 2**16 else np.int64  # sorts several times faster
        rows, priorities, jobs = [table[:, at].take(slots) for at in (evictable.ROW, evictable.PRIORITY, evictable.JOB)]
        order = np.lexsort((jobs, -priorities, rows.astype(narrow)))
        rows, jobs, slots = rows.take(order), jobs.take(order), slots.take(order)
        self._firsts = np.flatnonzero(np.diff(jobs, prepend=-2) | np.diff(rows, prepend=-1))  # of each one's members
        self._kinds = table[:, evictable.KIND].take(slots)
        leads = slots.take(self._firsts)
        self.rows, self.jobs = rows.take(self._firsts), jobs.take(self._firsts)
        self.priorities, self._in_gang = [table[:, at].take(leads) for at in (evictable.PRIORITY, evictable.IN_GANG)]
        self.units = np.ones(len(leads), np.int64)  # in all, which is how many victims it counts as
        self.units[self._in_gang > 0] = [ctx.state.job_size(job) for job in self.jobs[self._in_gang > 0].tolist()]
        self.counts = np.bincount(self.rows, minlength=ctx.fleet.size)  # by row, as is `starts`
        self.starts = self.counts.cumsum() - self.counts

    def members(self, place: int) -> list[Instance]:
        """Those on its host."""
        state, job = self._ctx.state, self.jobs.item(place)
        if not self._in_gang[place]:
            return state.members(state.units[job])
        residents = state.residents[state.fleet.hosts[self.rows.item(place)].id]
        return [each for _, each in sorted(residents.items()) if state.units[each.unit].job == job]

    def sizes(self, measure: Measure) -> Column:
        """Each unit's sum over its members."""
        return self._per_unit(self._ctx.state.evictable.by_kind(measure).take(self._kinds))

    def by_row(self, values: Column | Mask) -> Column:
        totals = np.zeros(self._ctx.fleet.size, np.int64)
        if len(values):
            totals[self.counts > 0] = np.add.reduceat(values, self.starts[self.counts > 0], dtype=np.int64)
        return totals

    def on(self, row: int) -> range:
        return range(self.starts[row], self.starts[row] + self.counts[row])

    def without(self, victims: Mask) -> SchedulingContext:
        """The request in a pool whose columns lack these units. Good for rank keys, which read nothing else."""
        ctx, state, fleet = copy.copy(self._ctx), copy.copy(self._ctx.state), copy.copy(self._ctx.fleet)
        ctx.state, ctx.fleet, state.fleet = state, fleet, fleet
        state.forget_caches()
        fleet.room = _Freed(fleet.room, self, victims)
        fleet.count = fleet.count - self.by_row(self.sizes(lambda owner, spec: 1) * victims)
        if holders := np.flatnonzero(self.sizes(lambda owner, spec: len(spec.gpus)) * victims).tolist():
            fleet.gpus = fleet.gpus.copy()
            for place in holders:
                for member in self.members(place):
                    fleet.gpus.count(self.rows.item(place), member, member.placements[0], -1)
        return ctx

    def _per_unit(self, values: Column) -> Column:
        return values if len(values) == len(self._firsts) else np.add.reduceat(values, self._firsts)


class _Freed(Tally):
    """The fleet's room, with what some victims hold added to each column."""

    def __init__(self, room: Tally, candidates: Candidates, victims: Mask) -> None:
        super().__init__()
        self._room, self._candidates, self._victims = room, candidates, victims
        self._freed: dict[Hashable, Column] = {}

    def column(self, key: Hashable) -> Column:
        if key not in self._freed:
            sizes = self._candidates.sizes(lambda owner, spec: spec.resources.get(str(key), 0))
            self._freed[key] = self._room.column(key) + self._candidates.by_row(sizes * self._victims)
        return self._freed[key]
