"""What becomes of a unit when its host changes under it."""

from collections.abc import Iterable

from allocator.engine.ask import Ask
from allocator.engine.choice import Choice
from allocator.engine.draft import Draft
from allocator.engine.failure import Failure
from allocator.engine.placing import book, check_agrees, judge, request_of, set_aside
from allocator.engine.rules.labels import serving
from allocator.engine.rules.standing import untolerated
from allocator.protocol.records import Unit


def review(draft: Draft, units: Iterable[Unit]) -> None:
    """Move those of these held units that have a problem with their host, and may leave it."""
    for unit in units:
        problem = problem_of(draft, unit) if unit.move != "never" else None
        if problem:
            mark = draft.mark()
            source = set_aside(draft, unit)[0].host
            if problem != "cordoned":
                move_or_lose(draft, unit, source, problem)
            elif not move(draft, choose_again(draft, unit), unit, source, problem):
                draft.rollback(mark)


def problem_of(draft: Draft, unit: Unit) -> str | None:
    """The strongest problem of a unit that may move, if that is one to move for."""
    state = draft.state
    members = state.members(unit)
    if any(member.state == "running" for member in members):
        return None
    row = state.fleet.rows[members[0].host or ""]
    host = state.fleet.hosts[row]
    if {gpu.id for member in members for gpu in member.gpus} - {gpu.id for gpu in host.gpus}:
        return "lost_capacity"
    ask = Ask(state, draft.now, request_of(state, unit))
    if ask.terms.force:
        return None
    if not all(rule.passes[row] for rule in serving(ask.terms.constraints, ask)):
        return "not_served"
    if not state.live(draft.now)[row] or untolerated(host, ask.terms.tolerations):
        return None
    return "cordoned" if host.cordoned and unit.move == "on_cordon" else None


def move_or_lose(draft: Draft, unit: Unit, source: str | None, problem: str) -> None:
    if not move(draft, choose_again(draft, unit), unit, source, problem):
        report_lost(draft, unit)


def choose_again(draft: Draft, unit: Unit) -> Choice | None:
    """A fresh choice for a unit that holds nothing; None if its volumes rule out every host."""
    request = request_of(draft.state, unit)
    try:
        check_agrees(draft.state, request)
    except Failure:
        return None
    return judge(draft, Ask(draft.state, draft.now, request, rejected=unit.rejected))


def move(draft: Draft, choice: Choice | None, unit: Unit, source: str | None, problem: str) -> bool:
    if choice is None or (row := choice.best()) is None:
        return False
    for instance in book(draft, choice.ask, row, unit):
        report_moved(draft, instance.id, source, instance.host, problem)
    return True


def report_lost(draft: Draft, unit: Unit) -> None:
    draft.effects += [("lost", id) for id in unit.members]


def report_moved(draft: Draft, id: str, source: str | None, target: str | None, problem: str) -> None:
    draft.effects.append(("moved", {"instance": id, "from": source, "to": target, "problem": problem}))
