"""All that a pool knows. `put` and `drop` are the one way to change it, for a live event and a stored one alike.

A unit is put before its members and dropped after them, and a host before and after what is placed on it.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from msgspec.structs import replace

from allocator.engine.model.host import Drain, Heartbeat, Host
from allocator.engine.model.instance import Instance
from allocator.engine.model.placement import Placement
from allocator.engine.model.policy import Demand, Policy, PoolRemoved, Rewind
from allocator.engine.model.step import AnyRecord
from allocator.engine.model.unit import Backfill, Gang, Unit
from allocator.engine.model.visibility import sees
from allocator.engine.model.volume import Volume
from allocator.engine.state.affinity import AffinityIndex, LabelKey, label_keys
from allocator.engine.state.columns import Mask
from allocator.engine.state.demand import DemandHistory
from allocator.engine.state.endings import NEVER, Endings
from allocator.engine.state.evictable import EvictableTable
from allocator.engine.state.fleet import Fleet
from allocator.engine.state.holdings import HoldingIndex
from allocator.engine.state.owners import OwnerTotals, is_first_or_last
from allocator.engine.state.ports import PortTable
from allocator.engine.state.timers import Timers
from allocator.engine.state.volumes import VolumeUsers
from allocator.engine.state.work import Work
from allocator.protocol.events.fields import microseconds
from allocator.protocol.events.sender import Sender
from allocator.protocol.specs.placement import PlacementSpec
from allocator.protocol.specs.request import Request, RequestTemplate

T = TypeVar("T")


class State:
    def __init__(self) -> None:
        self.fleet = Fleet()
        self.policy = Policy()
        self.instances: dict[str, Instance] = {}
        self.units: dict[int, Unit] = {}
        self.gangs: dict[int, Gang] = {}
        self.volumes: dict[str, Volume] = {}
        self.backfill = Backfill()
        self.demand = DemandHistory()
        # The rest are indexes of the above.
        self.residents: dict[str, dict[str, Instance]] = {}  # by host
        self.arriving: dict[str, dict[str, Instance]] = {}  # by the host that they are migrating to
        self.migrating: dict[str, Instance] = {}
        self.under_notice: set[str] = set()
        self.disrupted: dict[LabelKey, set[str]] = {}  # by each of their labels
        self.draining: dict[str, Drain] = {}  # by host
        self.promises: dict[int, str] = {}  # each waiter's host
        self._copies: Counter[str] = Counter()  # by local volume: the migrating instances that take it along
        self.gang_units: dict[int, list[int]] = {}  # in order
        self.gang_names: dict[str, int] = {}
        self.jobs: dict[int, Any] = {}  # what the scheduler has made of queued ones, each dropped when it changes
        self.queued: Counter[int] = Counter()  # by unit: its members that wait, or are lost and may move
        self.queued_gangs: Counter[int] = Counter()  # by named gang: its units that are queued
        self.queue_length = 0  # a named gang counts once
        self.volumes_on: defaultdict[str, set[str]] = defaultdict(set)  # by host
        self.owners = OwnerTotals(self.fleet, self.volumes)
        self.ports = PortTable()
        self.users = VolumeUsers()
        self.affinity = AffinityIndex()
        self.evictable = EvictableTable()
        self.endings = Endings()
        self.timers = Timers()
        self.layout = 0  # counts changes to the hosts' descriptions and the policy
        self.work = Work()
        self.version = 0  # counts changes, so that what was worked out from the state can tell if it still holds
        self._holdings: tuple[HoldingIndex, ...] = self.ports, self.fleet.gpus, self.fleet.interior, self.users
        self._caches: dict[type, Any] = {}
        self.viewer: Sender | None = None  # whom messages are worded for, if some things are hidden from them

    @contextmanager
    def seen_by(self, sender: Sender | None) -> Iterator[None]:
        """Messages made meanwhile name only what exists for the sender."""
        before, self.viewer = self.viewer, sender if sender and sender.is_confined else None
        try:
            yield
        finally:
            self.viewer = before

    def shown(self, ids: list[str]) -> list[str]:
        """Instances as a message may name them. Every id that the request did not give must pass through here."""
        if (viewer := self.viewer) is None:
            return ids
        seen = [id for id in ids if id not in self.instances or sees(viewer, self.instances[id])]
        return seen if len(seen) == len(ids) else [*seen, "someone else"]

    def shows_volume(self, id: str) -> bool:
        return self.viewer is None or self.viewer.has_volume(id)

    def put(self, record: AnyRecord) -> AnyRecord | None:
        """Add or replace a record, and give the one that it replaces."""
        self.version += 1
        if type(record) is Instance:  # the usual two, spared the slower `match`
            return self._set_instance(record.id, record)
        if type(record) is Unit:
            return self._set_unit(record.number, record)
        match record:
            case Heartbeat():
                return self.fleet.hear(record)
            case Host():
                return self._put_host(record)
            case Gang():
                was, self.gangs[record.number] = self.gangs.get(record.number), record
                if record.name is not None:
                    self.gang_names[record.name] = record.number
                return was
            case Backfill():
                promise, self.backfill = self.backfill, record
                self.timers.set("backfill", 0, record.review)
                return promise
            case Volume():
                return self._set_volume(record.id, record)
            case Policy():
                before, self.policy = self.policy, record
                self.layout += 1
                self.fleet.overcommit(record.overcommit)
                return before
            case Rewind():
                self._rewind(record.by)
                return Rewind(-record.by)
            case PoolRemoved():
                vars(self).update(vars(State()))
                return None
            case Demand():
                self.demand.learn(record)
        return None

    def drop(self, record: AnyRecord) -> None:
        self.version += 1
        match record:
            case Instance():
                self._set_instance(record.id, None)
            case Unit():
                self._set_unit(record.number, None)
            case Gang():
                if (name := self.gangs.pop(record.number).name) is not None:
                    del self.gang_names[name]
            case Host():
                self.layout += 1
                del self.residents[record.id]
                self.volumes_on.pop(record.id, None)
                self.draining.pop(record.id, None)
                self.fleet.remove(record.id)
            case Volume():
                self._set_volume(record.id, None)
            case _:
                raise TypeError(f"a {type(record).__name__} cannot be dropped")

    def add_hosts(self, hosts: list[Host]) -> None:
        """As `put` for each, but faster. They are new."""
        size = self.fleet.size
        self.fleet.add_each(hosts)
        self._grow_indexes(size)
        for host in hosts:
            self.residents[host.id], row = {}, self.fleet.rows[host.id]
            if host.drain:
                self.draining[host.id] = host.drain
            for index in self._holdings:
                index.describe(row, host)
        self.layout += 1
        self.version += 1

    def add_replicas(self, units: list[Unit], replicas: list[Instance]) -> None:
        """As `put` for each, but faster. They are new and alike, and add only resources and labels to the indexes."""
        first, hosts = replicas[0], [replica.host or "" for replica in replicas]
        for unit, replica, host in zip(units, replicas, hosts, strict=True):
            self.units[unit.number] = unit
            self.instances[replica.id] = self.residents[host][replica.id] = replica
        rows = [self.fleet.rows[host] for host in hosts]
        self.fleet.use_each(rows, first.spec.resources)
        self.owners.count(first, len(replicas))
        if first.owner:
            self.owners.count_spelling(first.owner, len(replicas))
        for key in label_keys(first.owner, first.spec.labels):
            self.affinity.labels.add_to_each(key, rows, 1)
        self.version += 1

    def cached(self, kind: type[T]) -> T:
        """This pool's one object of a class that saves work. No answer may depend on what it holds."""
        cache: T | None = self._caches.get(kind)
        if cache is None:
            cache = self._caches[kind] = kind()
        return cache

    def forget_caches(self) -> None:
        self._caches = {}

    def host(self, id: str) -> Host:
        return self.fleet.hosts[self.fleet.rows[id]]

    def members(self, unit: Unit) -> list[Instance]:
        return [self.instances[id] for id in unit.members]

    def units_of(self, instances: Iterable[Instance]) -> list[Unit]:
        """Oldest first."""
        return [self.units[number] for number in sorted({instance.unit for instance in instances})]

    def job_units(self, job: int) -> list[Unit]:
        """Of a named gang, or the one unit."""
        if self.is_named(job):
            return [self.units[number] for number in self.gang_units.get(job, ())]
        return [self.units[job]] if job in self.units else []

    def first_unit(self, job: int) -> Unit:
        return self.units[self.gang_units[job][0] if self.is_named(job) else job]

    def job_size(self, job: int) -> int:
        """In units."""
        return len(self.gang_units[job]) if self.is_named(job) else 1

    def is_named(self, job: int) -> bool:
        return job in self.gangs and self.gangs[job].name is not None

    def job_members(self, job: int) -> list[Instance]:
        return [self.instances[id] for unit in self.job_units(job) for id in unit.members]

    def is_queued(self, job: int) -> bool:
        """A gang is, once all of it waits or is lost."""
        if job in self.queued_gangs:
            return self.queued_gangs[job] == len(self.gang_units[job])
        return job in self.queued

    def request_of(self, unit: Unit) -> Request:
        return Request(unit.members, RequestTemplate(unit.spec, tuple([each.spec for each in self.members(unit)])))

    def placements_on(self, host: str) -> Iterator[tuple[Instance, Placement]]:
        for instance in self.residents[host].values():
            if instance.placement:
                yield instance, instance.placement
        for instance in self.arriving.get(host, {}).values():
            yield instance, instance.placements[-1]

    def is_running(self, unit: Unit) -> bool:
        return any(self.instances[id].state == "running" for id in unit.members)

    def live(self, now: int) -> Mask:
        """The hosts that are online, and not silent for too long."""
        timeout = self.policy.heartbeat_timeout
        return self.fleet.online if timeout is None else self.fleet.online & ~self.is_silent(self.fleet.heard, now)

    def is_silent(self, heard: Any, now: int) -> Any:
        """For the time that a host was last heard, or for an array of them."""
        timeout = self.policy.heartbeat_timeout
        return timeout is not None and heard < now - timeout

    def _put_host(self, host: Host) -> Host | None:
        size, self.layout = self.fleet.size, self.layout + 1
        before = self.fleet.put(host)
        self._grow_indexes(size)
        self.residents.setdefault(host.id, {})
        self.draining.pop(host.id, None)
        if host.drain:
            self.draining[host.id] = host.drain
        # What they hold may now be of another model.
        recounted = [each for each, _ in self.placements_on(host.id)] if before and before.gpus != host.gpus else []
        for instance in recounted:
            self.owners.count(instance, -1, self.units[instance.unit].spec.preemptible)
        for index in self._holdings:
            index.describe(self.fleet.rows[host.id], host)
        for instance in recounted:
            self.owners.count(instance, 1, self.units[instance.unit].spec.preemptible)
        return before

    def _grow_indexes(self, size_before: int) -> None:
        if self.fleet.size > size_before:
            self.affinity.grow(self.fleet.size)
            self.endings.grow(self.fleet.size)
            for index in self._holdings:
                index.grow(self.fleet.size)

    def _set_unit(self, number: int, after: Unit | None) -> Unit | None:
        before = self.units.get(number)
        if after is None:
            del self.units[number]
        else:
            self.units[number] = after
        if self.jobs and (unit := before or after):
            self.jobs.pop(unit.job, None)
        if not (before and after) and (unit := before or after) and unit.spec.owner:
            self.owners.count_spelling(unit.spec.owner, 1 if after else -1)
        if before and after and before.spec is not after.spec:
            for member in map(self.instances.get, before.members):
                if member and member.unit == number:
                    self._index(member, before.spec, -1)
                    self._index(member, after.spec, 1)
        if before and before.promise:
            del self.promises[number]
        if after and after.promise:
            self.promises[number] = after.promise.host
        if before and (before.rejected or before.gang is not None):
            self.timers.set("rejection", number, None)
            if before.gang is not None:
                del self.gang_units[before.gang][bisect_left(self.gang_units[before.gang], number)]
                if not self.gang_units[before.gang]:
                    del self.gang_units[before.gang]
        if after and after.rejected:
            self.timers.set("rejection", number, min([until for _, until in after.rejected]))
        if after and after.gang is not None:
            insort(self.gang_units.setdefault(after.gang, []), number)
        return before

    def _set_instance(self, id: str, after: Instance | None) -> Instance | None:
        before = self.instances.get(id)
        if before is not None:
            self._index(before, self.units[before.unit].spec, -1)
            if self.jobs and (after is None or after.spec is not before.spec):
                self.jobs.pop(self.units[before.unit].job, None)
        if after is None:
            del self.instances[id]
        else:
            self.instances[id] = after
            self._index(after, self.units[after.unit].spec, 1)
        return before

    def _index(self, instance: Instance, spec: PlacementSpec, sign: int) -> None:
        placement = instance.placement
        if placement is None:
            if instance.state == "waiting" or (instance.state == "lost" and spec.move != "never"):
                if is_first_or_last(self.queued, instance.unit, sign):
                    unit = self.units[instance.unit]
                    if unit.gang_name is None or is_first_or_last(self.queued_gangs, unit.job, sign):
                        self.queue_length += sign
                if instance.state == "lost":
                    self._count_disrupted(instance, sign)
            return
        if sign > 0:
            self.residents[placement.host][instance.id] = instance
        else:
            del self.residents[placement.host][instance.id]
        row = self._count_placement(instance, placement, spec, sign)
        self.owners.count(instance, sign, spec.preemptible)
        if instance.expires is not None:
            self.timers.set("hold", instance.id, instance.expires if sign > 0 else None)
        if instance.migration or instance.notice or instance.down:
            self._count_disruption(instance, spec, sign)
        if spec.preemptible:
            unit = self.units[instance.unit]
            self.evictable.add(row, instance, unit) if sign > 0 else self.evictable.remove(instance)
        if spec.duration is not None or instance.notice:
            self._count_ending(instance, spec, sign)

    def _count_ending(self, instance: Instance, spec: PlacementSpec, sign: int) -> None:
        end = NEVER if spec.duration is None or instance.since is None else instance.since + microseconds(spec.duration)
        if (end := instance.notice.deadline if instance.notice else end) < NEVER:
            for placement in instance.placements:
                self.endings.count(self.fleet.rows[placement.host], instance, placement, end, sign)

    def _count_placement(self, instance: Instance, placement: Placement, spec: PlacementSpec, sign: int) -> int:
        row = self.fleet.rows[placement.host]
        self.fleet.use(row, placement.resources, 1, sign)
        steps = 2 * len(placement.resources)
        if spec.constraints or instance.spec.labels:
            steps += self.affinity.count(row, spec, instance.spec.labels, sign)
        if placement.ports:
            steps += len(placement.ports) * (8 + len(self.ports.ips(row)))
            self.ports.count(row, instance, placement, sign)
        if placement.gpus or placement.mounts or placement.devices or placement.cells:
            steps += 4 * (len(placement.gpus) + len(placement.mounts) + len(placement.devices))
            for index in (self.fleet.gpus, self.fleet.interior, self.users):
                index.count(row, instance, placement, sign)
        self.work.spent += steps
        return row

    def _count_disruption(self, instance: Instance, spec: PlacementSpec, sign: int) -> None:
        id = instance.id
        self._count_disrupted(instance, sign)
        if instance.notice:
            (self.under_notice.add if sign > 0 else self.under_notice.remove)(id)
            self.timers.set("notice", id, instance.notice.deadline if sign > 0 else None)
        if instance.migration:
            target = instance.migration.target
            row = self._count_placement(instance, target, spec, sign)
            if sign > 0:
                self.migrating[id] = self.arriving.setdefault(target.host, {})[id] = instance
            else:
                del self.migrating[id], self.arriving[target.host][id]
                if not self.arriving[target.host]:
                    del self.arriving[target.host]
            for volume in [self.volumes[each] for each in instance.spec.volumes if self.volumes[each].local]:
                if is_first_or_last(self._copies, volume.id, sign):
                    self.fleet.use(row, {"storage": volume.size}, 0, sign)

    def _count_disrupted(self, instance: Instance, sign: int) -> None:
        for key, value in instance.spec.labels.items():
            group = self.disrupted.setdefault(("label", instance.owner, key, value), set())
            (group.add if sign > 0 else group.remove)(instance.id)
            if not group:
                del self.disrupted["label", instance.owner, key, value]

    def _rewind(self, by: int) -> None:
        self.fleet.heard[self.fleet.present] -= by
        for instance in [
            each for each in self.instances.values() if each.expires is not None or each.since is not None
        ]:
            self._set_instance(instance.id, instance.rewound(by))
        self.put(self.backfill.rewound(by))
        for unit in [each for each in self.units.values() if each.rejected]:
            self._set_unit(
                unit.number, replace(unit, rejected=tuple([(host, end - by) for host, end in unit.rejected]))
            )

    def _set_volume(self, id: str, after: Volume | None) -> Volume | None:
        before = self.volumes.pop(id, None)
        for volume, sign in ((before, -1), (after, 1)):
            if volume and volume.host is not None and not volume.orphaned:
                (self.volumes_on[volume.host].add if sign > 0 else self.volumes_on[volume.host].remove)(id)
                if volume.local:
                    self.fleet.use(self.fleet.rows[volume.host], {"storage": volume.size}, 0, sign)
        if after:
            self.volumes[id] = after
        return before
