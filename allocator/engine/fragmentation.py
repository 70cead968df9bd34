"""The `fragmentation` rank key: the placement that least raises the GPU that a host is expected to waste.

A host's waste, in thousandths of a GPU, is the slivers that its devices will be left with, plus the GPU that its
other resources cannot feed, less a credit for room that multi-GPU requests can use. Taking a model that others
depend on has a price besides. docs/packing.md explains each term.

A score depends on the settled census and on the fleet as it stands, and on nothing else. Every sum is over whole
numbers, and the only inexact steps are single IEEE operations, so any machine gets the same scores in any row order.
"""

import msgspec
import numpy as np
from numpy.typing import NDArray

from allocator.engine.census import Census
from allocator.engine.columns import Column, Rows
from allocator.engine.devices import Devices
from allocator.engine.fleet import Fleet
from allocator.protocol.limits import MAX_GPUS
from allocator.protocol.quantities import ONE
from allocator.protocol.records import Demand, GpuAsk

Floats = NDArray[np.float64]

STARVED_WEIGHT = 3
ROOM_PERCENT = 70
SCARCITY_WEIGHT = 4
PATIENCE = 20  # a gap that only one request in this many can use is as likely to stay empty as to be filled
QUANTILES = 8
SETTLE_EVERY = 128  # requests, at most

# Devices compete by one integer: cost, then free share, then position.
_POSITION_BITS = (MAX_GPUS - 1).bit_length()
_COST_SHIFT = _POSITION_BITS + ONE.bit_length()
_BARRED = 1 << 60


class _State(msgspec.Struct):
    latest: Census = msgspec.field(default_factory=Census)
    settled: Census = msgspec.field(default_factory=Census)


class Mix:
    """The GPU requests that a pool has seen, and the scores that follow from them.

    Scores use a copy of the census that is settled now and then, because their tables are too dear to build for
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

    def stranded(self, fleet: Fleet, demand: Demand, rows: Rows) -> Column:
        """A score for each row, lowest first. The demand must fit on every one."""
        outlook, devices = self._look(), fleet.devices
        free = devices.free.T.take(rows, axis=1)
        gpu, idle = free.sum(axis=0), (free == ONE).sum(axis=0)
        resources = {name: fleet.free(name)[rows].astype(np.float64) for name in outlook.feeds}
        before = outlook.waste(gpu, idle, resources)

        taken = _Taken(outlook, devices, rows, demand.gpus, outlook.prices(devices) if demand.gpus else None)
        asked = dict(demand.resources)
        after = outlook.waste(
            gpu - sum(ask.count * ask.share for ask in demand.gpus),
            idle - taken.opened,
            {name: amount - asked.get(name, 0) for name, amount in resources.items()},
        )
        # A thousandth for each free GPU settles ties for the fuller host, and so keeps empty ones whole.
        scores: Column = taken.cost + after - before + (gpu + ONE - 1) // ONE
        return scores

    def device_order(self, fleet: Fleet, demand: Demand, row: int) -> list[int] | None:
        """The row's usable devices: those that its score was worked out for, then the rest, fullest first."""
        devices = fleet.devices
        usable = np.flatnonzero(devices.usable[row]).tolist()
        one_model = len(set(devices.model[row].take(usable).tolist())) < 2
        if not demand.gpus or (one_model and all(ask.share == ONE for ask in demand.gpus)):
            return None
        outlook = self._look()
        taken = _Taken(outlook, devices, np.array([row]), demand.gpus, None if one_model else outlook.prices(devices))
        best = [picks.item() for index in sorted(taken.picks) for picks in taken.picks[index]]
        rest = sorted(usable, key=devices.free[row].item)
        return [device for device in dict.fromkeys(best + rest) if device in usable]

    def _look(self) -> "_Outlook":
        if self._outlook is None:
            self._outlook = _Outlook(self._state.settled)
        return self._outlook


class _Outlook:
    """Tables of what requests like those in a census will leave unused."""

    def __init__(self, census: Census) -> None:
        self.total = census.total
        self.model_sets = census.model_sets()
        self.slivers = _slivers(census.shares or {ONE: ONE})

        # By resource: the GPU that one unit of it feeds, for each slice of the demand that needs it at all.
        self.feeds: dict[str, Floats] = {}
        for name in census.needs:
            if needs := [need for need in census.need_quantiles(name, QUANTILES) if need]:
                self.feeds[name] = np.array([[ONE / need] for need in needs])

        # By a host's idle devices: the credit for the multi-GPU requests that they could serve.
        idle = np.arange(MAX_GPUS + 1)
        self.room = np.zeros_like(idle)
        for group, weight in census.groups.items():
            self.room += idle // group * (group * ONE * ROOM_PERCENT * weight // (100 * census.total))

    def waste(self, gpu: Column, idle: Column, resources: dict[str, Floats]) -> Column:
        """For hosts with this much free: the GPU that will starve, less the credit for room."""
        starved = np.zeros(len(gpu))
        ceiling = gpu.astype(np.float64)
        for name, feeds in self.feeds.items():
            fed = feeds * np.maximum(resources[name], 0.0)
            np.floor(np.minimum(fed, ceiling, out=fed), out=fed)
            starved += len(feeds) * ceiling - fed.sum(axis=0)
            if len(feeds) >= QUANTILES // 2:  # idle devices are room only if the median request can be fed
                idle = np.minimum(idle, fed[-QUANTILES // 2].astype(np.int64) // ONE)
        waste: Column = starved.astype(np.int64) * STARVED_WEIGHT // QUANTILES - self.room.take(idle, mode="clip")
        return waste

    def prices(self, devices: Devices) -> Column | None:
        """By model code, with a last entry for no device: what taking one whole device costs those who depend on it.

        Each set of models is priced at its part of the demand over its part of the free GPU.
        """
        if not self.model_sets:
            return None
        by_code = np.bincount(devices.model.T.ravel() + np.intp(1), devices.free.T.ravel(), len(devices.codes) + 1)
        supply = by_code[1:].astype(np.int64).tolist()
        all_free = sum(supply)
        prices = [0] * (len(supply) + 1)
        for models, weight in self.model_sets:
            known = [devices.codes[model] for model in models if model in devices.codes]
            set_free = ONE + sum(supply[code] for code in known)
            for code in known:
                prices[code] += SCARCITY_WEIGHT * ONE * weight * all_free // (self.total * set_free)
        return np.array(prices)


def _slivers(weights: dict[int, int]) -> Column:
    """By a device's free share: what is left in the end, if requests that fit keep coming until patience runs out."""
    shares, weight = np.array(list(weights.items())).T
    giving_up = max(int(weight.sum()) // PATIENCE, 1)
    slivers = np.zeros(ONE + 1, np.int64)
    step = int(shares.min())  # an entry depends only on those at least this far below it
    for start in range(0, ONE + 1, step):
        free = np.arange(start, min(start + step, ONE + 1))
        left = free[:, None] - shares
        fitting = np.where(left >= 0, weight, 0)
        # An idle device is no sliver, however long it waits.
        expected = (fitting * slivers[np.maximum(left, 0)]).sum(axis=1) + giving_up * (free % ONE)
        slivers[free] = expected // (fitting.sum(axis=1) + giving_up)
    return slivers


class _Taken:
    """A unit's asks served on many hosts at once: the choosiest first, each from the cheapest device.

    No choice is gone back on. Where that leaves an ask with no device, the host's score is only an estimate, and
    the engine's own search still finds an assignment.
    """

    def __init__(
        self, outlook: _Outlook, devices: Devices, rows: Rows, asks: tuple[GpuAsk, ...], prices: Column | None
    ) -> None:
        self.cost = np.zeros(len(rows), np.int64)  # slivers added, and the price of the models
        self.opened = np.zeros(len(rows), np.int64)  # devices that were idle
        self.picks: dict[int, list[Column]] = {}  # by ask: for each of its count, the device on each host, or -1

        free = devices.free.T.take(rows, axis=1)
        flat_free, hosts = free.reshape(-1), np.arange(len(rows))
        for index, ask in sorted(enumerate(asks), key=lambda item: (not item[1].models, -item[1].share)):
            keys = _keys_by_free(outlook.slivers, ask.share).take(free)
            keys += np.arange(len(free))[:, None]
            if ask.models or prices is not None:
                keys += _keys_by_model(devices.codes, ask, prices).take(devices.model.T.take(rows, axis=1))
            for _ in range(ask.count):
                best = keys.min(axis=0, initial=_BARRED)
                device = best & ((1 << _POSITION_BITS) - 1)
                served, at = best < _BARRED // 2, device * len(rows) + hosts
                self.cost += (best >> _COST_SHIFT) * served
                self.opened += (flat_free[at] == ONE) & served
                self.picks.setdefault(index, []).append(np.where(served, device, -1))
                flat_free[at] -= ask.share * served
                keys.reshape(-1)[at] = _BARRED


def _keys_by_free(slivers: Column, share: int) -> Column:
    keys = np.full(ONE + 1, _BARRED)
    added = slivers[: ONE + 1 - share] - slivers[share:]
    keys[share:] = (added << _COST_SHIFT) + (np.arange(share, ONE + 1) << _POSITION_BITS)
    return keys


def _keys_by_model(codes: dict[str, int], ask: GpuAsk, prices: Column | None) -> Column:
    keys = np.zeros(len(codes) + 1, np.int64) if prices is None else prices * ask.share // ONE << _COST_SHIFT
    if ask.models:
        barred = np.ones(len(keys), np.bool_)
        barred[[codes[model] for model in ask.models if model in codes]] = False
        keys[barred] = _BARRED
    return keys
