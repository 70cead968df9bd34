"""One choice of hosts serves a run of replicas.

If every rule is `local`, booking a unit changes nothing about any other host, and makes that one no better. So while
nothing else happens in the pool, the next replica's best host is the next on the list, unless a host that was just
booked could still rank before it. The list ends there, and the next replica is filtered afresh. The answer is the same.

Units of one size count as replicas too, whatever their labels, as long as no rule reads those.
"""

import numpy as np
from msgspec import Struct

from allocator.engine.scheduler import holdings
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.filtering import FilterResult
from allocator.engine.scheduler.scorers.keys import rank_of
from allocator.engine.scheduler.scorers.load import fullness, fullness_after
from allocator.engine.state.affinity import id_key
from allocator.engine.state.columns import leading, lowest
from allocator.protocol.specs.request import RequestTemplate

_LENGTHS = 64, 512  # the longer that a run has lasted, the longer its list
_LONG_RUN = 4


class _Booked(Struct):
    """Not its context, which holds the state: in a cycle, a pool that is dropped would keep its memory."""

    template: RequestTemplate
    demand: tuple[tuple[str, int], ...]
    members: int
    is_new: bool


class Shortlist:
    def __init__(self) -> None:
        self._last: _Booked | None = None
        self._version = -1  # of the state, just after it was booked
        self._rest: list[int] = []  # rows, best last
        self._relaxed: dict[int, list[str]] = {}  # the rules that they relax, if any
        self._served: SchedulingContext | None = None  # the unit in hand, if its host came from the list
        self._run = 0  # how many replicas have followed the first
        self._ended_a_run = False

    def follows(self, ctx: SchedulingContext) -> bool:
        """Whether the unit is a replica of the last one booked, with nothing changed since. Ask once for each."""
        state, last, version, self._version, self._served = ctx.state, self._last, self._version, -1, None
        if state.version == version and last and (ctx.template is last.template or _are_one_size(ctx, last)):
            self._run += 1
            return not (state.affinity.id_terms and _is_selected_by_id(ctx))
        self._run, self._ended_a_run = 0, self._run >= _LONG_RUN
        return False

    def expects_replicas(self, ctx: SchedulingContext) -> bool:
        """Whether more are likely to follow the unit in hand. A list that is not used costs a placement's time."""
        is_likely = self._run > 1 or self._ended_a_run
        return is_likely and not (ctx.state.affinity.id_terms and _is_selected_by_id(ctx))

    def take(self, ctx: SchedulingContext) -> tuple[int, list[str]] | None:
        """The replica's row and the rules that it relaxes, if the list can tell."""
        if not self._rest:
            return None
        state, row = ctx.state, self._rest[-1]
        if state.policy.heartbeat_timeout is not None and state.is_silent(ctx.fleet.heard.item(row), ctx.now):
            return None
        self._served = ctx
        return self._rest.pop(), self._relaxed.get(row, [])

    def draw_up(self, result: FilterResult) -> bool:
        ctx, fleet = result.ctx, result.ctx.fleet
        self._rest = []
        if not _ranks_by_spread(ctx) or not all(rule.local for rule in result.rules):
            return False
        rows = result.least_relaxed()
        if len(rows) and "priority" in fleet.tags:
            rows = lowest(rows, -fleet.priority.take(rows))
        if not len(rows):
            return False
        now, length = fullness(ctx.state, ctx.demand, rows), min(max(self._run, _LENGTHS[0]), _LENGTHS[1])
        first = leading(np.arange(len(rows)), (now, fleet.order.take(rows)), length)
        rows, now = rows.take(first), now.take(first)
        best_booked = np.minimum.accumulate(fullness_after(fleet, ctx.demand, len(ctx.ids), rows))
        self._rest = rows[: 1 + np.count_nonzero(now[1:] < best_booked[:-1])][::-1].tolist()
        self._relaxed = {row: result.relaxed(row) for row in self._rest} if result.relaxed(rows[0]) else {}
        return True

    def booked(self, ctx: SchedulingContext) -> None:
        self._last, self._version = _Booked(ctx.template, ctx.demand, len(ctx.ids), _is_new(ctx)), ctx.state.version
        if self._served is not ctx:
            self._rest.clear()
        self._served = None


def _are_one_size(ctx: SchedulingContext, last: _Booked) -> bool:
    if ctx.demand != last.demand or len(ctx.ids) != last.members or ctx.spec != last.template.spec:
        return False
    state = ctx.state
    if ctx.spec.constraints or state.policy.constraints or ctx.spec.owner in state.affinity.topologies:
        return False
    return last.is_new and _is_new(ctx) and not (holdings.asked_for(ctx.template) or holdings.asked_for(last.template))


def _is_new(ctx: SchedulingContext) -> bool:
    return ctx.unit is None and ctx.job is None and not (ctx.rejected or ctx.source or ctx.staying or ctx.pin)


def _ranks_by_spread(ctx: SchedulingContext) -> bool:
    if ctx.spec.ranking or ctx.spec.explain or ctx.host or ctx.staying:
        return False
    rank = rank_of(ctx)
    return rank == ("priority", "spread") or (rank == ("spread",) and "priority" not in ctx.fleet.tags)


def _is_selected_by_id(ctx: SchedulingContext) -> bool:
    """A resident's anti-affinity to an id is the one rule that tells replicas apart."""
    affinity, owner = ctx.state.affinity, ctx.spec.owner
    topologies = affinity.topologies.get(owner, ())
    return any((id_key(owner, id), topology) in affinity.terms for id in ctx.ids for topology in topologies)
