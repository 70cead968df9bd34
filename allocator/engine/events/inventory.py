"""Events about what a pool has: its hosts, volumes and policy."""

from typing import Any

from msgspec.structs import replace

from allocator.engine.draft import Draft
from allocator.engine.failure import Failure, listed
from allocator.engine.moves import move_or_lose, report_lost, review
from allocator.engine.placing import find_host, set_aside
from allocator.engine.state import State, units_of
from allocator.protocol.events import (
    HostBody,
    HostPut,
    HostRemove,
    HostReport,
    HostUpdate,
    PolicyBody,
    VolumePut,
    VolumeRemove,
)
from allocator.protocol.expressions import metric_name
from allocator.protocol.fields import microseconds
from allocator.protocol.records import Gpu, Heard, Host, HostGone, Policy, Volume, VolumeGone

Answer = tuple[str, dict[str, Any]]


def put_host(draft: Draft, event: HostPut) -> Answer:
    fleet, id = draft.state.fleet, event.host.id
    before = fleet.hosts[fleet.rows[id]] if id in fleet.rows else None
    host = _described(Host(id, cordoned=bool(before and before.cordoned)), event.host)
    if host != before:
        draft.put(host)
    draft.put(Heard(id, draft.now))
    review(draft, units_of(draft.state.residents[id].values()))
    return "Applied", {}


def update_host(draft: Draft, event: HostUpdate) -> Answer:
    before = find_host(draft.state, event.host.id)
    if (host := _described(before, event.host)) != before:
        draft.put(host)
    review(draft, units_of(draft.state.residents[host.id].values()))
    return "Applied", {}


def remove_host(draft: Draft, event: HostRemove) -> Answer:
    state, id = draft.state, find_host(draft.state, event.host).id
    units = units_of(state.residents[id].values())
    for unit in units:
        set_aside(draft, unit)
    for volume in [state.volumes[each] for each in sorted(state.volumes_on.get(id, ()))]:
        draft.put(replace(volume, orphaned=True, bound_by=None) if volume.local else replace(volume, host=None))
    draft.put(Heard(id, draft.now, {}))  # a change of its own, so that a rollback brings the metrics back
    draft.put(HostGone(id))
    for unit in units:
        if unit.move == "never":
            report_lost(draft, unit)
        else:
            move_or_lose(draft, unit, id, "gone")
    return "Applied", {}


def report_host(draft: Draft, event: HostReport) -> Answer:
    id = find_host(draft.state, event.host).id
    metrics = event.metrics and {metric_name(name): value for name, value in event.metrics.items()}
    draft.put(Heard(id, draft.now, metrics))
    if event.running is None:
        return "Applied", {}
    held, listed_ids = draft.state.residents[id], set(event.running)
    missing = [each.id for each in held.values() if each.state == "running" and each.id not in listed_ids]
    return "Applied", {"drift": {"missing": sorted(missing), "unknown": sorted(listed_ids - held.keys())}}


def put_volume(draft: Draft, event: VolumePut) -> Answer:
    body, before = event.volume, draft.state.volumes.get(event.volume.id)
    if body.host is not None:
        find_host(draft.state, body.host)
    volume = Volume(body.id, body.access, body.storage_pool, body.size, body.host, body.host)
    if before is not None:
        if volume == replace(before, host=before.declared_host, orphaned=False, bound_by=None):
            return "Applied", {}
        _check_idle(draft.state, body.id, "changed")
        if body.host is None and before.local and volume.local:
            volume = replace(volume, host=before.host, orphaned=before.orphaned)
    draft.put(volume)
    return "Applied", {}


def remove_volume(draft: Draft, event: VolumeRemove) -> Answer:
    if event.volume in draft.state.volumes:
        _check_idle(draft.state, event.volume, "removed")
        draft.put(VolumeGone(event.volume))
    return "Applied", {}


def put_policy(draft: Draft, event: tuple[PolicyBody, str]) -> Answer:
    body, terms = event
    timeout = None if body.heartbeat_timeout is None else microseconds(body.heartbeat_timeout)
    draft.put(Policy(body.overcommit, terms, timeout, body.quotas, body.queue_limit))
    return "Applied", {}


def _described(base: Host, body: HostBody) -> Host:
    given = {name: getattr(body, name) for name in body.model_fields_set}
    if "gpus" in given:
        given["gpus"] = tuple([Gpu(gpu.id, gpu.model, gpu.available) for gpu in body.gpus])
    return replace(base, **given)


def _check_idle(state: State, id: str, what: str) -> None:
    if id in state.users:
        raise Failure("conflict", f"Volume {id} cannot be {what} while {listed(sorted(state.users[id]))} uses it.")
