"""Checks and steps shared by everything that puts a unit on a host."""

from fractions import Fraction

from .ports import clash
from .world import Refused, quantities


def check_volumes(world, ask):
    homes = set()
    for id in ask.volumes:
        volume, users = world.volumes.get(id), world.users(id)
        if volume is None:
            raise Refused("not_found")
        if volume.access == "single_instance" and len(users) + sum(id in spec.volumes for spec in ask.specs) > 1:
            raise Refused("conflict")
        if volume.host is not None:
            homes.add(volume.host)
        elif volume.access == "single_host" and users:
            homes.add(users[0].host)
    if len(homes) > 1:
        raise Refused("conflict")


def usage(specs):
    total = {"instances": 1000 * len(specs), "gpus": sum(spec.gpu_total for spec in specs)}
    for spec in specs:
        for name, amount in spec.resources.items():
            total[name] = total.get(name, 0) + amount
    return total


def check_quota(world, owner, asked):
    held = usage([one.spec for one in world.held() if one.unit.owner == owner])
    for name, limit in quantities(world.policy.get("quotas", {}).get(owner, {})).items():
        if asked.get(name, 0) > 0 and held.get(name, 0) + asked[name] > limit:
            raise Refused("quota")


def place(world, unit, ask, option):
    host, ttl = option.host, unit.request.get("ttl")
    bindings, devices = ask.bindings(host, option.world), ask.devices(host, option.world)
    for one in unit.members:
        if one.id in bindings:
            one.state, one.host, one.placement = "reserved", host.id, world.seq
            one.ports, one.gpus = bindings[one.id], devices[one.id]
            one.deadline = None if ttl is None else world.clock + Fraction(str(ttl))
    for id in ask.volumes:
        volume = world.volumes[id]
        volume.last_host = host.id
        if volume.unbound:
            volume.host, volume.bound_by = host.id, unit


def vacate(unit):
    for one in unit.members:
        one.state, one.host, one.placement, one.deadline, one.ports, one.gpus = "lost", None, None, None, [], []


def lose(world, unit):
    vacate(unit)
    for one in unit.members:
        world.note("lost", one.id)


def check_ports_back(world, instances):
    for one in instances:
        if one.state == "stopped":
            others = [o for o in world.held_on(one.host) if o is not one and (o.state != "stopped" or o in instances)]
            if any(clash(mine, theirs) for other in others for theirs in other.ports for mine in one.ports):
                raise Refused("conflict")


def run(world, instances):
    for one in instances:
        one.state, one.deadline = "running", None
        for id in one.spec.volumes:
            world.volumes[id].started_on = True
