"""Limits on what one owner may hold in a pool."""

from collections import Counter
from collections.abc import Collection, Iterable

from allocator.engine.model.failure import Failure, listed
from allocator.engine.state.store import State
from allocator.protocol.specs.placement import PlacementSpec
from allocator.protocol.specs.request import RequestTemplate
from allocator.protocol.values.quantities import ONE, decimal, readable


def amounts_of(template: RequestTemplate) -> list[tuple[str, int]]:
    """What a unit's own instances ask for, as quotas count it."""
    return [*template.demand, ("gpus", template.gpu_share), ("instances", len(template.members) * ONE)]


def hardware_asked(template: RequestTemplate) -> dict[str, int]:
    """What a unit counts as `gpus.MODEL` and `devices.CLASS` wherever it goes. The rest depends on what it gets."""
    asked = {f"devices.{class_}": count * ONE for class_, count in template.devices.items()}
    for ask in template.gpus:
        if len(ask.models) == 1 and ask.models[0]:
            name = f"gpus.{ask.models[0]}"
            asked[name] = asked.get(name, 0) + ask.count * ask.share
    return asked


def asked_of_quota(state: State, template: RequestTemplate) -> list[tuple[str, int]]:
    """The least that it would add to its owner's totals, with the local volumes that they do not use yet."""
    owner, amounts = template.spec.owner, amounts_of(template)
    if (template.gpus or template.devices) and (hardware := hardware_asked(template)):
        amounts = list((Counter(dict(amounts)) + Counter(hardware)).items())
    volumes = [state.volumes[id] for id in template.volumes if (owner, id) not in state.owners.volumes]
    if size := sum([volume.size for volume in volumes if volume.local]):
        return list((dict(amounts) | {"storage": dict(amounts).get("storage", 0) + size}).items())
    return amounts


def has_quota(state: State, owner: str) -> bool:
    return bool(state.policy.quota_of(owner) or owner in state.policy.shares)


def headroom(state: State, owner: str) -> dict[str, int]:
    held = state.owners.held.get(owner, {})
    return {name: limit - held.get(name, 0) for name, limit in state.policy.quota_of(owner).items()}


def firm_headroom(state: State, owner: str) -> dict[str, int]:
    """What is left of a guarantee for work that is not preemptible, which may not borrow."""
    held, preemptible = state.owners.held.get(owner, {}), state.owners.preemptible.get(owner, {})
    guarantee = state.policy.share_of(owner).guarantee
    return {name: amount - held.get(name, 0) + preemptible.get(name, 0) for name, amount in guarantee.items()}


def headroom_for(state: State, owner: str, preemptible: bool) -> dict[str, int]:
    left = headroom(state, owner)
    if not preemptible and owner in state.policy.shares:
        left |= {name: min(firm, left.get(name, firm)) for name, firm in firm_headroom(state, owner).items()}
    return left


def gpu_headroom(state: State, template: RequestTemplate) -> tuple[tuple[str, int], ...]:
    """What is left of those quotas that some choices of GPU would break, and others would not."""
    if all(len(ask.models) == 1 and not ask.memory for ask in template.gpus):
        return ()
    binding = []
    for name, left in headroom_for(state, template.spec.owner, template.spec.preemptible).items():
        if name.startswith("gpus.") and name != "gpus.":
            asks = [ask for ask in template.gpus if not ask.models or name.removeprefix("gpus.") in ask.models]
        else:
            asks = list(template.gpus) if name == "gpus" else []
        if sum([ask.count * (ONE if ask.memory else ask.share) for ask in asks]) > max(left, 0):
            binding.append((name, max(left, 0)))
    return tuple(binding)


def past_gpu_quota(state: State, owner: str, names: Iterable[str], who: str) -> Failure:
    held, quota = (
        state.owners.held.get(owner, {}),
        state.policy.share_of(owner).guarantee | state.policy.quota_of(owner),
    )
    amounts = [f"{decimal(held.get(name, 0))} of a quota of {decimal(quota[name])} {name}" for name in names]
    return Failure("quota", f'Owner "{owner}" holds {listed(amounts)}, and only GPUs that would pass that fit {who}.')


def is_over_quota(state: State, owner: str) -> bool:
    return any(left < 0 for left in headroom(state, owner).values())


def check_guarantee(state: State, owner: str, amounts: Iterable[tuple[str, int]]) -> None:
    """For more work that is not preemptible."""
    left = firm_headroom(state, owner)
    for name, amount in amounts:
        if amount > 0 and amount > left.get(name, amount):
            limit = state.policy.share_of(owner).guarantee[name]
            held = f"{readable(limit - left[name], name)} of a guarantee of {readable(limit, name)} {name}"
            more = f"asks for {readable(amount, name)} more. Only preemptible work may borrow."
            raise Failure("quota", f'Owner "{owner}" holds {held} in work that is not preemptible, and {more}')


def check_quota(state: State, spec: PlacementSpec, amounts: Collection[tuple[str, int]]) -> None:
    owner = spec.owner
    left = headroom(state, owner)
    for name, amount in amounts:
        if amount > 0 and amount > left.get(name, amount):
            limit = state.policy.quota_of(owner)[name]
            held = f"{readable(limit - left[name], name)} of a quota of {readable(limit, name)} {name}"
            raise Failure("quota", f'Owner "{owner}" holds {held}, and asks for {readable(amount, name)} more.')
    if not spec.preemptible and owner in state.policy.shares:
        check_guarantee(state, owner, amounts)
