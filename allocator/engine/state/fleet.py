"""A pool's hosts as columns.

A host keeps its row until it is removed, and the row is then reused. Row numbers therefore depend on history,
and no decision may: ties go by `order`, the host's place among the sorted ids.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable
from fractions import Fraction
from functools import lru_cache
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocator.engine.expressions.metrics import Metrics
from allocator.engine.model.host import Heartbeat, Host
from allocator.engine.state.columns import Column, Mask, Tally, grown, next_size
from allocator.engine.state.gpus import GpuTable
from allocator.engine.state.interior import Interior
from allocator.engine.state.tags import tags_of
from allocator.protocol.values.quantities import MAX_QUANTITY, ONE

_UNLIMITED = 2**40
_REMEMBERED_CHANGES = 256
_CODED_LABELS = 64


class Fleet:
    def __init__(self) -> None:
        self.size = 0
        self.rows: dict[str, int] = {}
        self.hosts: dict[int, Host] = {}
        self.reports: dict[int, dict[str, Any]] = {}
        self.cordoned = 0  # how many hosts are
        self._capped = 0  # and how many have a `max_instances`
        self.present = np.zeros(0, np.bool_)
        self.online = np.zeros(0, np.bool_)
        self.uncordoned = np.zeros(0, np.bool_)
        self.has_slot = np.zeros(0, np.bool_)
        self.order = np.zeros(0, np.int64)
        self.priority = np.zeros(0, np.int64)
        self.heard = np.zeros(0, np.int64)
        self.count = np.zeros(0, np.int64)  # of held instances
        self.max_instances = np.zeros(0, np.int64)
        self.salt = np.zeros(0, np.uint64)
        self.tags = Tally()
        self.totals = Tally()
        self.capacities = Tally()
        self.room = Tally()  # capacity less use
        self.gpus = GpuTable()
        self.interior = Interior()
        self.metrics = Metrics()
        self._ratios: dict[str, float] = {}
        self._sorted_ids: list[str] = []
        self._spare_rows: list[int] = []
        self._label_codes: dict[str, _LabelCodes] = {}
        self._changed: list[int] = []
        self._forgotten = 0
        self._slots: tuple[Any, ...] = ()  # views of three of the arrays, which are quicker for one item

    def free(self, name: str) -> Column:
        return self.room.column(name)

    def room_for(self, name: str) -> Column:
        """What is free of a resource, `instances`, `gpus` or `devices.CLASS`, in thousandths."""
        if name == "instances":
            return (self.max_instances - self.count) * ONE
        if name == "gpus":
            return self.gpus.free_by_row
        if name.startswith("devices.") and name not in self.room:
            return self.interior.free.column(name.removeprefix("devices.")) * ONE
        return self.room.column(name)

    def may_run_out_of(self, name: str) -> bool:
        return name != "instances" or self._capped > 0

    def capacity_for(self, name: str) -> Column:
        """As `room_for`, with nothing held."""
        if name == "instances":
            return self.max_instances * ONE
        if name == "gpus":
            usable: Column = self.gpus.usable.sum(axis=1)
            return usable * ONE
        if name.startswith("devices.") and name not in self.room:
            class_, counts = name.removeprefix("devices."), np.zeros(self.size, np.int64)
            for row in self.tags.rows(("devices", class_)):
                counts[row] = sum([each.available and each.class_ == class_ for each in self.hosts[row].devices])
            return counts * ONE
        return self.capacities.column(name)

    def capacity(self, name: str) -> Column:
        return self.capacities.column(name)

    def total(self, name: str) -> Column:
        return self.totals.column(name)

    def used(self, name: str) -> Column:
        return self.capacity(name) - self.free(name)

    def only(self, host: str | None) -> Mask:
        mask = np.zeros(self.size, np.bool_)
        if host is not None and host in self.rows:
            mask[self.rows[host]] = True
        return mask

    def label_codes(self, key: str) -> tuple[NDArray[np.int32], list[str]]:
        """Each host's value of a label as an index into a list of values, or -1. The list may hold stale ones."""
        coded = self._label_codes.get(key)
        if coded is None or len(coded.values) > 2 * self.size:
            if len(self._label_codes) >= _CODED_LABELS:
                del self._label_codes[next(iter(self._label_codes))]
            coded = self._label_codes[key] = _LabelCodes(self.size)
            for row in self.tags.rows(("label", key)):
                coded.set(row, self.hosts[row].labels[key])
        return coded.codes, coded.values

    def distinct_values(self, key: str) -> int:
        """How many values of a label there are now."""
        return int(np.count_nonzero(np.bincount(self.label_codes(key)[0] + 1)[1:]))

    @property
    def version(self) -> int:
        return self._forgotten + len(self._changed)

    def changed_since(self, version: int) -> list[int] | None:
        """The rows whose description or use has changed, with repeats; None if that is too long ago."""
        return self._changed[version - self._forgotten :] if version >= self._forgotten else None

    def put(self, host: Host) -> Host | None:
        row = self.rows.get(host.id)
        if row is None:
            self._make_room(1)
            row = self._add(host.id)
        before = self.hosts.get(row)
        if before:
            self._index(row, before, -1)
        self._index(row, host, 1)
        self._describe(row, host)
        for key, coded in self._label_codes.items():
            coded.set(row, host.labels.get(key))
        self.use(row, {}, 0, 0)
        return before

    def add_each(self, hosts: list[Host]) -> None:
        """As `put` for new hosts, but what they have in common is indexed once."""
        self._make_room(len(hosts))
        tagged: defaultdict[Hashable, list[int]] = defaultdict(list)
        sized: defaultdict[tuple[str, int, float | None], list[int]] = defaultdict(list)
        for host in hosts:
            self._describe(row := self._add(host.id), host)
            self._count(host, 1)
            for tag in tags_of(host):
                tagged[tag].append(row)
            for name, total in host.resources.items():
                sized[name, total, host.overcommit.get(name)].append(row)
        for tag, rows in tagged.items():
            self.tags.add_to_each(tag, rows, 1)
        for (name, total, ratio), rows in sized.items():
            self.totals.add_to_each(name, rows, total)
            for tally in (self.capacities, self.room):
                tally.add_to_each(name, rows, self._capacity(name, total, ratio))
        np.less(self.count, self.max_instances, self.has_slot)
        self._label_codes.clear()
        self._forget_changes()

    def _make_room(self, hosts: int) -> None:
        size = self.size
        while size - len(self.rows) < hosts:
            size = next_size(size)
        if size > self.size:
            self._grow(size)

    def remove(self, id: str) -> Host:
        """Drop a host that holds nothing."""
        before = self.hosts[self.rows[id]]
        self.hear(Heartbeat(id, 0, {}))
        self.put(blank := Host(id, status="offline"))
        self.gpus.describe(self.rows[id], blank)
        self.interior.describe(self.rows[id], blank)
        row = self.rows.pop(id)
        self._index(row, self.hosts.pop(row), -1)
        self.present[row] = False
        del self._sorted_ids[self.order[row]]
        self.order -= self.order > self.order[row]
        self._spare_rows.append(row)
        return before

    def hear(self, heard: Heartbeat) -> Heartbeat:
        row = self.rows[heard.id]
        before = Heartbeat(heard.id, self.heard.item(row), None if heard.metrics is None else self.reports.get(row, {}))
        self.heard[row] = heard.time
        if heard.metrics is not None:
            self.reports[row] = heard.metrics
            self.metrics.set(row, heard.metrics)
        return before

    def use(self, row: int, resources: dict[str, int], instances: int, sign: int) -> None:
        for name, amount in resources.items():
            self.room.add(name, row, -sign * amount)
        counts, limits, has_slot = self._slots
        count = counts[row] = counts[row] + sign * instances
        has_slot[row] = count < limits[row]
        changed = self._changed
        changed.append(row)
        if len(changed) > 2 * _REMEMBERED_CHANGES:
            del changed[:_REMEMBERED_CHANGES]
            self._forgotten += _REMEMBERED_CHANGES

    def use_each(self, rows: list[int], resources: dict[str, int]) -> None:
        """Count one more instance on each row, which may repeat."""
        for name, amount in resources.items():
            self.room.add_to_each(name, rows, -amount)
        used = np.array(rows)
        np.add.at(self.count, used, 1)
        self.has_slot[used] = self.count[used] < self.max_instances[used]
        self._forget_changes()

    def overcommit(self, ratios: dict[str, float]) -> None:
        """Set the ratios for hosts that give none of their own."""
        if ratios != self._ratios:
            for row, host in self.hosts.items():
                self._index_capacity(row, host, -1)
            self._ratios = ratios
            for row, host in self.hosts.items():
                self._index_capacity(row, host, 1)
            self._forget_changes()

    def _describe(self, row: int, host: Host) -> None:
        self.hosts[row] = host
        self.online[row], self.uncordoned[row] = host.status == "online", not host.cordoned
        self.priority[row] = host.priority
        self.max_instances[row] = _UNLIMITED if host.max_instances is None else host.max_instances

    def _count(self, host: Host, sign: int) -> None:
        self.cordoned += sign * host.cordoned
        self._capped += sign * (host.max_instances is not None)

    def _index(self, row: int, host: Host, sign: int) -> None:
        self._count(host, sign)
        for tag in tags_of(host):
            self.tags.add(tag, row, sign)
        self._index_capacity(row, host, sign)

    def _index_capacity(self, row: int, host: Host, sign: int) -> None:
        for name, total in host.resources.items():
            capacity = self._capacity(name, total, host.overcommit.get(name))
            self.totals.add(name, row, sign * total)
            self.capacities.add(name, row, sign * capacity)
            self.room.add(name, row, sign * capacity)

    def _capacity(self, name: str, total: int, own_ratio: float | None) -> int:
        times, over = _as_written(own_ratio or self._ratios.get(name, 1))
        return min(total * times // over, MAX_QUANTITY)

    def _add(self, id: str) -> int:
        row = self.rows[id] = self._spare_rows.pop()
        place = bisect_left(self._sorted_ids, id)
        if place < len(self._sorted_ids):
            self.order += self.order >= place
        self._sorted_ids.insert(place, id)
        self.present[row], self.order[row], self.salt[row] = True, place, salt_of(id)
        return row

    def _grow(self, size: int) -> None:
        self._spare_rows += reversed(range(self.size, size))
        self.size = size
        for name, array in list(vars(self).items()):
            if isinstance(array, np.ndarray):
                setattr(self, name, grown(array, size))
        self._slots = self.count.data, self.max_instances.data, self.has_slot.data
        for part in (self.tags, self.totals, self.capacities, self.room, self.metrics):
            part.grow(size)
        self._label_codes.clear()
        self._forget_changes()

    def _forget_changes(self) -> None:
        self._forgotten = self.version + 1
        self._changed.clear()


class _LabelCodes:
    def __init__(self, size: int) -> None:
        self.codes = np.full(size, -1, np.int32)
        self.values: list[str] = []
        self._index: dict[str, int] = {}

    def set(self, row: int, value: str | None) -> None:
        if value is not None and value not in self._index:
            self._index[value] = len(self.values)
            self.values.append(value)
        self.codes[row] = -1 if value is None else self._index[value]


def salt_of(id: str) -> int:
    return int.from_bytes(sha256(id.encode()).digest()[:8])


@lru_cache(maxsize=256)
def _as_written(ratio: float) -> tuple[int, int]:
    """1.15 is 23/20, and not the double just below it."""
    return Fraction(str(ratio)).as_integer_ratio()
