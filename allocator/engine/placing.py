"""The steps that events share: judge a unit, book it on a host, take it off again, or forget it."""

from collections.abc import Iterable

from msgspec.structs import replace

from allocator.engine.ask import Ask
from allocator.engine.choice import Choice
from allocator.engine.draft import Draft
from allocator.engine.failure import Failure, listed, near_miss
from allocator.engine.ranking import demand_of, rank_of
from allocator.engine.rules import gpus, ports, volumes
from allocator.engine.state import State, units_of
from allocator.protocol.fields import microseconds
from allocator.protocol.limits import MAX_GANG_UNITS
from allocator.protocol.records import Host, Instance, InstanceGone, Life, Mount, Unit, Volume
from allocator.protocol.request import Request, Shape, load_terms


def find_host(state: State, id: str) -> Host:
    row = state.fleet.rows.get(id)
    if row is None:
        slip = near_miss(id, state.fleet.rows)
        raise Failure("not_found", f"Host {id} is not in this pool" + (f"; did you mean {slip}?" if slip else "."))
    return state.fleet.hosts[row]


def new_unit(draft: Draft, ask: Ask, place_in_gang: int) -> Unit:
    shape, terms = ask.shape, ask.terms
    number = draft.seq * MAX_GANG_UNITS + place_in_gang
    kept = terms.owner, terms.move, terms.priority, terms.preemptible
    return Unit(number, ask.ids, shape.stored_terms, *kept, shape.bars, ask.rejected)


def request_of(state: State, unit: Unit) -> Request:
    specs = tuple([state.instances[id].spec for id in unit.members])
    return Request(unit.members, Shape(load_terms(unit.terms), unit.terms, specs))


def check_agrees(state: State, request: Request) -> None:
    """Raise if the unit's own ports or volumes rule out every host."""
    if request.shape.volumes:
        volumes.check_volumes_exist(state, request.shape.volumes)
        volumes.check_volumes_agree(state, request)
    if request.shape.has_ports:
        ports.check_ports_agree(request)


def check_described_alike(request: Request, known: list[Instance]) -> None:
    specs, owner = dict(zip(request.ids, request.shape.specs, strict=True)), request.shape.terms.owner
    for instance in known:
        if instance.unit.owner != owner:
            raise Failure("conflict", f'Instance {whereabouts(instance)} for the owner "{instance.unit.owner}".')
        spec = specs[instance.id]
        if fields := [name for name in spec.__struct_fields__ if getattr(spec, name) != getattr(instance.spec, name)]:
            raise Failure(
                "conflict", f"Instance {whereabouts(instance)} with other {listed(fields)}; release it first."
            )


def whereabouts(instance: Instance) -> str:
    return f"{instance.id} is already {instance.state}" + (f" on {instance.host}" if instance.host else "")


def judge(draft: Draft, ask: Ask) -> Choice:
    choice = Choice(ask)
    if draft.witness:
        draft.witness(choice)
    return choice


def book(draft: Draft, ask: Ask, row: int, unit: Unit, life: Life = "reserved") -> list[Instance]:
    """Hold a unit on a host that passes its rules."""
    shape, ttl, host = ask.shape, ask.terms.ttl, ask.fleet.hosts[row].id
    expires = None if ttl is None or life == "running" else draft.now + microseconds(ttl)
    bindings = ports.bind(ask, row) if shape.has_ports else None
    shares = gpus.assign(ask, row, _device_order(ask, row)) if shape.gpus else []
    if shares is None:
        raise RuntimeError(f"host {host} passed the gpus rule, but has no assignment")
    staying = ask.staying.get(row, {})
    booked = []
    for member, id in enumerate(ask.ids):
        spec = shape.specs[member]
        if id in staying:
            instance = replace(staying[id], unit=unit)
        else:
            mounts = tuple([_mount(draft, ask.state.volumes[each], host, unit) for each in spec.volumes])
            bound, taken = bindings[member] if bindings else (), shares[member] if shares else ()
            instance = Instance(id, life, spec, unit, host, draft.seq, bound, taken, mounts, expires)
        draft.put(instance)
        booked.append(instance)
        if life == "running":
            settle_volumes(draft, instance)
    return booked


def settle_volumes(draft: Draft, started: Instance) -> None:
    """A volume that may hold data stays where it is, whoever rejects what."""
    for id in started.spec.volumes:
        if draft.state.volumes[id].bound_by is not None:
            draft.put(replace(draft.state.volumes[id], bound_by=None))


def set_aside(draft: Draft, unit: Unit) -> list[Instance]:
    """Make a unit lost, so that it holds nothing, and give its members as they were."""
    members = [draft.state.instances[id] for id in unit.members]
    for member in members:
        draft.put(Instance(member.id, "lost", member.spec, unit))
    return members


def forget(draft: Draft, instances: Iterable[Instance]) -> None:
    """Drop instances. What is left of their units stays together."""
    shared = []
    for instance in instances:
        draft.put(InstanceGone(instance.id))
        if len(instance.unit.members) > 1:
            shared.append(instance)
    if shared:
        for unit in units_of(shared):
            redefine(draft, replace(unit, members=tuple([id for id in unit.members if id in draft.state.instances])))


def redefine(draft: Draft, unit: Unit) -> None:
    for member in draft.state.members(unit):
        draft.put(replace(member, unit=unit))


def _device_order(ask: Ask, row: int) -> list[int] | None:
    return ask.state.mix.device_order(ask.fleet, demand_of(ask), row) if "fragmentation" in rank_of(ask) else None


def _mount(draft: Draft, volume: Volume, host: str, unit: Unit) -> Mount:
    on_one_host = volume.local or volume.access == "single_host"
    if on_one_host and volume.host != host:
        draft.put(replace(volume, host=host, bound_by=unit.number if volume.local else None))
    return Mount(volume.id, "instance" if volume.access == "single_instance" else "host" if on_one_host else "any")
