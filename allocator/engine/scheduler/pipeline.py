"""The one way from an admitted unit to a plan: filter, score, and choose what it would hold. Nothing is changed."""

from collections.abc import Callable

from msgspec import Struct

from allocator.engine.model.placement import Placement
from allocator.engine.scheduler import holdings
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.filtering import FilterResult
from allocator.engine.scheduler.shortlist import Shortlist
from allocator.engine.state.transaction import Transaction

# How `explain` looks on. It is called for each unit that is filtered, with a result that is good only during the call.
Observer = Callable[[FilterResult], None]


class Plan(Struct, gc=False):
    ctx: SchedulingContext
    row: int
    placements: list[Placement]  # one for each member
    relaxed: list[str]
    result: FilterResult | None  # None if a shortlist gave the host

    @property
    def host(self) -> str:
        return self.placements[0].host


def schedule(txn: Transaction, ctx: SchedulingContext) -> Plan | FilterResult:
    """The plan for the best host; or if no host passes, the result that says why."""
    shortlist = ctx.state.cached(Shortlist)
    if shortlist.follows(ctx) and not txn.observer and (listed := shortlist.take(ctx)):
        return _plan(txn, ctx, listed[0], listed[1], None)
    result = run_filters(txn, ctx)
    is_listing = not txn.observer and shortlist.expects_replicas(ctx) and shortlist.draw_up(result)
    if is_listing and (listed := shortlist.take(ctx)):
        return _plan(txn, ctx, *listed, result)
    row = result.best()
    return result if row is None else plan_on(txn, result, row)


def run_filters(txn: Transaction, ctx: SchedulingContext) -> FilterResult:
    result = FilterResult(ctx)
    if txn.observer:
        txn.observer(result)
    return result


def plan_on(txn: Transaction, result: FilterResult, row: int) -> Plan:
    """The plan for a host that passes."""
    return _plan(txn, result.ctx, row, result.relaxed(row), result)


def _plan(txn: Transaction, ctx: SchedulingContext, row: int, relaxed: list[str], result: FilterResult | None) -> Plan:
    host = ctx.fleet.hosts[row].id
    placements = []
    for member in ctx.template.members:
        placements.append(Placement(host, txn.seq, member.resources))
    for kind in holdings.asked_for(ctx.template):
        placements = kind.take(ctx, row, placements)
    return Plan(ctx, row, placements, relaxed, result)
