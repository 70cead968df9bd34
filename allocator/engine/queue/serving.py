"""The pass over the queue."""

from collections.abc import Hashable, Iterable

import msgspec
import numpy as np
from msgspec.structs import replace

from allocator.engine import signals
from allocator.engine.choice import Choice
from allocator.engine.draft import BrokenState, Draft
from allocator.engine.failure import Failure
from allocator.engine.moves import choose_again, move, problem_of
from allocator.engine.placing import book, request_of, set_aside
from allocator.engine.queue.groups import Group, Groups, Turn
from allocator.engine.queue.hearing import blockers, give_signals
from allocator.engine.quotas import amounts_of, check_quota
from allocator.engine.state import State, is_queued, units_of
from allocator.protocol.limits import MAX_PASS_BYTES
from allocator.protocol.plugins import MissingPlugin
from allocator.protocol.records import Host, Instance, Unit

_LEAVING = 2**40  # the tier after every priority

_encode = msgspec.json.Encoder(order="sorted").encode


class Queue:
    def __init__(self, draft: Draft) -> None:
        self._state: State = draft.state
        self._groups = Groups(draft.state)
        self._units: dict[int, tuple[Group, Unit]] = {}
        self._live = np.zeros(0, np.bool_)
        draft.heard = len(draft.log)
        self._enrol(units_of(filter(_may_queue, draft.state.instances.values())))

    def serve(self, draft: Draft) -> None:
        """Place, in order, each unit that fits when its turn comes."""
        groups = self._groups
        self._hear(draft)
        if signals.LIVENESS in groups.watch and not np.array_equal(live := self._state.live(draft.now), self._live):
            self._live = live.copy()
            groups.wake(signals.LIVENESS)
        if not groups.may_be_due:
            return
        turn: Turn | None = None
        allowance = MAX_PASS_BYTES
        while allowance > 0 and (due := groups.next_after(turn)):
            group, number = due
            turn = group.tier, number
            self._give_turn(draft, group, self._units[number][1])
            allowance -= draft.stored_bytes(draft.heard, allowance)
            self._hear(draft)
        groups.end_pass(judged_any=turn is not None)
        if allowance <= 0:
            groups.wake_all()

    def _hear(self, draft: Draft) -> None:
        changed: dict[int, Unit] = {}
        for before, change in draft.log[draft.heard :]:
            if self._units:
                give_signals(self._groups, draft, before, change)
            for record in (before, change):
                if type(record) is Instance:
                    if _may_queue(record):
                        changed[record.unit.number] = record.unit
                elif type(record) is Host and record.cordoned:
                    residents = filter(_may_queue, self._state.residents.get(record.id, {}).values())
                    changed |= {unit.number: unit for unit in units_of(residents)}
        draft.heard = len(draft.log)
        if changed:
            for number in changed:
                if number in self._units:
                    self._groups.leave(self._units.pop(number)[0], number)
            self._enrol(changed.values())

    def _enrol(self, units: Iterable[Unit]) -> None:
        """Queue those of these units that still exist and belong here."""
        state = self._state
        for was in units:
            lead = state.instances.get(was.members[0])
            if lead is None or lead.unit.number != was.number:
                continue
            unit = lead.unit
            key: Hashable
            if is_queued(lead):
                tier = -2 * unit.priority + (lead.state == "waiting")
                specs = [replace(member.spec, annotations={}) for member in state.members(unit)]
                key = tier, unit.terms, unit.rejected, _encode(specs)
            elif _is_on_cordon(state, lead):
                key, tier = unit.number, _LEAVING
            else:
                continue
            known = self._groups.by_key.get(key)
            amounts = known.amounts if known else _amounts(state, unit)
            self._units[unit.number] = self._groups.join(key, unit.number, tier, amounts), unit

    def _give_turn(self, draft: Draft, group: Group, unit: Unit) -> None:
        mark = draft.mark()
        try:
            if (self._leave if group.tier == _LEAVING else self._place)(draft, group, unit):
                return
        except (BrokenState, MissingPlugin):
            raise
        except Exception:  # A unit that a plug-in cannot judge must not fail every event that follows it.
            draft.note_fault()
            self._groups.park(self._alone(group, unit), [signals.ANYTHING])
        draft.rollback(mark)

    def _place(self, draft: Draft, group: Group, unit: Unit) -> bool:
        try:
            if unit.owner in self._state.policy.quotas:
                check_quota(self._state, unit.owner, group.amounts)
        except Failure:
            self._groups.park(group, [("quota", unit.owner)])
            return False
        choice = choose_again(draft, unit)
        if choice is None or (row := choice.best()) is None:
            self._park(draft, group, unit, choice)
            return False
        starts = choice.ask.terms.start and self._state.instances[unit.members[0]].state == "waiting"
        for instance in book(draft, choice.ask, row, unit, "running" if starts else "reserved"):
            draft.effects.append(("placed", {"instance": instance.id, "host": instance.host}))
        return True

    def _leave(self, draft: Draft, group: Group, unit: Unit) -> bool:
        if problem_of(draft, unit) != "cordoned":
            self._live = self._state.live(draft.now).copy()
            self._groups.park(group, [signals.LIVENESS])
            return False
        source = set_aside(draft, unit)[0].host
        choice = choose_again(draft, unit)
        if move(draft, choice, unit, source, "cordoned"):
            return True
        self._park(draft, group, unit, choice)
        return False

    def _park(self, draft: Draft, group: Group, unit: Unit, choice: Choice | None) -> None:
        watch: list[Hashable] = [("volume", id) for each in self._state.members(unit) for id in each.spec.volumes]
        if choice and choice.ask.terms.force:
            watch.append(signals.ANYTHING)  # it needs neither room nor an open host, so it cannot be screened
        elif choice:
            rules = blockers(choice)
            watch += [signals.HOST, *[signal for rule in rules for signal in rule.watch]]
            if any(rule.personal for rule in rules):
                group = self._alone(group, unit)
        if signals.LIVENESS in watch:
            self._live = self._state.live(draft.now).copy()
        self._groups.park(group, watch)

    def _alone(self, group: Group, unit: Unit) -> Group:
        """Take a unit out of its group, since what is true of it may not be of the others."""
        if group.key != unit.number:
            self._groups.leave(group, unit.number)
            group = self._groups.join(unit.number, unit.number, group.tier, group.amounts)
            self._units[unit.number] = group, unit
        return group


def _may_queue(instance: Instance) -> bool:
    return instance.host is None or instance.unit.move == "on_cordon"


def _is_on_cordon(state: State, instance: Instance) -> bool:
    if instance.host is None or instance.unit.move != "on_cordon":
        return False
    return state.fleet.hosts[state.fleet.rows[instance.host]].cordoned


def _amounts(state: State, unit: Unit) -> list[tuple[str, int]]:
    return [(name, amount) for name, amount in amounts_of(request_of(state, unit).shape) if amount]
