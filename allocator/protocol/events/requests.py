"""The body of a reserve: a unit's instances, and how it is to be placed."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from allocator.protocol import limits, plugins
from allocator.protocol.events.constraints import Constraints
from allocator.protocol.events.fields import (
    Count,
    Ids,
    Integer,
    Items,
    List,
    Model,
    Name,
    NameOrEmpty,
    Resources,
    Seconds,
    TextMap,
)
from allocator.protocol.events.hardware import CellCount, DeviceBody, GpuBody
from allocator.protocol.specs.instance import DeviceAsk, InstanceSpec
from allocator.protocol.specs.placement import RANK_KEYS, MigratePolicy, MovePolicy, PlacementSpec
from allocator.protocol.specs.request import RequestTemplate, check_port_count
from allocator.protocol.values.expressions import parse_expression, parse_ranking
from allocator.protocol.values.ports import parse_ports


def _rank_key(text: str) -> str:
    if not text.isidentifier():
        parse_expression(text)
    elif text not in RANK_KEYS and plugins.find(plugins.RANK_KEYS, text) is None:
        raise ValueError(f"{text[:60]!r} is none of {', '.join(RANK_KEYS)}, and no installed plug-in adds it")
    return text


def _ranking(text: str) -> str:
    parse_ranking(text)
    return text


def _port(text: str) -> str:
    parse_ports(text)
    return text


def _annotations(annotations: dict[str, str]) -> dict[str, str]:
    if sum(len((key + value).encode()) for key, value in annotations.items()) > limits.MAX_ANNOTATION_BYTES:
        raise ValueError(f"over the limit of {limits.MAX_ANNOTATION_BYTES} bytes (16 KiB) in all")
    return annotations


Rank = Annotated[List[Annotated[str, AfterValidator(_rank_key)]], Field(max_length=limits.MAX_RANK_KEYS)]


class InstanceBody(Model):
    """One VM, container or claim."""

    id: Name
    resources: Resources = Field(default_factory=dict)
    labels: TextMap = Field(default_factory=dict)
    annotations: Annotated[TextMap, AfterValidator(_annotations)] = Field(default_factory=dict)
    ports: Items[Annotated[Name, AfterValidator(_port)]] = ()
    volumes: Items[Name] = ()
    gpus: Items[GpuBody] = ()
    devices: Items[DeviceBody] = ()
    cells: CellCount | None = None

    def cell_count(self) -> int:
        return self.cells or 0

    def spec(self) -> InstanceSpec:
        """Maps are sorted: equal requests share a description, whose bytes must not depend on which came first."""
        return InstanceSpec(
            self.resources,
            dict(sorted(self.labels.items())),
            dict(sorted(self.annotations.items())) if self.annotations else {},
            tuple([binding for text in self.ports for binding in parse_ports(text).bindings()]) if self.ports else (),
            tuple(dict.fromkeys(self.volumes)) if self.volumes else (),
            tuple([ask.ask() for ask in self.gpus]) if self.gpus else (),
            tuple([DeviceAsk(ask.class_, ask.count) for ask in self.devices]) if self.devices else (),
            self.cell_count(),
        )


class PlacementFields(Model):
    """Everything in a request but its instances."""

    owner: NameOrEmpty = ""
    constraints: Constraints = ()
    rank: Rank | None = None
    ranking: Annotated[str, AfterValidator(_ranking)] = ""
    host: Name | None = None
    candidates: Ids | None = None
    tolerations: Items[Name] = ()
    force: bool = False
    start: bool = False
    move: MovePolicy = "never"
    gather: bool = False
    ttl: Seconds | None = None
    wait: bool = False
    priority: Integer = 0
    preempt: bool = False
    preemptible: bool = False
    explain: bool = False
    limit: Count = 100
    migrate: MigratePolicy | None = None
    grace: Seconds | None = None
    duration: Seconds | None = None

    @model_validator(mode="after")
    def _names_a_host(self) -> Self:
        if self.host is None and (self.force or self.start):
            raise ValueError(f"`{'force' if self.force else 'start'}` needs `host`")
        return self

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set & _SPEC_FIELDS}


_SPEC_FIELDS = frozenset(PlacementFields.model_fields)


class UnitBody(PlacementFields):
    """Instances that all go to one host, or none does."""

    instances: Annotated[List[InstanceBody], Field(min_length=1, max_length=limits.MAX_UNIT_INSTANCES)]

    def port_count(self) -> int:
        return sum([len(parse_ports(text).private) for instance in self.instances for text in instance.ports])

    def template(self, **of_gang: Any) -> RequestTemplate:
        if (ports := sum([len(instance.ports) for instance in self.instances])) > limits.MAX_LIST_ITEMS:
            raise ValueError(f"the unit asks for more than the limit of {limits.MAX_LIST_ITEMS} ports or ranges")
        if ports:
            check_port_count(self.port_count())
        template = RequestTemplate(
            PlacementSpec(**self.given(), **of_gang), tuple([instance.spec() for instance in self.instances])
        )
        template.gives_move = "move" in self.model_fields_set or "move" in of_gang
        template.check_limits()
        return template
