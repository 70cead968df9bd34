"""What the allocator says: its replies, the reservation record and the journal entry.

These models are the one definition of each: they read it, give its schema, and `structs` derives from them what the
engine writes. They let unknown fields and values through, so that a newer worker can add some.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WrapValidator

_OR_NEWER = WrapValidator(lambda value, known: value if isinstance(value, str) else known(value))

Reason = Literal["not_found", "conflict", "quota", "no_host", "internal"]
Problem = Literal["gone", "lost_capacity", "not_served", "cordoned", "rejected", "gathered"]
State = Literal["reserved", "running", "stopped", "waiting", "lost"]
MigrationMode = Literal["live", "restart"]
Transport = Literal["tcp", "udp", "sctp"]
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


def _require_type(schema: dict[str, Any]) -> None:
    """A reply's `type` has a default only so that code which makes one need not repeat its name."""
    if schema["properties"].get("type", {}).pop("default", None):
        schema["required"].append("type")


class Output(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="ignore",
        populate_by_name=True,
        defer_build=True,
        json_schema_extra=_require_type,
    )


class Port(Output):
    ip: str
    public: int
    private: int
    protocol: Annotated[Transport, _OR_NEWER]


class Move(Output):
    instance: str
    from_: str = Field(alias="from")
    to: str
    problem: Annotated[Problem, _OR_NEWER]


class Placed(Output):
    instance: str
    host: str


class Migrated(Output):
    instance: str
    from_: str = Field(alias="from")
    to: str


class Migrating(Migrated):
    placement: int
    mode: Annotated[MigrationMode, _OR_NEWER]


class Blocked(Output):
    """An instance that a drain cannot move now."""

    instance: str
    reason: Annotated[Literal["never", "no_host", "budget"], _OR_NEWER]
    by: str | None = Field(default=None, description="For budget: a disrupted instance.")


class Verdict(Output):
    host: str
    failed: list[str] = Field(description="The names of the rules that the host fails.")


class Drift(Output):
    missing: list[str] = Field(default_factory=list, description="Running on the host by the ledger, but not reported.")
    unknown: list[str] = Field(default_factory=list, description="Reported, but not held on the host.")


class EventWarning(Output):
    """Something in a granted event that looks like a slip."""

    code: Annotated[Literal["near_miss", "dropped", "unavailable_gpu", "default_rank"], _OR_NEWER]
    message: str


class Effects(Output):
    """What else an event caused, in the order it happened."""

    moved: list[Move] = Field(default_factory=list)
    lost: list[str] = Field(default_factory=list)
    placed: list[Placed] = Field(default_factory=list)
    expired: list[str] = Field(default_factory=list)
    migrating: list[Migrating] = Field(default_factory=list)
    migrated: list[Migrated] = Field(default_factory=list)
    aborted: list[Migrated] = Field(default_factory=list)
    evicting: list[str] = Field(default_factory=list, description="The instances that were given notice.")
    drained: list[str] = Field(default_factory=list, description="The draining hosts that have become empty.")
    warnings: list[EventWarning] = Field(default_factory=list)
    omitted: dict[str, int] = Field(
        default_factory=dict,
        description="How many items were cut from each list, to keep the reply within its size limit.",
    )
    unfinished: bool = Field(
        default=False,
        description="It caused more work than one event may do. Ticks do the rest, before the pool's next event.",
    )


class Decision(Effects):
    request: str = Field(description="The event's id.")
    pool: str
    seq: int = Field(description="The event's place in its pool's journal, from 1.")
    dry_run: bool = Field(
        default=False, description="This is the reply that the event would get, and it changed nothing."
    )


class Prioritized(Decision):
    """The hosts that pass every hard rule, best first. Nothing is held."""

    type: Literal["Prioritized"] = "Prioritized"
    hosts: list[str]
    verdicts: list[Verdict] = Field(default_factory=list)


class ReservedInstance(Output):
    id: str
    placement: int = Field(description="The seq at which it was last placed or moved.")
    ports: list[Port]
    gpus: list[str]
    devices: list[str] = Field(default_factory=list)
    cells: list[str] = Field(default_factory=list)


class ReservedUnit(Output):
    host: str
    instances: list[ReservedInstance]
    relaxed: list[str] = Field(description="The soft rules that the host fails.")
    verdicts: list[Verdict] = Field(default_factory=list)


class Reserved(ReservedUnit, Decision):
    """The unit is held on a host."""

    type: Literal["Reserved"] = "Reserved"
    violations: list[str] = Field(
        default_factory=list,
        description="For adopt: the hard rules that the host fails, and then `quota` if the owner is over one.",
    )


class GangReserved(Decision):
    """Every unit of the gang is held."""

    type: Literal["GangReserved"] = "GangReserved"
    units: list[ReservedUnit]
    relaxed: list[str] = Field(
        default_factory=list, description="For a named gang: the soft levels that it spans, as within.N."
    )


class Released(Decision):
    """These instances are released and forgotten."""

    type: Literal["Released"] = "Released"
    instances: list[str]


class Applied(Decision):
    """The event took effect."""

    type: Literal["Applied"] = "Applied"
    drift: Drift | None = Field(default=None, description="Given for a host.report with `running`.")
    from_: str | None = Field(
        None, alias="from", description="For migrate: the source. The next four describe the target."
    )
    host: str | None = None
    mode: Annotated[MigrationMode, _OR_NEWER] | None = None
    instances: list[ReservedInstance] = Field(default_factory=list)
    relaxed: list[str] = Field(default_factory=list)
    blocked: list[Blocked] = Field(default_factory=list, description="For host.drain.")
    violations: list[str] = Field(default_factory=list, description="For instance.update: as for adopt.")


class Refusal(Decision):
    reason: Annotated[Reason, _OR_NEWER]
    message: str
    rejected: dict[str, int] = Field(
        default_factory=dict, description="For no_host: how many hosts fail each hard rule."
    )
    closest: Verdict | None = Field(
        default=None,
        description="For no_host: of the hosts that the unit belongs on, the one that fails the fewest hard rules.",
    )
    verdicts: list[Verdict] = Field(default_factory=list)


class Waiting(Refusal):
    """The unit is in the queue. No second reply comes: watch its reservations."""

    type: Literal["Waiting"] = "Waiting"
    nominated: list[str] = Field(
        default_factory=list, description="The hosts whose room is kept for it while its victims are under notice."
    )
    expected: str | None = Field(
        default=None,
        description="When it should be placed, in RFC 3339, if room is promised to it and durations give a time.",
    )


class FailedToAllocate(Refusal):
    """The event cannot be granted, and itself changed nothing."""

    type: Literal["FailedToAllocate"] = "FailedToAllocate"
    unit: int | None = Field(default=None, description="For a gang: the index of the first unit that does not fit.")
    forbidden: bool = Field(
        default=False,
        description="The event is beyond the rights of the token that sent it. "
        "Its reason is conflict, and it uses up no id.",
    )


class InvalidEvent(Output):
    """The event is malformed, or its id was used for other content."""

    type: Literal["InvalidEvent"] = "InvalidEvent"
    request: str | None
    pool: str
    message: str


Decided = Prioritized | Reserved | GangReserved | Released | Applied | Waiting | FailedToAllocate
Reply = Annotated[Decided | InvalidEvent, Field(discriminator="type")]


class GpuShare(Output):
    id: str
    share: float = Field(description="1 is the whole device.")


class Migration(Output):
    """What an instance holds on the host that it is migrating to."""

    to: str
    placement: int
    mode: Annotated[MigrationMode, _OR_NEWER]
    resources: dict[str, str]
    ports: list[Port]
    gpus: list[GpuShare]
    devices: list[str] = Field(default_factory=list)
    cells: list[str] = Field(default_factory=list)


class Eviction(Output):
    reason: Annotated[Literal["preempted"], _OR_NEWER]
    deadline: str = Field(description="By when its agent must have stopped it, in RFC 3339.")


class Reservation(Output):
    """An instance as it stands after a change: the value of a record on the reservations topic."""

    format: Literal[1]
    pool: str
    id: str
    seq: int = Field(description="The journal entry that made this change.")
    state: Annotated[State, _OR_NEWER]
    host: str | None = Field(description="Null unless the instance is held.")
    placement: int | None = Field(description="The seq at which it was last placed or moved; null unless it is held.")
    owner: str
    unit: list[str] = Field(description="The ids of the instances that are placed together, this one included.")
    labels: dict[str, str]
    annotations: dict[str, str]
    resources: dict[str, str] = Field(description="Amounts as decimal strings.")
    ports: list[Port]
    gpus: list[GpuShare]
    volumes: list[str]
    devices: list[str] = Field(default_factory=list)
    cells: list[str] = Field(default_factory=list)
    migration: Migration | None = None
    eviction: Eviction | None = None
    gang: str | None = Field(default=None, description="The name of its gang, if that has one.")


class RequestRecord(Output):
    partition: int
    offset: int
    time: int = Field(description="When the broker took it, in milliseconds since 1970.")


class JournalEntry(Output):
    """One decided event: a line of a journal file."""

    hash: Hash = Field(description="SHA-256 of the line's bytes without this field.")
    format: Literal[1]
    engine: str = Field(description="The version that decided.")
    pool: str
    seq: int
    prev: Hash = Field(description="The hash of the entry before.")
    time: int = Field(description="The pool's clock, in microseconds since 1970.")
    source: RequestRecord | None = Field(
        default=None, description="The event's place in the requests topic; none for `allocator run`."
    )
    id: str
    type: str = Field(description="The event's native type.")
    digest: str = Field(description="Of the event's content, to tell a retry from another event with its id.")
    event: dict[str, Any]
    reply: Annotated[Decided, Field(discriminator="type")]
    changes: list[Any] = Field(description="What the event did to the pool's state.")
    changes_format: int = Field(default=1, description="The version of `changes`.")
    plugins: list[str] = Field(
        default_factory=list, description="The plug-ins that the event names, each as GROUP:NAME."
    )
    beats: dict[str, Any] | None = Field(
        default=None, description="What the decision needed of heartbeats that had no entry."
    )
    abandoned: bool = Field(
        default=False,
        description="The event kept killing its worker, and was answered `internal` without being decided.",
    )
    rancher: bool = Field(
        default=False,
        description="Whether the event is in Rancher's form. The reply is kept in native form either way.",
    )
    id_scope: str = Field(
        default="",
        description="The token's name, if the event came from a tenant or an agent, whose event ids are its own.",
    )
