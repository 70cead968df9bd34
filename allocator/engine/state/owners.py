"""What each owner holds, as quotas and shares count it."""

from collections import Counter
from typing import TypeVar

from allocator.engine.model.instance import Instance
from allocator.engine.model.placement import Placement
from allocator.engine.model.volume import Volume
from allocator.engine.state.fleet import Fleet
from allocator.protocol.specs.instance import InstanceSpec
from allocator.protocol.values.quantities import ONE

T = TypeVar("T")


class OwnerTotals:
    def __init__(self, fleet: Fleet, volumes: dict[str, Volume]) -> None:
        self._fleet, self._volumes = fleet, volumes
        self.held: dict[str, dict[str, int]] = {}
        self.preemptible: dict[str, dict[str, int]] = {}  # the part of that which may be evicted
        self.spellings: dict[str, Counter[str]] = {}  # by their names in lower case: how many units each has
        self.volumes: Counter[tuple[str, str]] = Counter()  # how many of an owner's held instances use each

    def count(self, instance: Instance, sign: int, preemptible: bool = False) -> None:
        spec, owner = instance.spec, instance.owner
        if not (preemptible or instance.migration or spec.gpus or spec.devices or spec.volumes):
            _add_amounts(self.held, owner, spec.resources, sign, ONE)
            return
        amounts = self.amounts_of(instance)
        if preemptible:
            _add_amounts(self.preemptible, owner, amounts, sign)
        for id in spec.volumes:
            if is_first_or_last(self.volumes, (owner, id), sign) and self._volumes[id].local:
                amounts["storage"] = amounts.get("storage", 0) + self._volumes[id].size
        _add_amounts(self.held, owner, amounts, sign)

    def count_spelling(self, owner: str, units: int) -> None:
        spellings = self.spellings.get(folded := owner.casefold())
        if spellings is None:
            spellings = self.spellings[folded] = Counter()
        spellings[owner] += units
        if not spellings[owner]:
            del spellings[owner]
            if not spellings:
                del self.spellings[folded]

    def amounts_of(self, instance: Instance) -> dict[str, int]:
        """All but its volumes."""
        resources = instance.spec.resources
        if instance.migration:  # it may be resized on the way, and counts for the larger
            resources = Counter(resources) | Counter(instance.migration.target.resources)
        amounts = {**resources, "instances": ONE}
        return {**amounts, **self.hardware_of(instance)} if instance.spec.gpus or instance.spec.devices else amounts

    def hardware_of(self, instance: Instance) -> dict[str, int]:
        """What it counts as `gpus`, `gpus.MODEL` and `devices.CLASS`. While it migrates, that is the larger side."""
        counted = self._hardware(instance.spec, instance.placement) if instance.placement else {}
        if instance.migration:
            return Counter(counted) | Counter(self._hardware(instance.spec, instance.migration.target))
        return counted

    def _hardware(self, spec: InstanceSpec, placement: Placement) -> dict[str, int]:
        """By its host's models now."""
        counted: dict[str, int] = {}
        names = self._fleet.gpus.quota_names[self._fleet.rows[placement.host]]
        for gpu in placement.gpus:
            counted["gpus"] = counted.get("gpus", 0) + gpu.share
            if name := names.get(gpu.id):
                counted[name] = counted.get(name, 0) + gpu.share
        for ask in spec.devices:
            name = f"devices.{ask.class_}"
            counted[name] = counted.get(name, 0) + ask.count * ONE
        return counted


def is_first_or_last(users: Counter[T], key: T, sign: int) -> bool:
    """Count one more user, or one fewer."""
    count = users[key] = users[key] + sign
    if not count:
        del users[key]
    return count == (sign > 0)


def _add_amounts(
    by_owner: dict[str, dict[str, int]], owner: str, amounts: dict[str, int], times: int, instances: int = 0
) -> None:
    held = by_owner.get(owner)
    if held is None:
        held = by_owner[owner] = {"instances": 0, "gpus": 0}
    for name, amount in amounts.items():
        held[name] = held.get(name, 0) + times * amount
    held["instances"] += times * instances
    if not held["instances"]:
        del by_owner[owner]
