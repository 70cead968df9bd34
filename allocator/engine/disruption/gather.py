"""Merges known units and new instances into one unit, for `gather`."""

from typing import NamedTuple

from msgspec.structs import replace

from allocator.engine.model.failure import Failure, listed
from allocator.engine.model.instance import Instance
from allocator.engine.model.step import Cause
from allocator.engine.model.unit import Unit
from allocator.engine.scheduler.admission import admit
from allocator.engine.scheduler.binding import bind_member
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.pipeline import Plan
from allocator.engine.state.store import State
from allocator.engine.state.transaction import Transaction
from allocator.protocol.limits import MAX_CONSTRAINTS
from allocator.protocol.specs.request import Request, RequestTemplate, check_repeated_bytes


class Gathering(NamedTuple):
    ctx: SchedulingContext  # of the merged request
    named: tuple[str, ...]
    units: list[Unit]
    members: dict[str, Instance]  # the known ones, as they were


def gather(txn: Transaction, request: Request, known: list[Instance]) -> Gathering:
    """Set the known instances' units aside, and merge the requests."""
    state = txn.state
    units = state.units_of(known)
    members = [member for unit in units for member in state.members(unit)]
    if running := [member.id for member in members if member.state == "running"]:
        raise Failure("conflict", f"A gather cannot move {listed(running)}, which is running; stop it first.")
    if migrating := [member.id for member in members if member.migration]:
        raise Failure("conflict", f"A gather cannot move {listed(migrating)}, which is migrating.")
    if ganged := [unit for unit in units if unit.gang_name is not None]:
        raise Failure("conflict", f"A gather cannot move {listed(ganged[0].members)}, which is in a named gang.")
    pin = _pin(state, request, members)
    merged = _merge(request, units, members)
    txn.set_aside(members)

    rejected = dict(sorted(rejection for unit in units for rejection in unit.rejected))
    ctx = SchedulingContext.of(state, txn.now, merged, rejected=tuple(rejected.items()))
    staying: dict[int, dict[str, Instance]] = {}
    for member in members:
        if member.host is not None:
            staying.setdefault(state.fleet.rows[member.host], {})[member.id] = member
    ctx.staying, ctx.pin = staying, pin
    return Gathering(admit(ctx, quota=False), request.ids, units, {member.id: member for member in members})


def bind_gathered(txn: Transaction, gathering: Gathering, plan: Plan, unit: Unit) -> None:
    """Bring the members to the plan's host, oldest first, and hand the old units' volumes to the new one."""
    places = {id: place for place, id in enumerate(unit.members)}
    for id in dict.fromkeys([*gathering.members, *unit.members]):
        was = gathering.members.get(id)
        if was and was.host == plan.host:
            txn.put(replace(was, unit=unit.number), "regrouped")
        else:
            cause: Cause = "gathered" if was and was.held else "requested" if id in gathering.named else "dequeued"
            bind_member(txn, plan, unit, places[id], cause, "running" if unit.spec.start else "reserved")
    for member in gathering.members.values():
        for id in member.spec.volumes:
            if txn.state.volumes[id].bound_by == member.unit:
                txn.put(replace(txn.state.volumes[id], bound_by=unit.number))
    for old in gathering.units:
        txn.prune(old)


def _pin(state: State, request: Request, members: list[Instance]) -> str | None:
    pins = {
        member.host: member.id
        for member in members
        if member.host and state.units[member.unit].spec.move == "on_failure" and state.host(member.host).cordoned
    }
    pinned = [f"{id} cannot leave the cordoned host {host}" for host, id in pins.items()]
    if len(pins) > 1:
        raise Failure("conflict", f"These cannot be gathered on one host: {pinned[0]}, and {pinned[1]}.")
    if pins and request.template.spec.host not in (None, *pins):
        raise Failure("conflict", f"These cannot be gathered on {request.template.spec.host}: {pinned[0]}.")
    return next(iter(pins), None)


def _merge(request: Request, units: list[Unit], members: list[Instance]) -> Request:
    spec = request.template.spec
    inherited = dict.fromkeys(each for unit in units for each in unit.spec.constraints if each not in spec.constraints)
    if len(spec.constraints) + len(inherited) > MAX_CONSTRAINTS:
        raise Failure("conflict", f"The gathered unit would pass the limit of {MAX_CONSTRAINTS} constraints.")
    others = [member for member in members if member.id not in request.ids]
    template = RequestTemplate(
        replace(spec, constraints=(*spec.constraints, *inherited)),
        (*request.template.members, *[member.spec for member in others]),
    )
    merged = Request((*request.ids, *[member.id for member in others]), template)
    try:
        template.check_limits()
        check_repeated_bytes((merged,))
    except ValueError as error:
        raise Failure("conflict", f"These cannot be gathered: {error}.") from None
    return merged
