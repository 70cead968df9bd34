"""`prioritize` and `reserve`."""

from collections import Counter

from msgspec.structs import asdict, replace

from allocator.engine.disruption.eligibility import amounts_of_job
from allocator.engine.disruption.gather import Gathering, bind_gathered, gather
from allocator.engine.disruption.preemption import preempt
from allocator.engine.handlers.again import check_again, check_described_alike
from allocator.engine.handlers.instances import run
from allocator.engine.handlers.registry import handles
from allocator.engine.handlers.replies import holdings_of
from allocator.engine.handlers.waiting import check_queue_has_room, enqueue, waiting
from allocator.engine.model.failure import Failure, listed
from allocator.engine.model.instance import Instance
from allocator.engine.model.unit import Promise
from allocator.engine.scheduler.admission import admit, context_of, find_host
from allocator.engine.scheduler.binding import bind, new_unit
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.diagnostics import no_host, unit_verdicts, verdicts, why_waiting
from allocator.engine.scheduler.filtering import FilterResult
from allocator.engine.scheduler.holdings.volumes import check_volumes_exist
from allocator.engine.scheduler.pipeline import Plan, run_filters, schedule
from allocator.engine.scheduler.quotas import asked_of_quota, check_guarantee, check_quota, gpu_headroom, has_quota
from allocator.engine.scheduler.scorers.keys import demand_of
from allocator.engine.state.store import State
from allocator.engine.state.transaction import Transaction
from allocator.protocol.specs.request import Query, Request, RequestTemplate
from allocator.protocol.structs import (
    Prioritized,
    Reserved,
    Verdict,
    Waiting,
    amend,
)


class _MustWait(Exception):
    """The unit's victims are under notice."""

    def __init__(self, refusal: Failure, promise: Promise) -> None:
        self.refusal, self.promise = refusal, promise


@handles(Query)
def prioritize(txn: Transaction, request: Query) -> Prioritized:
    spec, savepoint = request.template.spec, txn.savepoint()
    known = known_instances(txn, request)
    if known and not spec.gather and (host := check_again(txn.state, request, known)):
        reply = Prioritized(**txn.envelope, hosts=[host])
        explained = spec.explain and [Verdict(host=host, failed=[])]
    else:
        ctx = _gather(txn, request, known).ctx if known and spec.gather else admit(_context(txn, request), quota=False)
        result = run_filters(txn, ctx)
        reply = Prioritized(**txn.envelope, hosts=[ctx.fleet.hosts[row].id for row in result.ranked(spec.limit)])
        explained = spec.explain and verdicts(result)
    txn.rollback(savepoint)
    return amend(reply, verdicts=explained) if spec.explain else reply


@handles(Request)
def reserve(txn: Transaction, request: Request) -> Reserved | Waiting:
    return reserve_unit(txn, request, None)


def reserve_unit(txn: Transaction, request: Request, place: int | None) -> Reserved | Waiting:
    """`place` is the unit's, if it is one of a gang."""
    request = with_defaults(txn.state, request)
    spec = request.template.spec
    if known := known_instances(txn, request):
        return (_reserve_gathered if spec.gather else _again)(txn, request, known, place)
    ctx = _context(txn, request)
    try:
        return _admit_and_place(txn, ctx, place)
    except Failure as refusal:
        if not spec.wait or spec.gather or refusal.reason not in ("quota", "no_host"):
            raise
        return _wait(txn, ctx, refusal)
    except _MustWait as wait:
        return _wait(txn, ctx, wait.refusal, wait.promise)


def known_instances(txn: Transaction, request: Request) -> list[Instance]:
    """Check what a request names, and give the instances among its own that the pool has. Lost ones are dropped."""
    state, spec = txn.state, request.template.spec
    are_new = state.instances.keys().isdisjoint(request.ids)
    known = [] if are_new else [state.instances[id] for id in request.ids if id in state.instances]
    if spec.host is not None:
        find_host(state, spec.host)
    if request.template.volumes:
        as_recorded = [each.id for each in known if each.held] if spec.start else []
        check_volumes_exist(state, request.without(as_recorded).template.volumes)
    if len(request.ids) > 1 and len(set(request.ids)) < len(request.ids):
        twice = [id for id, count in Counter(request.ids).items() if count > 1]
        raise Failure("conflict", f"Instance {listed(twice)} is named twice in the request.")
    if not known or spec.gather:
        return known
    txn.forget([each for each in known if each.state == "lost"], "replaced")
    return [each for each in known if each.state != "lost"]


def with_defaults(state: State, request: Request) -> Request:
    defaults, template = state.policy.defaults, request.template
    if defaults is None:
        return request
    absent = {name for name in defaults.__struct_fields__ if getattr(template.spec, name) is None}
    fields = {name: value for name, value in asdict(defaults).items() if value is not None}
    missing = {
        name: value for name, value in fields.items() if name in absent or (name == "move" and not template.gives_move)
    }
    if not missing:
        return request
    if template.defaulted is None or template.defaulted[0] is not defaults:  # replicas must share the new one too
        template.defaulted = defaults, RequestTemplate(replace(template.spec, **missing), template.members)
    return Request(request.ids, template.defaulted[1])


def _context(txn: Transaction, request: Request) -> SchedulingContext:
    return SchedulingContext.of(txn.state, txn.now, request, txn.envelope["request"])


def _admit_and_place(txn: Transaction, ctx: SchedulingContext, place: int | None) -> Reserved:
    try:
        admit(ctx, quota=True)
    except Failure as refusal:
        may_evict = refusal.reason == "quota" and ctx.spec.preempt and txn.state.policy.queue.preempt
        if not (outcome := may_evict and preempt(txn, ctx, None)):
            raise
        if isinstance(outcome, Promise):
            raise _MustWait(refusal, outcome) from None
        return _hold(
            txn, outcome, place, ctx.ids, verdicts(outcome.result) if outcome.result and ctx.spec.explain else None
        )
    return _place(txn, ctx, place, ctx.ids)


def _place(
    txn: Transaction,
    ctx: SchedulingContext,
    place: int | None,
    ids: tuple[str, ...],
    gathering: Gathering | None = None,
) -> Reserved:
    """Hold an admitted unit, evicting others if it takes that. The reply lists `ids`."""
    plan = schedule(txn, ctx)
    if isinstance(plan, Plan):
        explained = unit_verdicts(txn, plan.result, place) if plan.result and ctx.spec.explain else None
    else:
        explained = verdicts(plan) if ctx.spec.explain else None
        plan = _preempt(txn, plan, explained)
    return _hold(txn, plan, place, ids, explained, gathering)


def _hold(
    txn: Transaction,
    plan: Plan,
    place: int | None,
    ids: tuple[str, ...],
    explained: list[Verdict] | None,
    gathering: Gathering | None = None,
) -> Reserved:
    ctx = plan.ctx
    unit = new_unit(txn, ctx, place)
    if gathering:
        bind_gathered(txn, gathering, plan, unit)
    else:
        bind(txn, plan, unit, "requested", "running" if ctx.spec.start else "reserved")
    if ctx.template.gpus and not ctx.staying:
        txn.final.append(demand_of(ctx))
    request, pool, held = txn.envelope["request"], txn.envelope["pool"], holdings_of(txn.state, ids)
    # The usual reply, and `**` would take four times as long.
    reply = Reserved(request=request, pool=pool, seq=txn.seq, host=plan.host, instances=held, relaxed=plan.relaxed)
    return reply if explained is None else amend(reply, verdicts=explained)


def _preempt(txn: Transaction, refused: FilterResult, explained: list[Verdict] | None) -> Plan:
    """For a unit that fits nowhere as things stand. Raises why, unless evictions make room at once."""
    refusal = no_host(refused)
    if explained is not None:
        refusal.details["verdicts"] = explained
    if not refused.ctx.spec.preempt:
        raise refusal
    outcome = preempt(txn, refused.ctx, refused)
    if isinstance(outcome, Promise):
        raise _MustWait(refusal, outcome)
    if outcome is None:
        refusal.message += " Evicting preemptible units of lower priority would not make room."
        raise refusal
    return outcome


def _wait(txn: Transaction, ctx: SchedulingContext, refusal: Failure, promise: Promise | None = None) -> Waiting:
    check_queue_has_room(txn.state, refusal)
    enqueue(txn, unit := new_unit(txn, ctx, promise=promise), ctx.template)
    if ctx.template.gpus:
        txn.final.append(demand_of(ctx))
    return waiting(txn, refusal, unit.job)


def _gather(txn: Transaction, request: Request, known: list[Instance]) -> Gathering:
    check_described_alike(request, known)
    return gather(txn, request, known)


def _reserve_gathered(txn: Transaction, request: Request, known: list[Instance], place: int | None) -> Reserved:
    spec, savepoint = request.template.spec, txn.savepoint()
    # The quota is checked with the old units still held, but only once every conflict is ruled out.
    gpu_quota: tuple[tuple[str, int], ...] = ()
    if has_quota(txn.state, spec.owner):
        gathering = _gather(txn, request, known)
        txn.rollback(savepoint)
        new = gathering.ctx.request.without([id for id, member in gathering.members.items() if member.held])
        check_quota(txn.state, spec, asked_of_quota(txn.state, new.template))
        if not spec.preemptible and spec.owner in txn.state.policy.shares:  # what was preemptible is so no more
            firm = Counter(dict(asked_of_quota(txn.state, new.template)))
            for unit in [each for each in gathering.units if each.spec.preemptible]:
                firm += amounts_of_job(txn.state, unit.job)
            check_guarantee(txn.state, spec.owner, firm.items())
        gpu_quota = gpu_headroom(txn.state, new.template)
    gathering = _gather(txn, request, known)
    gathering.ctx.gpu_quota = gpu_quota
    reply = _place(txn, gathering.ctx, place, request.ids, gathering)
    if spec.start:
        run(txn, gathering.ctx.ids)
    return reply


def _again(txn: Transaction, request: Request, known: list[Instance], place: int | None) -> Reserved | Waiting:
    state, spec = txn.state, request.template.spec
    host = check_again(state, request, known)
    if host is None:
        unit = state.units[known[0].unit]
        if unit.gang_name is not None:
            raise Failure(
                "conflict", f"Instance {known[0].id} is waiting in the gang {unit.gang_name}; release it first."
            )
        return waiting(txn, why_waiting(context_of(state, txn.now, unit)), unit.job)
    if spec.start:
        run(txn, [each.id for each in known])
        if len(known) < len(request.ids):
            new = request.without([each.id for each in known])
            return _place(txn, admit(_context(txn, new), quota=True), place, request.ids)
    reply = Reserved(**txn.envelope, host=host, instances=holdings_of(state, request.ids), relaxed=[])
    return amend(reply, verdicts=[Verdict(host=host, failed=[])]) if spec.explain else reply
