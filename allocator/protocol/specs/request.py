"""A unit to place, in the form that the engine reads."""

from collections.abc import Collection
from typing import Any, Literal

from msgspec import Struct

from allocator.protocol import limits
from allocator.protocol.specs.instance import GpuAsk, InstanceSpec
from allocator.protocol.specs.placement import Level, PlacementSpec
from allocator.protocol.values.quantities import MAX_QUANTITY, ONE


class RequestTemplate:
    """A request less its ids. Equal requests share one, so that what follows from it is worked out once."""

    __slots__ = (
        "cells",
        "defaulted",
        "demand",
        "devices",
        "gives_move",
        "gpus",
        "has_ports",
        "holdings",
        "is_well_spelt",
        "labels",
        "members",
        "needs",
        "port_wants",
        "spec",
        "volumes",
    )

    def __init__(self, spec: PlacementSpec, members: tuple[InstanceSpec, ...]) -> None:
        self.spec = spec
        self.members = members
        self.gives_move = True  # or else the policy's default applies; other fields say so by None
        self.devices: dict[str, int] = {}  # by class
        self.cells = 0  # how many members ask for any
        self.labels = 0  # of all members
        self.has_ports = False
        self.volumes: list[str] = []
        self.gpus: tuple[GpuAsk, ...] = ()
        total: dict[str, int] = {}
        for member in members:
            self.labels += len(member.labels)
            if member.ports:
                self.has_ports = True
            if member.cells or member.volumes or member.gpus or member.devices:
                self.cells += member.cells > 0
                self.volumes += member.volumes
                self.gpus += member.gpus
                for ask in member.devices:
                    self.devices[ask.class_] = self.devices.get(ask.class_, 0) + ask.count
            for name, amount in member.resources.items():
                if amount:
                    total[name] = total.get(name, 0) + amount
        self.demand = tuple(sorted(total.items()))
        if self.volumes:
            self.volumes = sorted(set(self.volumes))
        self.defaulted: Any = None  # these are kept by the engine
        self.is_well_spelt = False
        self.needs: Any = None
        self.holdings: Any = None
        self.port_wants: Any = None

    @property
    def gpu_share(self) -> int:
        return sum(ask.count * ask.share for ask in self.gpus)

    def check_limits(self) -> None:
        for name, amount in self.demand:
            if amount > MAX_QUANTITY:
                raise ValueError(f"the unit's sum of {name} is over the limit of 4Pi")
        if len(self.demand) > limits.MAX_RESOURCES:
            raise ValueError(f"the unit asks for more than the limit of {limits.MAX_RESOURCES} resources")
        if len(self.members) > limits.MAX_UNIT_INSTANCES:
            raise ValueError(f"the unit has more than the limit of {limits.MAX_UNIT_INSTANCES} instances")
        if self.has_ports:
            check_port_count(sum([len(member.ports) for member in self.members]))
        if self.devices and sum(self.devices.values()) > limits.MAX_UNIT_DEVICES:
            raise ValueError(f"the unit asks for more than the limit of {limits.MAX_UNIT_DEVICES} devices")
        if self.gpus and sum(ask.count for ask in self.gpus) > limits.MAX_GPUS:
            raise ValueError(f"the unit asks for more than the limit of {limits.MAX_GPUS} gpus")
        if self.gpus and sum(ask.share < ONE or bool(ask.models) for ask in self.gpus) > limits.MAX_CHOOSY_GPU_ASKS:
            limit = limits.MAX_CHOOSY_GPU_ASKS
            raise ValueError(f"the unit has more than the limit of {limit} fractional or model-bound asks for gpus")


class Request(Struct, frozen=True, gc=False):
    ids: tuple[str, ...]
    template: RequestTemplate

    def without(self, ids: Collection[str]) -> "Request":
        if not ids:
            return self
        kept = {id: member for id, member in zip(self.ids, self.template.members, strict=True) if id not in ids}
        return Request(tuple(kept), RequestTemplate(self.template.spec, tuple(kept.values())))


class Query(Request, frozen=True):
    """A `prioritize`, which holds nothing."""


class Adoption(Request, frozen=True):
    """A unit that is already on the spec's host."""

    state: Literal["running", "stopped"]
    gpus: dict[tuple[int, int], str]  # the device that an ask names, by member and ask
    devices: dict[tuple[int, int], str]
    cells: dict[int, tuple[str, ...]]  # by member


class PortEdit(Request, frozen=True):
    """One of Rancher's events that may change the ports of instances that are held on its host."""

    mode: Literal["add", "drop", "set"]


class GangRequest(Struct, frozen=True, gc=False):
    units: tuple[Request, ...]


class NamedGangRequest(GangRequest, frozen=True):
    """Each unit's spec has the gang's own fields."""

    name: str
    within: tuple[Level, ...]


def check_port_count(count: int) -> None:
    if count > limits.MAX_UNIT_PORTS:
        raise ValueError(f"the unit's ranges stand for more than the limit of {limits.MAX_UNIT_PORTS} ports")


def check_repeated_bytes(requests: tuple[Request, ...]) -> None:
    if sum(len(request.ids) * sum(map(len, request.ids)) for request in requests) > limits.MAX_REPEATED_BYTES:
        limit = limits.MAX_REPEATED_BYTES
        raise ValueError(f"a unit's member ids, once for each member, are over the limit of {limit} bytes")
