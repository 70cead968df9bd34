"""The pass over the queue.

Where priority and age alone give the order, equal waiters take their turns as a group. Other pools' waiters are served
by `ordered`. Units that are due to leave a cordoned host come last in either.
"""

from collections.abc import Hashable, Iterable
from functools import partial

import msgspec
import numpy as np
from msgspec.structs import replace

from allocator.engine.disruption.following import affinities
from allocator.engine.disruption.moves import context_again, leave_cordon, problem_of
from allocator.engine.model.failure import Failure
from allocator.engine.model.host import Host
from allocator.engine.model.instance import Instance
from allocator.engine.model.step import AnyRecord, Step
from allocator.engine.model.unit import Backfill, Unit
from allocator.engine.queue.backfill import keep_nothing
from allocator.engine.queue.hints import give_signals, signals_awaited
from allocator.engine.queue.order import LEAVING, by_tier, tier_of
from allocator.engine.queue.ordered import OrderedQueue
from allocator.engine.queue.turns import Pass
from allocator.engine.queue.wakeups import Group, Groups, Turn
from allocator.engine.scheduler import signals
from allocator.engine.scheduler.admission import admit
from allocator.engine.scheduler.binding import bind_from_queue
from allocator.engine.scheduler.filtering import FilterResult
from allocator.engine.scheduler.pipeline import Plan, schedule
from allocator.engine.scheduler.quotas import amounts_of
from allocator.engine.state.store import State
from allocator.engine.state.transaction import Transaction

_NO_PROMISE = Backfill()
_TURN = 80  # steps of work, to find whose it is and to take in what came of it

_encode = msgspec.json.Encoder(order="sorted").encode


class Queue:
    def __init__(self, state: State) -> None:
        self._state = state
        self._groups = Groups(state)
        self._units: dict[int, Group] = {}
        self._live = np.zeros(0, np.bool_)
        self._ordered = OrderedQueue(state) if _needs_order(state) else None
        self._enqueue(by_tier(state))

    def is_outdated(self) -> bool:
        return self._ordered.is_outdated() if self._ordered else _needs_order(self._state)

    def serve(self, txn: Transaction) -> None:
        """Place, in order, each unit that fits when its turn comes."""
        groups = self._groups
        self.notice(txn.news(), txn.now)
        if not txn.state.policy.queue.backfill and txn.state.backfill != _NO_PROMISE:
            keep_nothing(txn)
        if self._ordered:
            self._ordered.serve(txn, lambda: self.notice(txn.news(), txn.now))
            self.notice(txn.news(), txn.now)
        if signals.LIVENESS in groups.watch and not np.array_equal(live := self._state.live(txn.now), self._live):
            self._live = live.copy()
            groups.wake(signals.LIVENESS)
        if not groups.may_be_due:
            return
        turn: Turn | None = None
        this_pass = Pass(txn)
        while (due := groups.next_after(turn)) and not txn.must_pause():
            group, number = due
            turn, savepoint, unit = (group.tier, number), txn.savepoint(), self._state.units[number]
            action = partial(self._leave if group.tier == LEAVING else self._place, txn, group, unit)
            if not this_pass.attempt(action) and txn.paused_at is None:
                groups.park(self._alone(group, unit), [signals.ANYTHING, signals.LIVENESS])
            txn.state.work.spent += _TURN
            this_pass.count_changes(savepoint)
            self.notice(txn.news(), txn.now)
        if txn.paused_at is not None:
            groups.defer_all_due()
        groups.end_pass(tried_any=turn is not None)

    def notice(self, steps: list[Step[AnyRecord]], now: int) -> None:
        """Take in changes to the state: who has joined or left the queue, and who is worth trying again."""
        state, changed = self._state, set()
        if self._ordered and steps:
            self._ordered.notice(steps, now)
            if not (self._units or state.fleet.cordoned):
                return
        for step in steps:
            if self._units:
                give_signals(self._groups, state, now, step)
            for record in (step.before, step.after):
                if type(record) is Instance:
                    changed.add(record.unit)
                elif type(record) is Unit:
                    changed.add(record.number)
                elif type(record) is Host and record.cordoned:
                    changed.update([each.unit for each in state.residents.get(record.id, {}).values()])
        for number in changed:
            if number in self._units:
                self._groups.leave(self._units.pop(number), number)
            unit = state.units.get(number)
            if unit and (number in state.queued or unit.spec.move == "on_cordon"):
                self._enqueue((unit,))

    def _enqueue(self, units: Iterable[Unit]) -> None:
        state = self._state
        for unit in units:
            if (tier := tier_of(state, unit)) is None or (self._ordered and tier != LEAVING):
                continue
            key: Hashable = unit.number
            if tier != LEAVING:
                specs = [replace(member.spec, annotations={}) for member in state.members(unit)]
                key = tier, _encode((unit.spec, unit.rejected, unit.promise, specs))
            known = self._groups.by_key.get(key)
            amounts = known.amounts if known else _amounts(state, unit)
            self._units[unit.number] = self._groups.join(key, unit.number, tier, amounts)

    def _place(self, txn: Transaction, group: Group, unit: Unit) -> None:
        try:
            plan = schedule(txn, admit(context_again(txn, unit), quota=True))
        except Failure as failure:
            self._park(txn, group, unit, None, [("quota", unit.spec.owner)] if failure.reason == "quota" else [])
            return
        if isinstance(plan, Plan):
            bind_from_queue(txn, plan, unit)
        else:
            self._park(txn, group, unit, plan, [])

    def _leave(self, txn: Transaction, group: Group, unit: Unit) -> None:
        if problem_of(self._state, txn.now, unit) != "cordoned":
            self._park(txn, group, unit, None, [signals.LIVENESS])
        elif leave_cordon(txn, unit):
            return
        elif affinities(self._state, unit):  # whether its group can follow depends on too much to list
            self._park(txn, group, unit, None, [signals.ANYTHING, signals.LIVENESS])
        else:
            savepoint = txn.savepoint()
            txn.set_aside(self._state.members(unit))
            try:
                self._park(txn, group, unit, FilterResult(admit(context_again(txn, unit), quota=False)), [])
            except Failure:
                self._park(txn, group, unit, None, [])
            txn.rollback(savepoint)

    def _park(
        self, txn: Transaction, group: Group, unit: Unit, refusal: FilterResult | None, watch: list[Hashable]
    ) -> None:
        if unit.number in txn.evicted:  # the host that it came from opens to it after this event
            self._groups.defer(self._alone(group, unit))
            return
        watch += [("volume", id) for each in self._state.members(unit) for id in each.spec.volumes]
        reach = None
        if refusal:
            awaited, personal, reach = signals_awaited(refusal)
            watch += awaited
            if personal:
                group = self._alone(group, unit)
        if signals.LIVENESS in watch:
            self._live = self._state.live(txn.now).copy()
        self._groups.park(group, watch, reach)

    def _alone(self, group: Group, unit: Unit) -> Group:
        """Take a unit out of its group, since what is true of it may not be of the others."""
        if group.key != unit.number:
            self._groups.leave(group, unit.number)
            group = self._units[unit.number] = self._groups.join(unit.number, unit.number, group.tier, group.amounts)
        return group


def _amounts(state: State, unit: Unit) -> list[tuple[str, int]]:
    return [(name, amount) for name, amount in amounts_of(state.request_of(unit).template) if amount]


def _needs_order(state: State) -> bool:
    return bool(state.queued_gangs) or not state.policy.is_first_come
