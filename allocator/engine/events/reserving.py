"""`prioritize`, `reserve` and `reserve.gang`."""

from collections import Counter
from typing import Any

from allocator.engine import gather
from allocator.engine.ask import Ask
from allocator.engine.choice import Choice
from allocator.engine.draft import Draft
from allocator.engine.events.instances import run
from allocator.engine.failure import Failure, listed
from allocator.engine.moves import report_lost
from allocator.engine.placing import (
    book,
    check_agrees,
    check_described_alike,
    find_host,
    forget,
    judge,
    new_unit,
    request_of,
    set_aside,
    whereabouts,
)
from allocator.engine.preemption import plan_eviction
from allocator.engine.quotas import amounts_of, check_quota
from allocator.engine.ranking import demand_of
from allocator.engine.rules.volumes import check_volumes_exist
from allocator.engine.state import State
from allocator.engine.verdicts import no_host, verdicts
from allocator.protocol.limits import MAX_QUEUE_UNITS
from allocator.protocol.records import Instance
from allocator.protocol.request import Request, Shape

Fields = dict[str, Any]


def prioritize(draft: Draft, request: Request) -> tuple[str, Fields]:
    terms, mark = request.shape.terms, draft.mark()
    known = _known(draft, request)
    if known and terms.gather:
        ask = gather.gather(draft, request, known).ask
    elif known and (host := _check_again(request, known)):
        draft.rollback(mark)
        return "Prioritized", {"hosts": [host], **_explain_again(request, host)}
    else:
        ask = _fresh_ask(draft, request)
    choice = judge(draft, ask)
    fields: Fields = {"hosts": [ask.fleet.hosts[row].id for row in choice.ranked(terms.limit)]}
    if terms.explain:
        fields["verdicts"] = verdicts(choice)
    draft.rollback(mark)
    return "Prioritized", fields


def reserve(draft: Draft, request: Request, place_in_gang: int = 0) -> tuple[str, Fields]:
    terms = request.shape.terms
    known = _known(draft, request)
    if known:
        return (_gather if terms.gather else _again)(draft, request, known, place_in_gang)
    ask = _fresh_ask(draft, request)
    try:
        _check_quota(draft.state, request)
        fields = _place(draft, ask, place_in_gang)
    except Failure as refusal:
        if not terms.wait or terms.gather:
            raise
        return "Waiting", _wait(draft, ask, refusal)
    return "Reserved", _holdings(draft.state, request.ids) | fields


def reserve_gang(draft: Draft, requests: tuple[Request, ...]) -> tuple[str, Fields]:
    units: list[Fields] = []
    named: set[str] = set()
    for place, request in enumerate(requests):
        try:
            if twice := [id for id in request.ids if id in named]:
                _known(draft, request)
                raise Failure("conflict", f"Instance {listed(twice)} is in two of the gang's units.")
            named.update(request.ids)
            kind, fields = reserve(draft, request, place)
            if kind == "Waiting":
                raise Failure("conflict", f"Instance {listed(request.ids)} is already waiting; release it first.")
        except Failure as failure:
            message = f"Unit {place} of the gang failed, so none is held. {failure.message}"
            raise Failure(failure.reason, message, **failure.details, unit=place) from None
        units.append(fields)
    return "GangReserved", {"units": units}


def _known(draft: Draft, request: Request) -> list[Instance]:
    """Check what a request names, and give the instances among its own that the pool has. Lost ones are dropped."""
    state, terms = draft.state, request.shape.terms
    known = [state.instances[id] for id in request.ids if id in state.instances]
    if terms.host is not None:
        find_host(state, terms.host)
    if request.shape.volumes:
        as_recorded = [each.id for each in known if each.held] if terms.start else []
        check_volumes_exist(state, _without(request, as_recorded).shape.volumes)
    if len(request.ids) > 1 and len(set(request.ids)) < len(request.ids):
        twice = [id for id, count in Counter(request.ids).items() if count > 1]
        raise Failure("conflict", f"Instance {listed(twice)} is named twice in the request.")
    if not known or terms.gather:
        return known
    forget(draft, [each for each in known if each.state == "lost"])
    return [each for each in known if each.state != "lost"]


def _fresh_ask(draft: Draft, request: Request) -> Ask:
    check_agrees(draft.state, request)
    return Ask(draft.state, draft.now, request, draft.event_id)


def _check_quota(state: State, request: Request) -> None:
    if request.shape.terms.owner in state.policy.quotas:
        check_quota(state, request.shape.terms.owner, amounts_of(request.shape))


def _place(draft: Draft, ask: Ask, place_in_gang: int) -> Fields:
    if not draft.witness and (listed_next := draft.shortlist.take(ask)):
        row, fields = listed_next[0], {"relaxed": listed_next[1]}
    else:
        row, fields = _choose(draft, ask)
    book(draft, ask, row, new_unit(draft, ask, place_in_gang), "running" if ask.terms.start else "reserved")
    if not draft.witness:
        draft.shortlist.booked(ask)
    if ask.shape.gpus and not ask.staying:
        draft.demands.append(demand_of(ask))
    return fields


def _choose(draft: Draft, ask: Ask) -> tuple[int, Fields]:
    """The unit's row, cleared of victims if it takes that."""
    choice = judge(draft, ask)
    row = choice.best()
    explained = {"verdicts": verdicts(choice)} if ask.terms.explain else {}
    if row is None:
        if not ask.terms.preempt or not (eviction := plan_eviction(draft, choice)):
            refusal = no_host(Choice(ask) if ask.terms.preempt else choice)
            refusal.details |= explained
            if ask.terms.preempt:
                refusal.message += " Evicting preemptible units of lower priority would not make room."
            raise refusal
        for victim in eviction.victims:
            set_aside(draft, victim)
            report_lost(draft, victim)
        choice, row = judge(draft, ask), eviction.row
    return row, {"relaxed": choice.relaxed(row), **explained}


def _wait(draft: Draft, ask: Ask, refusal: Failure) -> Fields:
    limit = draft.state.policy.queue_limit
    limit = MAX_QUEUE_UNITS if limit is None else limit
    if draft.state.queued >= limit:
        refusal.message += f" It cannot wait: the queue is full, at its limit of {limit} units."
        raise refusal
    unit = new_unit(draft, ask, 0)
    for id, spec in zip(ask.ids, ask.shape.specs, strict=True):
        draft.put(Instance(id, "waiting", spec, unit))
    if ask.shape.gpus:
        draft.demands.append(demand_of(ask))
    return refusal.fields()


def _gather(draft: Draft, request: Request, known: list[Instance], place_in_gang: int) -> tuple[str, Fields]:
    state, mark = draft.state, draft.mark()
    # The quota is judged with the old units still held, but only once every conflict is ruled out.
    if request.shape.terms.owner in state.policy.quotas:
        gathering = gather.gather(draft, request, known)
        draft.rollback(mark)
        held = [member.id for member in gathering.members if member.held]
        _check_quota(state, _without(Request(gathering.ask.ids, gathering.ask.shape), held))
    gathering = gather.gather(draft, request, known)
    fields = _place(draft, gathering.ask, place_in_gang)
    lead = state.instances[request.ids[0]]
    gather.finish(draft, gathering, request.ids, lead.unit, lead.host)
    if request.shape.terms.start:
        run(draft, lead.unit.members)
    return "Reserved", _holdings(state, request.ids) | fields


def _again(draft: Draft, request: Request, known: list[Instance], place_in_gang: int) -> tuple[str, Fields]:
    host = _check_again(request, known)
    if host is None:
        return "Waiting", _why_waiting(draft, request_of(draft.state, known[0].unit)).fields()
    fields = {"relaxed": [], **_explain_again(request, host)}
    if request.shape.terms.start:
        run(draft, [each.id for each in known])
        if len(known) < len(request.ids):
            new = _without(request, [each.id for each in known])
            ask = _fresh_ask(draft, new)
            _check_quota(draft.state, new)
            fields = _place(draft, ask, place_in_gang)
    return "Reserved", _holdings(draft.state, request.ids) | fields


def _check_again(request: Request, known: list[Instance]) -> str | None:
    """The host of known instances that a request may ask for again; None if they wait."""
    terms, first = request.shape.terms, known[0]
    if apart := next((each for each in known if each.host != first.host), None):
        raise Failure("conflict", f"Instance {whereabouts(first)}, but {whereabouts(apart)}.")
    if first.held and terms.host not in (None, first.host):
        raise Failure("conflict", f"Instance {whereabouts(first)}, so it cannot go to {terms.host}; release it first.")
    if first.held and terms.start:
        return first.host
    if len(known) < len(request.ids) or (not first.held and set(request.ids) != set(first.unit.members)):
        raise Failure("conflict", f"Instance {whereabouts(first)}, in another unit; release it first, or gather.")
    check_described_alike(request, known)
    return first.host


def _why_waiting(draft: Draft, request: Request) -> Failure:
    try:
        ask = _fresh_ask(draft, request)
        _check_quota(draft.state, request)
    except Failure as failure:
        return failure
    return no_host(Choice(ask))


def _explain_again(request: Request, host: str) -> Fields:
    return {"verdicts": [{"host": host, "failed": []}]} if request.shape.terms.explain else {}


def _without(request: Request, ids: list[str]) -> Request:
    if not ids:
        return request
    kept = {id: spec for id, spec in zip(request.ids, request.shape.specs, strict=True) if id not in ids}
    return Request(tuple(kept), Shape(request.shape.terms, request.shape.stored_terms, tuple(kept.values())))


def _holdings(state: State, ids: tuple[str, ...]) -> Fields:
    bodies = []
    for id in ids:
        held = state.instances[id]
        gpus = [gpu.id for gpu in held.gpus] if held.gpus else ()
        bodies.append({"id": id, "placement": held.placement, "ports": held.ports, "gpus": gpus})
    return {"host": held.host, "instances": bodies}
