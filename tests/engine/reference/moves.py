"""What happens to units without their asking: moves, losses, expiry and the queue."""

from . import choice, placing
from .constraints import describes, hard_static
from .rules import Ask, tolerates
from .world import Refused


def problem(world, unit):
    """The strongest problem of a held unit whose host still exists."""
    host, forced = world.hosts[unit.host], unit.request.get("force")
    listed = [gpu["id"] for gpu in host.get("gpus", [])]
    if any(id not in listed for one in unit.members for id, _ in one.gpus):
        return "lost_capacity"
    if not forced and not all(describes(rule, host) for rule in hard_static(unit.request.get("constraints", []))):
        return "not_served"
    if not world.online(host):
        return "offline"
    if not tolerates(unit.request, host):
        return "tainted"
    return "cordoned" if host.get("cordoned") and not forced else None


def review(world, units):
    for unit in units:
        cause = problem(world, unit)
        movable = unit.move != "never" and not unit.any_in("running")
        if movable and cause in ("lost_capacity", "not_served") and not move(world, unit, unit.host, cause):
            placing.lose(world, unit)
        if movable and cause == "cordoned" and unit.move == "on_cordon":
            move(world, unit, unit.host, cause)


def move(world, unit, origin, cause):
    if not _place_again(world, unit):
        return False
    for one in unit.members:
        world.note("moved", {"instance": one.id, "from": origin, "to": one.host, "problem": cause})
    return True


def expire(world):
    due = [one for unit in world.units() for one in unit.members if one.deadline is not None]
    due = sorted((one for one in due if one.deadline <= world.clock), key=lambda one: one.deadline)
    for one in due:
        world.forget(one)
        world.note("expired", one.id)
    return bool(due)


def serve_queue(world):
    """One pass that judges every queued unit afresh."""
    queue = [u for u in world.units() if u.any_in("waiting") or (u.any_in("lost") and u.move != "never")]
    for unit in sorted(queue, key=lambda unit: (-unit.priority, unit.any_in("waiting"))):
        starts = unit.any_in("waiting") and unit.request.get("start")
        try:
            placing.check_quota(world, unit.owner, placing.usage([one.spec for one in unit.members]))
        except Refused:
            continue
        if _place_again(world, unit):
            for one in unit.members:
                world.note("placed", {"instance": one.id, "host": one.host})
            if starts:
                placing.run(world, unit.members)
    for unit in world.units():
        willing = unit.move == "on_cordon" and unit.host and not unit.any_in("running")
        if willing and problem(world, unit) == "cordoned":
            move(world, unit, unit.host, "cordoned")


def _place_again(world, unit):
    ask = Ask(unit.request, [one.spec for one in unit.members], unit.rejected_until)
    view = world.without(unit.members)
    try:
        placing.check_volumes(view, ask)
    except Refused:
        return False
    best = choice.best_first(choice.survey(view, ask), ask)
    if best:
        placing.place(world, unit, ask, best[0])
    return bool(best)
