"""Events about instances that the pool knows: `start`, `stop`, `release`, `reject` and `resize`."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from allocator.engine.draft import Draft
from allocator.engine.failure import Failure, listed
from allocator.engine.moves import move_or_lose, review
from allocator.engine.placing import forget, redefine, set_aside, settle_volumes
from allocator.engine.quotas import check_quota
from allocator.engine.rules.capacity import resource
from allocator.engine.state import State, units_of
from allocator.engine.verdicts import explain_refusal
from allocator.protocol.events import Reject, Release, Resize, Start, Stop
from allocator.protocol.fields import SECOND
from allocator.protocol.ports import describe_port
from allocator.protocol.records import Instance, Unit

REJECTION_LASTS = 300 * SECOND

Answer = tuple[str, dict[str, Any]]


def start(draft: Draft, event: Start) -> Answer:
    for instance in [_held(draft.state, id) for id in event.instances]:
        given = event.placements.get(instance.id, instance.placement)
        if given != instance.placement:
            now = f"is held on {instance.host} under placement {instance.placement}"
            raise Failure("conflict", f"Instance {instance.id} {now}, so a start for placement {given} is late.")
    run(draft, event.instances)
    return "Applied", {}


def run(draft: Draft, ids: Iterable[str]) -> None:
    """Start held instances."""
    state = draft.state
    for id in ids:
        instance = state.instances[id]
        if instance.state == "stopped":
            row = state.fleet.rows[instance.host or ""]
            for port in instance.ports:
                if holders := sorted(set(state.ports.holders(row, (port.protocol, port.public), port.ip))):
                    taken = f"port {describe_port(port)} on {instance.host} is held by {listed(holders)}"
                    raise Failure("conflict", f"Instance {id} cannot start: its {taken}.")
        if instance.state != "running":
            draft.put(replace(instance, state="running", expires=None))
            settle_volumes(draft, instance)


def stop(draft: Draft, event: Stop) -> Answer:
    if event.host is None:
        for id in event.instances:
            if id not in event.placements:
                _held(draft.state, id)
    stopped = _addressed(draft.state, event)
    for instance in stopped:
        if instance.state != "stopped":
            draft.put(replace(instance, state="stopped"))
    review(draft, units_of(stopped))
    return "Applied", {}


def release(draft: Draft, event: Release) -> Answer:
    released = _addressed(draft.state, event)
    forget(draft, released)
    return "Released", {"instances": [instance.id for instance in released]}


def reject(draft: Draft, event: Reject) -> Answer:
    state = draft.state
    for unit in units_of(_addressed(state, event)):
        if all(member.state != "running" for member in state.members(unit)):
            rejected = dict(unit.rejected) | {event.host: draft.now + REJECTION_LASTS}
            unit = replace(unit, rejected=tuple(rejected.items()))
            for member in set_aside(draft, unit):
                _unbind_volumes(draft, member, unit)
            move_or_lose(draft, unit, event.host, "rejected")
    return "Applied", {}


def resize(draft: Draft, event: Resize) -> Answer:
    state = draft.state
    instance = _held(state, event.instance)
    growth = [(name, amount - instance.spec.resources.get(name, 0)) for name, amount in event.resources.items()]
    check_quota(state, instance.unit.owner, growth)
    rules = [resource(state, name, amount) for name, amount in growth if amount > 0]
    if not all(rule.passes[state.fleet.rows[instance.host or ""]] for rule in rules):
        raise explain_refusal(state.fleet, rules, state.fleet.only(instance.host), f"the growth of {instance.id}")
    if event.resources != instance.spec.resources:
        draft.put(replace(instance, spec=replace(instance.spec, resources=event.resources)))
    return "Applied", {}


def expire(draft: Draft) -> bool:
    """Release the holds whose time is up, and say whether there were any."""
    ids = draft.state.holds.due(draft.now)
    if not ids:
        return False
    due = [draft.state.instances[id] for id in ids]
    due.sort(key=lambda each: (each.expires, each.unit.number, each.unit.members.index(each.id)))
    forget(draft, due)
    draft.effects += [("expired", instance.id) for instance in due]
    return True


def lapse(draft: Draft) -> None:
    """Drop the rejections whose time is up."""
    if ids := draft.state.rejections.due(draft.now):
        for unit in units_of(draft.state.instances[id] for id in ids):
            redefine(draft, replace(unit, rejected=tuple([each for each in unit.rejected if each[1] > draft.now])))


def _held(state: State, id: str) -> Instance:
    instance = state.instances.get(id)
    if instance is None or not instance.held:
        raise Failure("not_found", f"Instance {id} is {instance.state if instance else 'unknown'}, so it is not held.")
    return instance


def _addressed(state: State, event: Stop | Release | Reject) -> list[Instance]:
    """The known instances that an event names, each once, less those on another host or under another placement."""
    known = [state.instances[id] for id in dict.fromkeys(event.instances) if id in state.instances]
    if event.host is not None:
        known = [each for each in known if each.host == event.host]
    if event.placements:
        known = [each for each in known if event.placements.get(each.id, each.placement) == each.placement]
    return known


def _unbind_volumes(draft: Draft, member: Instance, unit: Unit) -> None:
    for id in member.spec.volumes:
        volume = draft.state.volumes[id]
        if volume.bound_by == unit.number and id not in draft.state.users:
            draft.put(replace(volume, host=None, bound_by=None))
