"""The `fragmentation` rank key: the placement that least raises the GPU that a host is expected to waste.

A host's waste, in thousandths of a GPU, is the slivers that its devices will be left with, plus the GPU that its
other resources cannot feed, less a credit for room that multi-GPU requests can use. Taking a model that others
depend on has a price besides. docs/packing.md explains each term.

A score depends on the settled tally and on the fleet as it stands, and on nothing else. Every sum is over whole
numbers, and the only inexact steps are single IEEE operations, so any machine gets the same scores in any row order.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from allocator.engine.tally import WHOLE, Tally
from allocator.protocol.limits import MAX_GPUS
from allocator.protocol.records import Demand, GpuAsk

if TYPE_CHECKING:
    from allocator.engine.fleet import Fleet

Ints = NDArray[np.int64]
Rows = NDArray[np.intp]

STARVED_WEIGHT = 3
ROOM_PERCENT = 70
SCARCITY_WEIGHT = 4
PATIENCE = 20  # a gap that only one request in this many can use is as likely to stay empty as to be filled
QUANTILES = 8
SETTLE_EVERY = 128  # requests, at most

_BARRED = 1 << 60
_FREE_BITS = WHOLE.bit_length()


class _State(msgspec.Struct):
    latest: Tally = msgspec.field(default_factory=Tally)
    settled: Tally = msgspec.field(default_factory=Tally)


class Mix:
    """The GPU requests that a pool has seen, and the scores that follow from them.

    Scores use a copy of the tally that is settled now and then, because their tables are too dear to build for
    each request.
    """

    def __init__(self) -> None:
        self._state = _State()
        self._outlook: _Outlook | None = None

    def learn(self, demand: Demand) -> None:
        if not demand.gpus:
            return
        latest, known = self._state.latest, self._state.settled.requests
        latest.add(demand)
        if latest.requests - known >= min(known // 4 + 1, SETTLE_EVERY):
            self._state = _State(latest.trimmed(), latest.trimmed())
            self._outlook = None

    def dump(self) -> bytes:
        return msgspec.json.encode(self._state)

    def load(self, data: bytes) -> None:
        self._state = msgspec.json.decode(data, type=_State)
        self._outlook = None

    def stranded(self, fleet: Fleet, demand: Demand, rows: Rows) -> Ints:
        """A score for each row, lowest first. The demand must fit on every one."""
        outlook = self._look()
        free = fleet.devices.free.take(rows, axis=0)
        gpu, idle = np.einsum("ij->i", free), np.einsum("ij->i", free // WHOLE)
        resources = {name: fleet.free(name)[rows] for name in outlook.feeds}
        before = outlook.waste(gpu, idle, resources)

        taking = _Taking(outlook, fleet, rows, free)
        for ask in sorted(demand.gpus, key=_choosiest_first):
            taking.take(ask)
        asked = dict(demand.resources)
        after = outlook.waste(
            gpu - sum(ask.count * ask.share for ask in demand.gpus),
            np.maximum(idle - taking.opened, 0),
            {name: amount - float(asked.get(name, 0)) for name, amount in resources.items()},
        )
        # A thousandth for each free GPU settles ties for the fuller host, and so keeps empty ones whole.
        scores: Ints = taking.cost + after - before + (gpu + WHOLE - 1) // WHOLE
        return scores

    def device_order(self, fleet: Fleet, demand: Demand, row: int) -> list[int] | None:
        """The row's usable devices: those that its score was worked out for, then the rest, fullest first."""
        if not demand.gpus:
            return None
        rows = np.array([row])
        taking = _Taking(self._look(), fleet, rows, fleet.devices.free[rows])
        picks = {index: taking.take(ask) for index, ask in sorted(enumerate(demand.gpus), key=_choosiest_ask)}
        best = [int(device[0]) for index in sorted(picks) for device in picks[index]]
        rest = np.argsort(fleet.devices.free[row], kind="stable").tolist()
        usable = fleet.devices.usable[row].tolist()
        return [device for device in dict.fromkeys(best + rest) if usable[device]]

    def _look(self) -> _Outlook:
        if self._outlook is None:
            self._outlook = _Outlook(self._state.settled)
        return self._outlook


def _choosiest_first(ask: GpuAsk) -> tuple[bool, int]:
    return not ask.models, -ask.share


def _choosiest_ask(item: tuple[int, GpuAsk]) -> tuple[bool, int]:
    return _choosiest_first(item[1])


class _Outlook:
    """Tables of what requests like those in a tally will leave unused."""

    def __init__(self, tally: Tally) -> None:
        self.total = tally.total
        self.model_sets = tally.model_sets()
        self.slivers = _slivers(tally.shares or {WHOLE: WHOLE})

        # By resource: the GPU that one unit of it feeds, for each slice of the demand that needs it at all.
        self.feeds: dict[str, NDArray[np.float64]] = {}
        for name in tally.needs:
            if needs := [need for need in tally.need_quantiles(name, QUANTILES) if need]:
                self.feeds[name] = np.array([[WHOLE / need] for need in needs])

        # By a host's idle devices: the credit for the multi-GPU requests that they could serve.
        idle = np.arange(MAX_GPUS + 1)
        self.room = np.zeros_like(idle)
        for group, weight in tally.groups.items():
            self.room += idle // group * (group * WHOLE * ROOM_PERCENT * weight // (100 * tally.total))

    def waste(self, gpu: Ints, idle: Ints, resources: Mapping[str, NDArray[Any]]) -> Ints:
        """For hosts with this much free: the GPU that will starve, less the credit for room."""
        starved = np.zeros(len(gpu))
        ceiling = gpu.astype(np.float64)
        for name, feeds in self.feeds.items():
            fed = feeds * np.maximum(resources[name], 0.0)
            np.floor(np.minimum(fed, ceiling, out=fed), out=fed)
            starved += len(feeds) * ceiling - fed.sum(axis=0)
            if len(feeds) >= QUANTILES // 2:  # idle devices are room only if the median request can be fed
                idle = np.minimum(idle, fed[-QUANTILES // 2].astype(np.int64) // WHOLE)
        waste: Ints = starved.astype(np.int64) * STARVED_WEIGHT // QUANTILES - self.room[idle]
        return waste

    def prices(self, fleet: Fleet) -> Ints | None:
        """By model code, with a last entry for no model: what taking one whole device costs those who depend on it.

        Each set of models is priced at its part of the demand over its part of the free GPU.
        """
        if not self.model_sets:
            return None
        devices = fleet.devices
        free = devices.free[fleet.present]
        codes = devices.model[fleet.present] + 1
        supply = np.bincount(codes.ravel(), free.ravel(), len(devices.codes) + 1).astype(np.int64).tolist()
        all_free = sum(supply)
        prices = [0] * len(supply)
        for models, weight in self.model_sets:
            known = [devices.codes[model] for model in models if model in devices.codes]
            set_free = WHOLE + sum(supply[code + 1] for code in known)
            for code in known:
                prices[code] += SCARCITY_WEIGHT * WHOLE * weight * all_free // (self.total * set_free)
        return np.array(prices)


def _slivers(weights: dict[int, int]) -> Ints:
    """By a device's free share: what is left in the end, if requests that fit keep coming until patience runs out."""
    shares, weight = np.array(list(weights.items())).T
    giving_up = max(int(weight.sum()) // PATIENCE, 1)
    slivers = np.zeros(WHOLE + 1, np.int64)
    step = int(shares.min())  # an entry depends only on those at least this far below it
    for start in range(0, WHOLE + 1, step):
        free = np.arange(start, min(start + step, WHOLE + 1))
        left = free[:, None] - shares
        fitting = np.where(left >= 0, weight, 0)
        # An idle device is no sliver, however long it waits.
        expected = (fitting * slivers[np.maximum(left, 0)]).sum(axis=1) + giving_up * (free % WHOLE)
        slivers[free] = expected // (fitting.sum(axis=1) + giving_up)
    return slivers


class _Taking:
    """Serves a unit's asks on many hosts at once, each from the cheapest device. It uses up `free`.

    It never goes back on a choice. Where that leaves an ask with no device, the host's score is only an estimate:
    the engine's own search still finds an assignment.
    """

    def __init__(self, outlook: _Outlook, fleet: Fleet, rows: Rows, free: Ints) -> None:
        self._slivers = outlook.slivers
        self._devices = fleet.devices
        self._rows = rows
        self._free = free
        self._prices = outlook.prices(fleet)
        self.cost = np.zeros(len(rows), np.int64)  # slivers added, and the price of the models
        self.opened = np.zeros(len(rows), np.int64)  # devices that were idle

    def take(self, ask: GpuAsk) -> list[Rows]:
        """For each of the ask's count, the device that it takes on each host."""
        keys = self._keys(ask)
        flat_keys, flat_free = keys.reshape(-1), self._free.reshape(-1)
        first = np.arange(len(keys)) * keys.shape[1]
        picks = []
        for _ in range(ask.count):
            picks.append(keys.argmin(axis=1))
            at = first + picks[-1]
            served = flat_keys[at] < _BARRED // 2
            self.cost += (flat_keys[at] >> _FREE_BITS) * served
            self.opened += flat_free[at] // WHOLE * served
            flat_free[at] -= ask.share * served
            flat_keys[at] = _BARRED
        return picks

    def _keys(self, ask: GpuAsk) -> Ints:
        """Each device's cost, above low bits that put the fuller of two equals first."""
        added = self._slivers[: WHOLE + 1 - ask.share] - self._slivers[ask.share :]
        by_free = np.full(WHOLE + 1, _BARRED)
        by_free[ask.share :] = (added << _FREE_BITS) + np.arange(ask.share, WHOLE + 1)
        keys: Ints = by_free[self._free]
        if ask.models or self._prices is not None:
            codes = self._devices.codes
            by_model = np.zeros(len(codes) + 1, np.int64)
            if self._prices is not None:
                by_model += self._prices * ask.share // WHOLE << _FREE_BITS
            if ask.models:
                allowed = np.zeros(len(by_model), np.bool_)
                allowed[[codes[model] for model in ask.models if model in codes]] = True
                by_model[~allowed] = _BARRED
            keys += by_model.take(self._devices.model.take(self._rows, axis=0))
        return keys
