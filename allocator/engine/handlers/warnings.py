"""What looks like a slip in an event, judged just before it. A warning changes nothing."""

from collections.abc import Iterable, Iterator
from functools import singledispatch

from allocator.engine.model.failure import listed, short
from allocator.engine.model.policy import Policy
from allocator.engine.scheduler.filters.affinity import selects
from allocator.engine.state.store import State
from allocator.protocol.events.models import HostBeat, HostPut, HostReport, HostUpdate, Release, Resize, Start
from allocator.protocol.events.policy import PolicyBody, PolicyPut, PolicyUpdate
from allocator.protocol.specs.constraints import Constraint, Selector
from allocator.protocol.specs.request import GangRequest, Query, Request
from allocator.protocol.structs import EventWarning
from allocator.protocol.values.quantities import readable

_DEFAULT_RANK = EventWarning(
    code="default_rank",
    message="The policy gives no `rank`, and the default, `spread`, scatters small jobs over the GPU hosts until none "
    'has room for a large one. Put {"preset": "batch"} or {"rank": ["pack"]} in the policy; to keep the default '
    'without this warning, put {"rank": ["priority", "spread"]}.',
)
_NEVER_WARNED = frozenset((HostBeat, HostReport, Release))


def warnings_for(state: State, body: object) -> list[EventWarning]:
    if type(body) is Request:  # the usual event, which is spared the dispatch
        return _of_request(body, state, body.template.spec.owner)
    return [] if type(body) in _NEVER_WARNED else list(_warnings(body, state))


@singledispatch
def _warnings(body: object, state: State) -> Iterable[EventWarning]:
    return ()


@_warnings.register
def _of_requests(body: Request | GangRequest, state: State) -> Iterator[EventWarning]:
    owners = set()
    for request in body.units if isinstance(body, GangRequest) else (body,):
        owner = request.template.spec.owner
        yield from _of_request(request, state, "" if owner in owners else owner)
        owners.add(owner)


def _of_request(request: Request, state: State, owner: str) -> list[EventWarning]:
    template, found = request.template, _misspelt_owner(state, owner) if owner else []
    if template.spec.constraints and not template.is_well_spelt:
        found += _misspelt_selectors(state, request, "constraints", template.spec.constraints)
    if state.policy.constraints:
        found += _misspelt_selectors(state, request, "policy", state.policy.constraints)
    if template.spec.start and type(request) is not Query:
        found += _unavailable_gpus(state, request.ids)
    return found


@_warnings.register
def _of_start(event: Start, state: State) -> Iterator[EventWarning]:
    return _unavailable_gpus(state, event.instances)


@_warnings.register
def _of_policy(event: PolicyPut, state: State) -> Iterator[EventWarning]:
    old, new, blank = state.policy, event.policy, Policy()
    for owner in sorted(old.quotas.keys() - new.quotas.keys()):
        yield _dropped(f'The policy leaves out the quota of owner "{short(owner)}", who now has none.')
    for owner in sorted(old.shares.keys() - new.shares.keys()):
        yield _dropped(f'The policy leaves out the share of owner "{short(owner)}", who now has none.')
    for name in PolicyBody.model_fields:
        if (
            name not in ("quotas", "shares")
            and name not in new.model_fields_set
            and getattr(old, name) != getattr(blank, name)
        ):
            yield _dropped(f"The policy leaves out `{name}`, which was set and now is not.")
    yield from _misspelt_quotas(state, new, {})


@_warnings.register
def _of_policy_update(event: PolicyUpdate, state: State) -> Iterator[EventWarning]:
    return _misspelt_quotas(state, event.policy, state.policy.quotas)


@_warnings.register
def _of_new_host(event: HostPut, state: State) -> list[EventWarning]:
    """Only a pool's first host of several GPUs is warned of, so that a large fleet gets one warning."""
    if len(event.host.gpus) > 1 and state.policy.rank is None and "several GPUs" not in state.fleet.tags:
        return [_DEFAULT_RANK]
    return []


def standing_warnings(state: State) -> list[EventWarning]:
    """About the pool as it is."""
    return [_DEFAULT_RANK] if state.policy.rank is None and "several GPUs" in state.fleet.tags else []


@_warnings.register
def _of_host(event: HostUpdate, state: State) -> Iterator[EventWarning]:
    if "labels" in event.host.model_fields_set and event.host.id in state.fleet.rows:
        for key in sorted(
            state.host(event.host.id).labels.keys()
            - event.host.labels.keys()
            - {*event.set_labels, *event.remove_labels}
        ):
            yield _dropped(f"`labels` replaces them all, so {event.host.id} loses its label {key}.")


@_warnings.register
def _of_resize(event: Resize, state: State) -> Iterator[EventWarning]:
    if (instance := state.instances.get(event.instance)) and not event.merge:
        for name, amount in instance.spec.resources.items():
            if amount and name not in event.resources:
                yield _dropped(f"The resize leaves out {name}, so {instance.id} gives up its {readable(amount, name)}.")


def _misspelt_quotas(state: State, given: PolicyBody, kept: dict[str, dict[str, int]]) -> Iterator[EventWarning]:
    quotas = {f'The quota of "{short(owner)}"': quota for owner, quota in given.quotas.items()}
    quotas["The default quota"] = given.default_quota
    quotas |= {f'The guarantee of "{short(owner)}"': share.guarantee for owner, share in given.shares.items()}
    if not any(quotas.values()):
        return
    names = {
        "gpus",
        "instances",
        *(name for quota in (*quotas.values(), *(kept | given.quotas).values()) for name in quota),
    }
    for table in (state.fleet.room.keys(), state.fleet.totals.keys(), *state.owners.held.values()):
        names.update(table)
    for number in state.queued:
        names.update(name for member in state.members(state.units[number]) for name in member.spec.resources)
    spellings = _by_casefold(names)
    for whose, quota in quotas.items():
        for name in quota:
            others = sorted(spellings[name.casefold()] - {name})
            if meant := [f"{name.casefold()}s"] if name.casefold() in ("gpu", "instance") else others:
                yield _near_miss(f"{whose} on {name} does not limit {listed(meant, 'or')}.")


class _QuotaOwners:
    quotas: object = None
    spellings: dict[str, set[str]]


def _misspelt_owner(state: State, owner: str) -> list[EventWarning]:
    known = state.cached(_QuotaOwners)
    if known.quotas is not state.policy.quotas:
        known.quotas, known.spellings = state.policy.quotas, _by_casefold(state.policy.quotas)
    folded = owner.casefold()
    others = {*known.spellings.get(folded, ()), *state.owners.spellings.get(folded, ())} - {owner}
    if others and state.viewer:
        others = set(filter(state.viewer.has_owner, others))
    if others:
        quoted = listed([f'"{other}"' for other in sorted(others)])
        return [_near_miss(f'The owner "{short(owner)}" differs only in case from {quoted}, and counts as another.')]
    return []


def _misspelt_selectors(
    state: State, request: Request, prefix: str, constraints: tuple[Constraint, ...]
) -> list[EventWarning]:
    found, template, reads_ids = [], request.template, False
    for number, selector in enumerate(constraints):
        if isinstance(selector, Selector):
            reads_ids |= selector.key is None
            for id, member in zip(request.ids, template.members, strict=True):
                state.work.spend(2 + (len(member.labels) + len(selector.values or ())) // 8)
                if not selects(selector, id, member.labels) and _selects_in_any_case(selector, id, member.labels):
                    values = "" if selector.values is None else f"={listed(selector.values, 'or')}"
                    named = f"{prefix}.{number} ({selector.key or selector.instance}{values})"
                    found.append(_near_miss(f"The selector of {named} would select {id} but for case, and does not."))
                    break
    if prefix == "constraints":
        template.is_well_spelt = not found and not reads_ids and len(request.ids) == 1  # with more, the work must count
    return found


def _selects_in_any_case(selector: Selector, id: str, labels: dict[str, str]) -> bool:
    if selector.key is None:
        return id.casefold() == (selector.instance or "").casefold()
    key = selector.key.casefold()
    found = {value.casefold() for name, value in labels.items() if name.casefold() == key}
    return bool(found) and (selector.values is None or not found.isdisjoint(map(str.casefold, selector.values)))


def _unavailable_gpus(state: State, ids: Iterable[str]) -> Iterator[EventWarning]:
    for id in dict.fromkeys(ids):
        if (instance := state.instances.get(id)) and (held := instance.placement) and held.gpus:
            unavailable = {gpu.id for gpu in state.host(held.host).gpus if not gpu.available}
            for gpu in held.gpus:
                if gpu.id in unavailable:
                    message = f"{id} holds GPU {gpu.id} of {held.host}, which is unavailable."
                    yield EventWarning(code="unavailable_gpu", message=message)


def _by_casefold(names: Iterable[str]) -> dict[str, set[str]]:
    spellings: dict[str, set[str]] = {}
    for name in names:
        spellings.setdefault(name.casefold(), set()).add(name)
    return spellings


def _near_miss(message: str) -> EventWarning:
    return EventWarning(code="near_miss", message=message)


def _dropped(message: str) -> EventWarning:
    return EventWarning(code="dropped", message=message)
