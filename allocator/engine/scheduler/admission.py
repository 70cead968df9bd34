"""Whether a unit may look for a host at all."""

from allocator.engine.model.failure import Failure, near_miss
from allocator.engine.model.host import Host
from allocator.engine.model.unit import Unit
from allocator.engine.scheduler import holdings
from allocator.engine.scheduler.context import Domain, SchedulingContext
from allocator.engine.scheduler.quotas import asked_of_quota, check_quota, gpu_headroom, has_quota
from allocator.engine.state.store import State


def admit(ctx: SchedulingContext, *, quota: bool) -> SchedulingContext:
    """Raise a Failure if the unit contradicts itself or what is held, or if `quota` and it would pass its owner's."""
    for kind in reversed(holdings.asked_for(ctx.template)):  # a missing volume comes before any conflict
        kind.check(ctx)
    if quota and has_quota(ctx.state, ctx.spec.owner):
        check_quota(ctx.state, ctx.spec, asked_of_quota(ctx.state, ctx.template))
        ctx.gpu_quota = gpu_headroom(ctx.state, ctx.template)
    return ctx


def context_of(state: State, now: int, unit: Unit, barred: str | None = None) -> SchedulingContext:
    """For a stored unit that holds nothing, or is set aside. It may not go to the host `barred`."""
    rejected = unit.rejected if barred is None else (*unit.rejected, (barred, now + 1))
    ctx = SchedulingContext.of(state, now, state.request_of(unit), rejected=rejected)
    ctx.unit, ctx.job = unit.number, unit.job
    if unit.gang_name is not None and unit.number not in state.queued:
        ctx.domain = domain_of(state, unit)
    return ctx


def domain_of(state: State, unit: Unit) -> Domain:
    """Where a held unit's gang is, by its hard keys."""
    if unit.gang_name is None:
        return ()
    gang = state.gangs[unit.job]
    return tuple(
        [(at, each.key, gang.domain[each.key]) for at, each in enumerate(gang.within) if each.key in gang.domain]
    )


def find_host(state: State, id: str) -> Host:
    if id not in state.fleet.rows:
        slip = near_miss(id, state.fleet.rows)
        raise Failure("not_found", f"Host {id} is not in this pool" + (f"; did you mean {slip}?" if slip else "."))
    return state.host(id)
