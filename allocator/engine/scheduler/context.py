"""A unit as the rules see it: its request, set against the pool at one moment."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Self

from msgspec import Struct

from allocator.engine.model.instance import Instance
from allocator.engine.state.columns import Mask
from allocator.engine.state.fleet import Fleet
from allocator.engine.state.store import State
from allocator.protocol.specs.placement import PlacementSpec
from allocator.protocol.specs.request import Request, RequestTemplate

# Each label and its value, after its place in the gang's `within`. No label stands for the host's id.
Domain = tuple[tuple[int, str | None, str], ...]


class Standing(NamedTuple):
    within: bool  # its owner's guarantee covers it, and has room for it
    yields: bool  # it may not take the room that backfill keeps


class SchedulingContext(Struct, eq=False):
    state: State
    fleet: Fleet
    now: int
    request: Request
    ids: tuple[str, ...]
    template: RequestTemplate
    spec: PlacementSpec
    demand: tuple[tuple[str, int], ...]
    seed: str
    rejected: tuple[tuple[str, int], ...]
    unit: int | None = None  # if it is stored
    job: int | None = None
    domain: Domain = ()
    standing: Standing | None = None
    displaced: bool = False  # it must leave its host
    gpu_quota: tuple[tuple[str, int], ...] = ()  # what its owner has left, where the choice of GPUs decides
    # Only a migration has these. In a drain, it may go only where its anchors have arrived.
    source: str | None = None
    copies: bool = False
    awaits_anchors: bool = False
    open_hosts: tuple[Mask, list[Hashable]] | None = None  # kept by the spread rule, with the facts it read
    leaving: Sequence[Instance] = ()  # held instances that are due to follow it, and so anchor no affinity
    # Only a gather has these: the members that would stay as they are on each row, and a host that it cannot leave.
    staying: Mapping[int, dict[str, Instance]] = {}
    pin: str | None = None

    @classmethod
    def of(
        cls, state: State, now: int, request: Request, seed: str = "", rejected: tuple[tuple[str, int], ...] = ()
    ) -> Self:
        ids, template = request.ids, request.template
        seed = ids[0] if ids else seed
        ctx = cls(state, state.fleet, now, request, ids, template, template.spec, template.demand, seed, rejected)
        if template.volumes:
            ctx.demand = ctx._with_unbound_volumes()
        return ctx

    @property
    def host(self) -> str | None:
        """The one host that it may go to, if there is one."""
        return self.spec.host or self.pin

    def migrate_from(self, source: str, copies: bool) -> None:
        """With `copies`, its local volumes go along."""
        self.source, self.copies = source, copies
        self.demand = self._with_unbound_volumes()

    def _with_unbound_volumes(self) -> tuple[tuple[str, int], ...]:
        volumes = [self.state.volumes[id] for id in self.template.volumes if id in self.state.volumes]
        size = sum(volume.size for volume in volumes if volume.local and (volume.host is None or self.copies))
        if not size:
            return self.template.demand
        demand = dict(self.template.demand)
        demand["storage"] = demand.get("storage", 0) + size
        return tuple(sorted(demand.items()))
