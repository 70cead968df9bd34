"""The fleet's GPUs: a row for each host, and a position in it for each device, in the host's order."""

import copy
from collections import Counter
from sys import intern

import numpy as np

from allocator.engine.model.host import Gpu, Host
from allocator.engine.model.instance import Instance
from allocator.engine.model.placement import Placement
from allocator.engine.state.columns import Column, Mask, Rows, grown
from allocator.protocol.specs.instance import GpuAsk
from allocator.protocol.values.quantities import ONE

NO_GROUP = -1


class GpuTable:
    def __init__(self) -> None:
        # Column-major, since summing over a host's few devices is several times faster that way.
        self.free = np.zeros((0, 0), np.int64, order="F")  # 0 where there is no usable device
        self.usable = np.zeros((0, 0), np.bool_, order="F")
        self.model = np.zeros((0, 0), np.int32, order="F")
        self.codes: dict[str, int] = {}
        self.group = np.zeros((0, 0), np.int16, order="F")  # numbered within each host
        self.memory = np.zeros((0, 0), np.int32, order="F")  # as a code
        self.memory_codes = {0: 0}
        self.quota_names: dict[int, dict[str, str]] = {}  # by row: each device's `gpus.MODEL`, if it has a model
        # Sums of `free`, kept current because every GPU request reads them.
        self.free_by_row = np.zeros(0, np.int64)
        self.idle_by_row = np.zeros(0, np.int64)  # wholly free devices
        self.free_by_model: Counter[int] = Counter()  # by code
        self._held = 0  # the sum of `_taken`
        self._listed: dict[int, tuple[Gpu, ...]] = {}
        self._positions: dict[int, dict[str, int]] = {}  # of a row's usable devices
        self._taken: dict[tuple[int, str], int] = {}  # a device that is no longer listed may still be held

    def grow(self, size: int) -> None:
        self.free = np.asfortranarray(grown(self.free, size))
        self.usable = np.asfortranarray(grown(self.usable, size))
        self.model = np.asfortranarray(grown(self.model, size, -1))
        self.group = np.asfortranarray(grown(self.group, size, NO_GROUP))
        self.memory = np.asfortranarray(grown(self.memory, size))
        self.free_by_row, self.idle_by_row = grown(self.free_by_row, size), grown(self.idle_by_row, size)

    def describe(self, row: int, host: Host) -> None:
        if (gpus := host.gpus) == self._listed.get(row):
            return
        is_new, self._listed[row] = row not in self._listed, gpus
        if is_new and not gpus:  # the arrays say so already
            self.quota_names[row], self._positions[row] = {}, {}
            return
        if len(gpus) > self.free.shape[1]:
            self.free = np.asfortranarray(grown(self.free.T, len(gpus)).T)
            self.usable = np.asfortranarray(grown(self.usable.T, len(gpus)).T)
            self.model = np.asfortranarray(grown(self.model.T, len(gpus), -1).T)
            self.group = np.asfortranarray(grown(self.group.T, len(gpus), NO_GROUP).T)
            self.memory = np.asfortranarray(grown(self.memory.T, len(gpus)).T)
        for position in self._positions.get(row, {}).values():
            self._set_free(row, position, 0)
        self.usable[row], self.model[row], self.group[row], self.memory[row] = False, -1, NO_GROUP, 0
        self.quota_names[row] = {gpu.id: intern(f"gpus.{gpu.model}") for gpu in gpus if gpu.model}
        if any(gpu.group or gpu.memory for gpu in gpus):
            self.group[row, : len(gpus)] = group_numbers(gpus)
            self.memory[row, : len(gpus)] = [
                self.memory_codes.setdefault(gpu.memory, len(self.memory_codes)) for gpu in gpus
            ]
        self._positions[row] = {gpu.id: position for position, gpu in enumerate(gpus) if gpu.available}
        for position, gpu in enumerate(gpus):
            self.model[row, position] = self.codes.setdefault(gpu.model, len(self.codes))
            if gpu.available:
                self.usable[row, position] = True
                self._set_free(row, position, ONE - self._taken.get((row, gpu.id), 0))

    def count(self, row: int, instance: Instance, placement: Placement, sign: int) -> None:
        for share in placement.gpus:
            self._held += sign * share.share
            taken = self._taken.pop((row, share.id), 0) + sign * share.share
            if taken:
                self._taken[row, share.id] = taken
            if (position := self._positions[row].get(share.id)) is not None:
                self._set_free(row, position, ONE - taken)

    def copy(self) -> "GpuTable":
        """One that shares may be taken from, and freed."""
        other = copy.copy(self)
        for name in ("free", "free_by_row", "idle_by_row", "free_by_model", "_taken"):
            setattr(other, name, copy.copy(getattr(self, name)))
        return other

    def has_strays(self) -> bool:
        return int(np.count_nonzero(self.usable)) * ONE - int(self.free_by_row.sum()) != self._held

    def rows_with_strays(self) -> list[int]:
        """Where something is held of a device that is unavailable, or no longer listed."""
        return [row for row, id in self._taken if id not in self._positions[row]]

    def positions(self, row: int) -> dict[str, int]:
        """Of a row's usable devices."""
        return self._positions[row]

    def shares_for(self, ask: GpuAsk) -> Column:
        """What an ask for memory would take of each device: more than all of one that is too small."""
        return np.array([ask.share_of(memory) or ONE + 1 for memory in self.memory_codes])[self.memory]

    def largest_memory(self) -> int:
        return max([memory for memory, code in self.memory_codes.items() if (self.memory == code).any()], default=0)

    def taken(self) -> int:
        return self._held

    def of_models(self, models: tuple[str, ...]) -> Mask:
        matches = np.zeros(self.model.shape, np.bool_, order="F")
        for model in models:
            if model in self.codes:
                matches |= self.model == self.codes[model]
        return matches

    def spare(self, rows: Rows, models: tuple[str, ...] = ()) -> Column:
        """The free shares on those rows, summed over devices of the models, or of any."""
        spare: Column = (self.free * self.of_models(models)).sum(axis=1) if models else self.free_by_row
        return spare[rows]

    def _set_free(self, row: int, position: int, free: int) -> None:
        before = self.free.item(row, position)
        self.free[row, position] = free
        self.free_by_row[row] += free - before
        self.idle_by_row[row] += (free == ONE) - (before == ONE)
        self.free_by_model[self.model.item(row, position)] += free - before


def group_numbers(gpus: tuple[Gpu, ...]) -> list[int]:
    numbers: dict[str, int] = {}
    return [NO_GROUP if gpu.group is None else numbers.setdefault(gpu.group, len(numbers)) for gpu in gpus]
