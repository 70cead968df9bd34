"""A unit on two hosts: how that begins, and how it ends."""

from msgspec.structs import replace

from allocator.engine.disruption.moves import reject_host, review
from allocator.engine.model.instance import Instance, InstanceState, Migration
from allocator.engine.model.step import Cause
from allocator.engine.model.unit import Unit
from allocator.engine.scheduler.admission import domain_of
from allocator.engine.scheduler.binding import expiry
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.pipeline import Plan
from allocator.engine.state.store import State
from allocator.engine.state.transaction import Transaction
from allocator.protocol.replies import MigrationMode
from allocator.protocol.specs.request import Request, RequestTemplate


def migration_of(state: State, unit: Unit) -> Migration | None:
    """Its first member's. All have the same mode and target host."""
    return state.instances[unit.members[0]].migration


def local_volumes(state: State, unit: Unit) -> list[str]:
    return [id for member in state.members(unit) for id in member.spec.volumes if state.volumes[id].local]


def shared_with_others(state: State, unit: Unit) -> list[tuple[str, str]]:
    """Each of its local volumes that another unit uses, with that user."""
    volumes = local_volumes(state, unit)
    return [(id, user) for id in volumes for user in sorted(state.users.get(id, ())) if user not in unit.members]


def migration_context(
    state: State, now: int, unit: Unit, source: str, copies: bool, request: Request | None = None
) -> SchedulingContext:
    """For the choice of a target, with the unit set aside. It is held to every rule, whatever its `force`."""
    request = request or state.request_of(unit)
    if request.template.spec.force:
        request = Request(
            request.ids, RequestTemplate(replace(request.template.spec, force=False), request.template.members)
        )
    ctx = SchedulingContext.of(state, now, request, rejected=unit.rejected)
    ctx.job, ctx.domain = unit.job, domain_of(state, unit)
    ctx.migrate_from(source, copies)
    return ctx


def begin(
    txn: Transaction, plan: Plan, unit: Unit, members: list[Instance], cause: Cause, mode: MigrationMode | None = None
) -> None:
    """`members` are as they were held, before they were set aside for the plan."""
    mode = mode or ("restart" if unit.spec.migrates == "restart" else "live")
    for member, target in zip(members, plan.placements, strict=True):
        was = "running" if member.interrupted and member.state == "stopped" else member.state
        ttl_left = None if member.expires is None else member.expires - txn.now
        txn.put(replace(member, expires=None, migration=Migration(target, mode, was, ttl_left)), cause)


def end_if_stopped(txn: Transaction, unit: Unit) -> None:
    """A restart ends by itself, unless someone must first say that its volumes have been copied."""
    migration, state = migration_of(txn.state, unit), txn.state
    if migration and migration.mode == "restart" and not state.is_running(unit) and not local_volumes(state, unit):
        commit(txn, unit)
        review(txn, [unit])


def commit(txn: Transaction, unit: Unit, source_gone: bool = False) -> None:
    state, members = txn.state, txn.state.members(unit)
    for member in members:
        assert member.migration
        target, restarts = member.migration.target, member.migration.mode == "restart"
        was = member.migration.was if restarts else member.state
        after: InstanceState = member.state
        if restarts or source_gone:
            after = "stopped" if was == "stopped" or member.stay_stopped else "reserved"
        arrived = replace(
            member,
            state=after,
            spec=replace(member.spec, resources=target.resources),
            placement=target,
            expires=expiry(txn, unit, member.started),
            migration=None,
            down=member.down or (was, after) == ("running", "reserved"),
        )
        txn.put(arrived, "migrated")
    for volume in [state.volumes[id] for id in state.request_of(unit).template.volumes]:
        if volume.local or volume.access == "single_host":
            txn.put(replace(volume, host=target.host))
    unit = state.units[unit.number]
    spec = unit.spec if unit.spec.host in (None, target.host) else unit.spec.unpinned()
    if unit.excused or spec is not unit.spec:
        txn.put(replace(unit, spec=spec, excused=()))


def abort(txn: Transaction, unit: Unit) -> None:
    for member in txn.state.members(unit):
        migration = member.migration
        assert migration
        target = migration.target.host
        stopped_for_it = member.state == "stopped" != migration.was and not member.stay_stopped
        if migration.mode == "restart" and stopped_for_it:
            member = replace(member, down=True, interrupted=True)
        expires = None if migration.ttl_left is None or member.started else txn.now + migration.ttl_left
        txn.put(replace(member, migration=None, expires=expires), "aborted")
    reject_host(txn, unit, target)
