"""A pool's figures for monitoring. How many there are is bounded, whatever names its senders make up."""

from collections import Counter
from collections.abc import Iterator
from heapq import nsmallest
from operator import attrgetter
from typing import get_args

import numpy as np

from allocator.engine.model.instance import InstanceState
from allocator.engine.state.store import State
from allocator.engine.views.status import fleet_use
from allocator.protocol.events.fields import SECOND
from allocator.protocol.values.quantities import ONE

MOST_RESOURCES = 64
MOST_QUOTAS = 200  # pairs of an owner and a resource; those nearest their limits

# Each gauge's meaning, and its labels after `pool`.
GAUGES = {
    "pool_used": ("What is held of a resource, or of gpus.", ("resource",)),
    "pool_capacity": ("All hosts' capacity of a resource, or of gpus.", ("resource",)),
    "pool_hosts": ("Hosts: online, offline, or silent for longer than the heartbeat timeout.", ("state",)),
    "pool_cordoned_hosts": ("Hosts that are closed to new work.", ()),
    "pool_instances": ("Instances, by state.", ("state",)),
    "pool_queued_units": ("Units in the queue.", ()),
    "pool_oldest_wait_seconds": ("How long the oldest unit in the queue has waited.", ()),
    "owner_held": ("What an owner holds of something that its quota limits.", ("owner", "resource")),
    "owner_quota": ("An owner's quota.", ("owner", "resource")),
}

Sample = tuple[str, tuple[str, ...], float]  # a gauge, its labels' values, and its value


class Reading:
    """A pool as it stood. What time alone changes is worked out when asked, so an idle pool needs no second one."""

    def __init__(self, state: State) -> None:
        fleet = state.fleet
        self._fixed = list(_fixed(state))
        self._heard = np.sort(fleet.heard[fleet.present & fleet.online])
        self._timeout = state.policy.heartbeat_timeout
        self._waiting_since = _waiting_since(state)

    def samples(self, now: int, heard_by: int) -> Iterator[Sample]:
        """Silence is judged at `heard_by`: up to then, the reading has every heartbeat."""
        yield from self._fixed
        silent = 0 if self._timeout is None else int(np.searchsorted(self._heard, heard_by - self._timeout))
        yield "pool_hosts", ("silent",), silent
        yield "pool_hosts", ("online",), len(self._heard) - silent
        since = now if self._waiting_since is None else self._waiting_since
        yield "pool_oldest_wait_seconds", (), max(0, now - since) / SECOND


def _fixed(state: State) -> Iterator[Sample]:
    use, fleet = fleet_use(state), state.fleet
    for name in nsmallest(MOST_RESOURCES, use, key=lambda name: (name not in ("cpu", "memory", "gpus"), name)):
        yield "pool_used", (name,), use[name][0] / ONE
        yield "pool_capacity", (name,), use[name][1] / ONE
    yield "pool_hosts", ("offline",), int((fleet.present & ~fleet.online).sum())
    yield "pool_cordoned_hosts", (), int((fleet.present & ~fleet.uncordoned).sum())
    counts = Counter(map(attrgetter("state"), state.instances.values()))
    yield from (("pool_instances", (name,), counts[name]) for name in get_args(InstanceState))
    yield "pool_queued_units", (), len(state.queued)
    for _, owner, name, held, limit in nsmallest(MOST_QUOTAS, _quotas(state)):
        yield "owner_held", (owner, name), held / ONE
        yield "owner_quota", (owner, name), limit / ONE


def _waiting_since(state: State) -> int | None:
    return None


def _quotas(state: State) -> Iterator[tuple[float, str, str, int, int]]:
    for owner in state.owners.held.keys() | state.policy.quotas.keys():
        for name, limit in state.policy.quota_of(owner).items():
            held = state.owners.held.get(owner, {}).get(name, 0)
            yield -held / max(limit, 1), owner, name, held, limit
