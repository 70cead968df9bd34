"""The rules that a unit breaks on the host where it is."""

from msgspec.structs import replace

from allocator.engine.model.placement import Placement
from allocator.engine.model.unit import Unit
from allocator.engine.scheduler import holdings
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.filters import rules_for
from allocator.engine.scheduler.rule import Rule
from allocator.engine.state.store import State
from allocator.engine.state.transaction import Transaction
from allocator.protocol.specs.request import Request, RequestTemplate


def broken_rules(state: State, now: int, unit: Unit) -> list[Rule]:
    """For a held unit: the hard and soft rules that its host fails."""
    members, request = state.members(unit), state.request_of(unit)
    txn = Transaction.scratch(state, now)
    txn.set_aside(members)
    try:
        return broken_at(state, now, request, [each.placement for each in members if each.placement], unit.rejected)
    finally:
        txn.rollback(0)


def broken_at(
    state: State, now: int, request: Request, placements: list[Placement], rejected: tuple[tuple[str, int], ...] = ()
) -> list[Rule]:
    """For a unit that holds nothing, and would hold these placements."""
    template = RequestTemplate(replace(request.template.spec, force=False), request.template.members)
    ctx = SchedulingContext.of(state, now, Request(request.ids, template), rejected=rejected)
    row = state.fleet.rows[placements[0].host]
    known: dict[str, bool] = {}
    for kind in holdings.asked_for(template):
        known |= kind.suits(ctx, row, placements)
    return [rule for rule in rules_for(ctx) if not known.get(rule.name, rule.passes[row])]
