"""What the rules say of a request that is not held: where it could go, how many times, and what is in its way."""

from typing import NamedTuple

from allocator.engine.model.failure import Failure
from allocator.engine.scheduler import holdings, signals
from allocator.engine.scheduler.admission import admit
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.filtering import FilterResult
from allocator.engine.scheduler.filters.eligibility import untolerated
from allocator.engine.scheduler.quotas import amounts_of, headroom
from allocator.engine.scheduler.rule import Rule
from allocator.engine.state.columns import Mask
from allocator.engine.state.store import State
from allocator.engine.views.mobility import is_about_amounts
from allocator.protocol.specs.request import Request

__all__ = ["Openings", "Tally", "openings", "tally", "untolerated"]

_NOT_BY_BOOKING = {signals.HEARD, signals.METRICS, signals.LAYOUT, signals.LIVENESS}


class Openings(NamedTuple):
    """By row."""

    passing: Mask
    but_for_amounts: Mask  # it lacks at most resources, GPUs or a slot
    but_for_others: Mask  # it fails only rules that depend on what is held


class Tally(NamedTuple):
    copies: int
    limited_by: list[str]


def openings(state: State, now: int, request: Request) -> Openings:
    try:
        result = FilterResult(admit(SchedulingContext.of(state, now, request), quota=False))
    except Failure:
        return Openings(*[state.fleet.only(None)] * 3)
    amounts, others = state.fleet.present.copy(), state.fleet.present.copy()
    for rule in result.hard:
        if not is_about_amounts(rule) and rule.name != "gpus":
            amounts &= rule.passes
        if _is_fixed(rule):
            others &= rule.passes
    return Openings(result.passing, amounts, others)


def tally(state: State, now: int, request: Request) -> Tally | None:
    """How many copies fit, by division. None unless each copy does nothing to the next but use up amounts."""
    template, fleet = request.template, state.fleet
    if template.spec.force or template.spec.preempt or holdings.asked_for(template):
        return None
    result = FilterResult(SchedulingContext.of(state, now, request))
    if not all(is_about_amounts(rule) or _is_fixed(rule) or rule.name == "residents" for rule in result.hard):
        return None
    rows = (fleet.only(template.spec.host) if template.spec.host else fleet.present).nonzero()[0]
    asked = {"instances": (fleet.max_instances - fleet.count, len(request.ids))}
    asked |= {f"resources.{name}": (fleet.free(name), amount) for name, amount in template.demand}
    times = {name: (free[rows] // amount).clip(0) for name, (free, amount) in asked.items()}
    copies = times["instances"] * result.passing[rows]
    for column in times.values():
        copies = copies.clip(max=column)
    count, left = sum(copies.tolist()), headroom(state, template.spec.owner)
    allowed = [max(left[name] // amount, 0) for name, amount in amounts_of(template) if amount and name in left]
    if allowed and min(allowed) <= count:
        return Tally(min(allowed), ["quota"])
    fails = [times[each.name] <= copies if each.name in times else ~each.passes[rows] for each in result.hard]
    return Tally(count, [rule.name for rule, hosts in zip(result.hard, fails, strict=True) if hosts.any()])


def _is_fixed(rule: Rule) -> bool:
    return _NOT_BY_BOOKING.issuperset(rule.reads)
