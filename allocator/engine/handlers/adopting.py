"""`adopt`: records a unit that is already on its host. Only what is exclusive refuses it."""

from msgspec.structs import replace

from allocator.engine.handlers.again import check_again, whereabouts
from allocator.engine.handlers.registry import handles
from allocator.engine.handlers.replies import holdings_of
from allocator.engine.handlers.reserving import known_instances, with_defaults
from allocator.engine.model.failure import Failure
from allocator.engine.model.instance import Instance
from allocator.engine.model.placement import Placement
from allocator.engine.model.unit import Unit
from allocator.engine.scheduler import holdings
from allocator.engine.scheduler.admission import admit
from allocator.engine.scheduler.binding import bind_volumes, settle_volumes, unit_number
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.filters.labels import unserved
from allocator.engine.scheduler.quotas import is_over_quota
from allocator.engine.scheduler.violations import broken_at
from allocator.engine.state.transaction import Transaction
from allocator.protocol.specs.request import Adoption, Request, RequestTemplate
from allocator.protocol.structs import Reserved


@handles(Adoption)
def adopt(txn: Transaction, adoption: Adoption) -> Reserved:
    state, known = txn.state, known_instances(txn, adoption)
    host = state.host(adoption.template.spec.host or "")
    kinds = holdings.asked_for(adoption.template)
    for kind in kinds:
        kind.check_named(host, adoption)
    if known:
        if check_again(state, adoption, known) is None or not all(kind.has_named(adoption, known) for kind in kinds):
            raise Failure(
                "conflict", f"Instance {whereabouts(known[0])}, and not as this describes it; release it first."
            )
        return Reserved(
            **txn.envelope, host=host.id, instances=holdings_of(state, adoption.ids), relaxed=[], violations=[]
        )

    spec = replace(with_defaults(state, adoption).template.spec, host=None, ttl=None)
    request = Request(adoption.ids, RequestTemplate(spec, adoption.template.members))
    ctx, row = SchedulingContext.of(state, txn.now, request), state.fleet.rows[host.id]
    placements = [Placement(host.id, txn.seq, member.resources) for member in request.template.members]
    for kind in holdings.asked_for(admit(ctx, quota=False).template):
        placements = kind.adopt(ctx, row, placements, adoption)
    broken = broken_at(state, txn.now, request, placements)

    txn.put(unit := Unit(unit_number(txn), request.ids, spec, excused=unserved(spec.constraints, ctx, row)))
    since = None if spec.duration is None else txn.now
    for id, member, placement in zip(request.ids, request.template.members, placements, strict=True):
        bind_volumes(txn, placement, unit)
        instance = Instance(id, adoption.state, member, unit.number, spec.owner, placement, started=True, since=since)
        txn.put(instance, "adopted")
        settle_volumes(txn, instance)
    return Reserved(
        **txn.envelope,
        host=host.id,
        instances=holdings_of(state, request.ids),
        relaxed=[rule.name for rule in broken if rule.weight],
        violations=[rule.name for rule in broken if not rule.weight] + ["quota"] * is_over_quota(state, spec.owner),
    )
