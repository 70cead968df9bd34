"""How an owner stands against its guarantee, and against the other owners."""

from collections.abc import Iterable, Mapping

from allocator.engine.scheduler.jobs import Job, counted_as
from allocator.engine.state.columns import Mask
from allocator.engine.state.store import State
from allocator.protocol.specs.instance import InstanceSpec
from allocator.protocol.values.quantities import ONE


def is_within(state: State, owner: str, held: Mapping[str, int]) -> bool:
    guarantee = state.policy.share_of(owner).guarantee
    return bool(guarantee) and all(held.get(name, 0) <= amount for name, amount in guarantee.items())


def names_any(guarantee: Iterable[str], spec: InstanceSpec) -> bool:
    """Whether an instance asks for anything that could count under one of these names."""
    for name in guarantee:
        kind, dot, model = name.partition(".")
        if counted_as(name, "", spec) or (
            kind == "gpus" and dot and any(not ask.models or model in ask.models for ask in spec.gpus)
        ):
            return True
    return False


def covers(state: State, job: Job) -> bool:
    guarantee = state.policy.share_of(job.spec.owner).guarantee
    return any(
        names_any(guarantee, spec) for shape in job.shapes for spec in job.requests[shape.first].template.members
    )


def unused_guarantee(state: State, owner: str) -> dict[str, int]:
    """Below 0 where it is borrowing."""
    held = state.owners.held.get(owner, {})
    return {name: amount - held.get(name, 0) for name, amount in state.policy.share_of(owner).guarantee.items()}


def leaves_within(state: State, job: Job, more: Mapping[str, int] | None = None) -> bool:
    """Whether the guarantee covers the job, and has room for it; or for `more`, if it is held already."""
    asked = job.asked if more is None else more
    unused = unused_guarantee(state, job.spec.owner)
    return bool(unused) and all(asked.get(name, 0) <= left for name, left in unused.items()) and covers(state, job)


def _totals(state: State, hosts: Mask) -> dict[str, float]:
    """Each resource, and `gpus`."""
    fleet = state.fleet
    totals = {name: sum(fleet.capacity(name)[hosts].tolist()) for name in fleet.capacities.keys()}  # noqa: SIM118
    totals["gpus"] = int(fleet.gpus.usable[hosts].sum()) * ONE
    return {name: float(total) for name, total in totals.items() if total}


class _Totals:
    def __init__(self) -> None:
        self.good_for = -1, b""
        self.totals: dict[str, float] = {}


def dominant_share(state: State, now: int, owner: str) -> float:
    """The largest fraction that it holds of anything that the online hosts have."""
    kept, live = state.cached(_Totals), state.live(now)
    if kept.good_for != (good_for := (state.layout, live.tobytes())):
        kept.good_for, kept.totals = good_for, _totals(state, live)
    held = state.owners.held.get(owner, {})
    return max([amount / kept.totals[name] for name, amount in held.items() if name in kept.totals], default=0.0)
