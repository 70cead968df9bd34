"""Which ports are bound on which hosts, and by whom."""

from collections.abc import Mapping

import numpy as np

from allocator.engine.model.host import Host
from allocator.engine.model.instance import Instance
from allocator.engine.model.placement import Placement
from allocator.engine.state.columns import Column, Tally, grown
from allocator.engine.state.tags import ips_of
from allocator.protocol.values.ports import ANY_ADDRESS, WILDCARDS, addresses_clash, canonical

Number = tuple[str, int]  # protocol, public port
Ranges = tuple[tuple[int, int], ...]
Holders = Mapping[Number, tuple[tuple[str, str], ...]]  # on one host: each ip, and its instance


class PortTable:
    """A host's *slots* are the addresses that a port with none may take: its `ips`, or the wildcard alone."""

    def __init__(self) -> None:
        self.bound = Tally()  # by number, and by (number, ip)
        self.total: Column = np.zeros(0, np.int64)  # of bindings
        self._blocked = Tally()  # by number, on hosts that list addresses: on how many it is taken
        self.blocked_last = Tally()  # by number, on hosts with several slots: whether it is taken on the last
        self.layout = Tally()  # "slots"; a lone "wildcard"; "odd" for one among several; how many ports are "dynamic"
        self.reserved = Tally()  # by each distinct list of reserved ranges
        self._ranges: dict[int, tuple[Ranges, range]] = {}  # a host's reserved ports, and its dynamic ones
        self._ips: dict[int, tuple[str, ...]] = {}
        self._live: dict[int, dict[Number, tuple[tuple[str, str], ...]]] = {}  # by row
        self._stopped: dict[int, dict[Number, tuple[tuple[str, str], ...]]] = {}
        self._floors: dict[int, dict[tuple[str, str], int]] = {}  # no dynamic port below these is free

    def grow(self, size: int) -> None:
        self.total = grown(self.total, size)
        for tally in (self.bound, self._blocked, self.blocked_last, self.layout, self.reserved):
            tally.grow(size)

    def describe(self, row: int, host: Host) -> None:
        ranges = host.reserved_ports, range(host.dynamic_ports[0], host.dynamic_ports[1] + 1)
        if (before := self._ranges.get(row)) != ranges:
            self._ranges[row] = ranges
            self._floors.pop(row, None)
            if before and before[0]:
                self.reserved.add(before[0], row, -1)
            if host.reserved_ports:
                self.reserved.add(host.reserved_ports, row, 1)
            self.layout.set("dynamic", row, len(ranges[1]) - (overlap(*ranges) if host.reserved_ports else 0))
        if self._ips.get(row) == (ips := ips_of(host)):
            return
        self._ips[row] = ips
        self.layout.set("slots", row, len(ips) or 1)
        self.layout.set("odd", row, len(ips) > 1 and any(ip in WILDCARDS for ip in ips))
        self.layout.set("wildcard", row, not ips)
        for number in self._live.get(row, ()):
            self._count_blocked(row, number)

    def ips(self, row: int) -> tuple[str, ...]:
        return self._ips[row]

    def slots(self, row: int) -> tuple[str, ...]:
        return self._ips[row] or (ANY_ADDRESS,)

    def dynamic_range(self, row: int) -> range:
        return self._ranges[row][1]

    def is_reserved(self, row: int, public: int) -> bool:
        reserved = self._ranges[row][0]
        return bool(reserved) and any(first <= public <= last for first, last in reserved)

    def count(self, row: int, instance: Instance, placement: Placement, sign: int) -> None:
        is_live = bool(instance.bound(placement))
        table = (self._live if is_live else self._stopped).setdefault(row, {})
        for port in placement.ports:
            number, ip = (port.protocol, port.public), port.ip if port.ip == ANY_ADDRESS else canonical(port.ip)
            holders = table.pop(number, ())
            if sign > 0:
                table[number] = (*holders, (ip, instance.id))
            else:
                self._floors.pop(row, None)
                if len(holders) > 1:
                    at = holders.index((ip, instance.id))
                    table[number] = holders[:at] + holders[at + 1 :]
            if is_live:
                self.bound.add(number, row, sign)
                self.bound.add((number, ip), row, sign)
                if self._ips[row]:
                    self._count_blocked(row, number)
        if is_live:
            self.total[row] = self.total.item(row) + sign * len(placement.ports)

    def blocked(self, number: Number) -> Column:
        """On how many of each host's slots it is taken."""
        blocked: Column = self._blocked.column(number) + (self.bound.mask(number) & self.layout.mask("wildcard"))
        return blocked

    def holders(self, row: int, number: Number, ip: str) -> list[str]:
        """The instances whose bindings clash with this one."""
        return _clashing(self._live.get(row), number, ip)

    def is_wanted_back(self, row: int, number: Number, ip: str) -> bool:
        """Whether a stopped instance needs this binding to start again."""
        return bool(_clashing(self._stopped.get(row), number, ip))

    def dynamic(self, row: int, protocol: str, ip: str) -> range:
        """The dynamic ports, less the lowest ones that are known to be taken."""
        floors = self._floors.setdefault(row, {})
        dynamic = self.dynamic_range(row)
        floor = floors.get((protocol, ip), dynamic.start)
        while floor in dynamic and (self.holders(row, (protocol, floor), ip) or self.is_reserved(row, floor)):
            floor += 1
        floors[protocol, ip] = floor
        return range(floor, dynamic.stop)

    def _count_blocked(self, row: int, number: Number) -> None:
        taken = [bool(self.holders(row, number, ip)) for ip in self._ips[row]]
        self._blocked.set(number, row, sum(taken))
        self.blocked_last.set(number, row, len(taken) > 1 and taken[-1])


def overlap(reserved: Ranges, ports: range) -> int:
    """At most how many of the ports are reserved."""
    return sum([len(range(max(first, ports.start), min(last + 1, ports.stop))) for first, last in reserved])


def _clashing(table: Holders | None, number: Number, ip: str) -> list[str]:
    holders = table and table.get(number)
    return [id for other, id in holders if addresses_clash(canonical(ip), other)] if holders else []
