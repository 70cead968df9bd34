"""Rancher 1.6's scheduler events and replies, as they go over the wire. Unknown fields are ignored at any depth."""

from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, StrictBool, StrictInt, Tag
from pydantic.alias_generators import to_camel

from allocator.protocol.limits import MAX_LIST_ITEMS, MAX_UNIT_INSTANCES

Amount = Annotated[Decimal, Field(ge=0, le=2**63, decimal_places=6)]
PortNumber = Annotated[StrictInt, Field(ge=0, le=65535)]


class _Wire(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, defer_build=True)


class ComputeRequest(_Wire):
    type: Literal["computePool"]
    resource: str
    amount: Amount = Decimal(0)


class PortRequest(_Wire):
    ip_address: str = ""
    public_port: PortNumber = Field(0, description="0 asks for a free port.")
    private_port: PortNumber
    protocol: str = ""


class PortsRequest(_Wire):
    type: Literal["portPool"]
    port_requests: list[PortRequest] = Field([], fail_fast=True, max_length=MAX_LIST_ITEMS)


class OtherRequest(_Wire):
    """An entry of any other type, which is ignored."""


def _request_type(entry: Any) -> str:
    name = entry.get("type") if isinstance(entry, dict) else None
    return str(name) if name in ("computePool", "portPool") else "other"


ResourceRequest = Annotated[
    Annotated[ComputeRequest, Tag("computePool")]
    | Annotated[PortsRequest, Tag("portPool")]
    | Annotated[OtherRequest, Tag("other")],
    Discriminator(_request_type),
]


class ContainerFields(_Wire):
    labels: dict[str, str | StrictBool | StrictInt] = Field({}, fail_fast=True)


class ContainerData(_Wire):
    fields: ContainerFields = ContainerFields()


class Container(_Wire):
    """An entry of `context`: one instance."""

    id: StrictInt | str = ""
    uuid: str = ""
    name: str = ""
    data: ContainerData = ContainerData()


class SchedulerRequest(_Wire):
    phase: str
    host_id: str = Field("", alias="hostID")
    force: StrictBool = False
    context: list[Container] = Field([], fail_fast=True, max_length=MAX_UNIT_INSTANCES)
    resource_requests: list[ResourceRequest] = Field([], fail_fast=True, max_length=8 * MAX_UNIT_INSTANCES)


class EventData(_Wire):
    scheduler_request: SchedulerRequest


class RancherEvent(_Wire):
    """What Cattle sends to its scheduler."""

    id: str
    name: Literal["scheduler.prioritize", "scheduler.reserve", "scheduler.release"]
    pool: str = "default"
    reply_to: str = ""
    resource_id: str = ""
    data: EventData


class AllocatedIp(_Wire):
    allocated_ip: str = Field(alias="allocatedIP")
    public_port: int
    private_port: int
    protocol: str


class PortReservation(_Wire):
    instance_id: str = Field(alias="instanceID")
    allocated_ips: list[AllocatedIp] = Field(alias="allocatedIPs")


class ReplyData(_Wire):
    prioritized_candidates: list[str] | None = None
    port_reservation: list[PortReservation] | None = None


class RancherReply(_Wire):
    """The answer to a RancherEvent. It is an error if it has `transitioning`."""

    name: str | None = Field(None, description="The event's replyTo.")
    previous_ids: list[str] = Field(description="The event's id, if one could be read.")
    resource_type: Literal["schedulerRequest"] | None = None
    resource_id: str | None = None
    data: ReplyData | None = None
    transitioning: Literal["error"] | None = None
    transitioning_message: str | None = Field(None, description="The native reason, a colon, and the message.")
    pool: str
    seq: int | None = None
    moved: list[dict[str, str]] | None = None
    lost: list[str] | None = None
    placed: list[dict[str, str]] | None = None
    expired: list[str] | None = None
    migrating: list[dict[str, str | int]] | None = None
    migrated: list[dict[str, str]] | None = None
    aborted: list[dict[str, str]] | None = None
    evicting: list[str] | None = None
    drained: list[str] | None = None
    warnings: list[dict[str, str]] | None = None
    omitted: dict[str, int] | None = None
