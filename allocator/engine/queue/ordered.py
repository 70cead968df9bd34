"""The pass over the waiters of a pool that has gangs, shares, backfill or an order of its own.

Each waiter has a turn, in order. With backfill, the first that does not fit is promised room. The pass starts again
when a turn changes the order or the promise: after an eviction, after a guarantee has passed the promise, and under
`fair` after every placement.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from msgspec.structs import replace

from allocator.engine.model.failure import Failure
from allocator.engine.model.host import Heartbeat
from allocator.engine.model.instance import Instance
from allocator.engine.model.policy import Policy, Rewind
from allocator.engine.model.step import AnyRecord, Step
from allocator.engine.model.unit import Backfill, Unit
from allocator.engine.queue import backfill
from allocator.engine.queue.hints import awaited_by_job, give_signals
from allocator.engine.queue.turns import Pass, Refusal, take_turn
from allocator.engine.queue.waiters import Waiters, after
from allocator.engine.scheduler import signals
from allocator.engine.scheduler.context import Standing
from allocator.engine.scheduler.jobs import Job, job_of
from allocator.engine.scheduler.kept import for_backfill
from allocator.engine.state import evictable
from allocator.engine.state.columns import Mask, lowest
from allocator.engine.state.endings import NEVER
from allocator.engine.state.store import State
from allocator.engine.state.transaction import Transaction


class OrderedQueue:
    def __init__(self, state: State) -> None:
        self._state, self._layout = state, state.layout
        self._is_stale = False  # the waiters' columns no longer hold
        self.waiters = Waiters(state)
        self._live = np.zeros(0, np.bool_)
        self._is_settled = False  # the last pass found nobody worth a turn, and nothing but heartbeats has come since
        for job in sorted({state.units[number].job for number in state.queued}):
            if state.is_queued(job):
                self.waiters.add(job)

    def is_outdated(self) -> bool:
        return self._is_stale or len(self.waiters.owners) > 2 * len(self.waiters.slots) + 64

    def serve(self, txn: Transaction, notice: Callable[[], None]) -> None:
        """`notice` must bring the transaction's news here."""
        state, waiters = self._state, self.waiters
        if (review := state.backfill.review) is not None and review <= txn.now:
            txn.put(replace(state.backfill, review=None))  # or a pass that runs out of work would be due for ever
            notice()
        if not np.array_equal(live := state.live(txn.now), self._live) or self._layout != state.layout:
            self._live, self._layout = live.copy(), state.layout
            waiters.groups.wake(signals.LIVENESS)
            waiters.hopeless[:] = False
            self._forget(waiters.present)
        if _is_heartbeat(txn) and self._is_settled and not waiters.groups.may_be_due:
            return
        sweep = _Sweep(txn, waiters, notice)
        while sweep.run():
            pass
        self._is_settled = not sweep.tried_any and txn.paused_at is None
        waiters.groups.keep_due(sweep.tried_any)
        if txn.log and not _is_heartbeat(txn):  # what was placed or evicted in this event is as any other after it
            self._forget(waiters.present)

    def notice(self, steps: Iterable[Step[AnyRecord]], now: int) -> None:
        state, waiters, jobs, units = self._state, self.waiters, set[int](), set[int]()
        is_changed, any_sleep = False, bool(waiters.groups.watch.keys())
        for step in steps:
            before = step.before
            if type(record := step.after or before) is Instance:
                is_changed = True
                if not record.placement or (type(before) is Instance and not before.placement):
                    units.add(record.unit)
            elif type(record) is Unit:
                is_changed = True
                jobs.add(record.job)
            elif type(record) is Backfill:
                waiters.failed_yielding[:] = self._is_settled = False
            elif type(record) is Heartbeat:
                if record.metrics is not None:
                    self._forget_metrics()
            else:
                is_changed = True
                self._is_stale |= _reorders(step)
            if any_sleep:
                give_signals(waiters.groups, state, now, step)
        jobs.update([state.units[number].job for number in units if number in state.units])
        if is_changed:
            self._forget(waiters.present)
            waiters.hopeless &= ~waiters.reads_others
        for job in jobs:
            if job in waiters.slots:
                waiters.remove(job)
            if state.is_queued(job) and state.first_unit(job).job == job:
                waiters.add(job)

    def _forget(self, slots: Mask) -> None:
        self.waiters.failed &= ~slots
        self.waiters.failed_yielding &= ~slots
        self._is_settled = False

    def _forget_metrics(self) -> None:
        waiters = self.waiters
        waiters.hopeless &= ~waiters.reads_metrics
        if ((waiters.failed | waiters.failed_yielding) & waiters.reads_metrics).any():
            self._forget(waiters.reads_metrics)


class _Sweep:
    def __init__(self, txn: Transaction, waiters: Waiters, notice: Callable[[], None]) -> None:
        self._txn, self._state, self._waiters, self._notice = txn, txn.state, waiters, notice
        self._pass = Pass(txn)
        self.tried_any = False

    def run(self) -> bool:
        """From the head of the queue. Says whether it must start again."""
        txn, state, waiters = self._txn, self._state, self._waiters
        # A heartbeat alone leaves the promise as it stands, or each would need an entry while some work is overdue.
        is_heartbeat = _is_heartbeat(txn)
        self._is_seeking = state.policy.queue.backfill and not is_heartbeat
        if waiters.slots:
            self._within = waiters.within()
            self._keys, self._left = waiters.keys(txn.now, self._within), waiters.present.copy()
            self._screen()
        while waiters.slots and (slot := self._next()) is not None:
            if txn.must_pause():
                return False
            job, savepoint, evicted = job_of(state, waiters.number.item(slot)), txn.savepoint(), len(txn.evicted)
            if self._worth[slot]:
                self.tried_any = True
                if not self._pass.attempt(partial(self._give_turn, slot, job)) and txn.paused_at is None:
                    (waiters.failed_yielding if self._yields[slot] else waiters.failed)[slot] = True
            if txn.savepoint() > savepoint:
                self._pass.count_changes(savepoint)
                self._notice()
                has_evicted = len(txn.evicted) > evicted or state.is_queued(job.number)
                moves_promise = state.policy.queue.backfill and (is_heartbeat or self._passes_promise(slot))
                if has_evicted or moves_promise or state.policy.queue.order == "fair":
                    return txn.paused_at is None
                if not waiters.slots:
                    break
                self._left &= waiters.present
                self._within = waiters.within()
                self._screen()
            elif self._is_seeking and self._promisable[slot]:
                self._pass.attempt(partial(self._promise, slot, job))
                if not self._is_seeking:
                    self._notice()
                    self._heed_promise()
        if self._is_seeking and not txn.must_pause():
            backfill.keep_nothing(txn)
        return False

    def _passes_promise(self, slot: int) -> bool:
        """Whether its guarantee let it take room that was promised in this pass."""
        first = None if self._is_seeking else self._state.backfill.waiter
        return first is not None and bool(self._within[slot] > self._within[self._waiters.slots[first]])

    def _next(self) -> int | None:
        slots = (self._left & (self._worth | self._promisable if self._is_seeking else self._worth)).nonzero()[0]
        if not len(slots):
            return None
        self._state.work.spend(10 + len(self._left) // 100)
        slot = int((lowest(slots, *[key.take(slots) for key in self._keys]) if len(slots) > 1 else slots)[0])
        self._left &= after(self._keys, slot)
        return slot

    def _screen(self) -> None:
        """Find those that are worth a turn, and those that could be given the promise."""
        state, waiters = self._state, self._waiters
        state.work.spend(60 + (len(waiters.slots) + len(state.fleet.rows)) // 30)
        due = waiters.groups.due().take(waiters.group)
        self._open = state.live(self._txn.now) & state.fleet.uncordoned
        self._fits = waiters.with_room(due & self._left, self._open, [])
        self._evicts = waiters.preempts & bool(len(state.evictable))
        if np.count_nonzero(self._evicts):
            table = state.evictable.table
            least = table[table[:, evictable.ROW] >= 0, evictable.PRIORITY].min()
            self._evicts &= (waiters.priority > least) | self._within
        if self._is_seeking:
            self._promisable = waiters.may_be_promised > waiters.hopeless
            if signals.QUOTA in waiters.groups.watch:
                self._promisable &= waiters.groups.watch.mask(signals.QUOTA).take(waiters.group) <= due
        self._heed_promise()

    def _heed_promise(self) -> None:
        """Find those that yield to the promise, and screen them by the room that it leaves."""
        state, waiters, promise, fits = self._state, self._waiters, self._state.backfill, self._fits & self._left
        self._yields, self._worth = np.zeros(len(fits), np.bool_), fits | self._evicts
        if not np.count_nonzero(self._worth):
            return
        if self._is_seeking or promise.waiter is None or promise.waiter not in waiters.slots:
            self._worth &= ~waiters.failed
            return
        self._yields = after(self._keys, first := waiters.slots[promise.waiter])
        if promise.time is not None:
            self._yields &= waiters.duration > promise.time - self._txn.now
        if state.policy.shares and not self._within[first]:
            self._yields &= ~self._within
        if np.count_nonzero(yielding := fits & self._yields) and (kept := for_backfill(state)):
            self._worth = (fits > yielding) | waiters.with_room(yielding, self._open, [kept]) | self._evicts
        self._worth &= ~np.where(self._yields, waiters.failed_yielding, waiters.failed)

    def _give_turn(self, slot: int, job: Job) -> None:
        txn, state, waiters, yields = self._txn, self._state, self._waiters, self._yields.item(slot)
        refusal = take_turn(txn, job, Standing(self._within.item(slot), yields), self._evicts.item(slot))
        if refusal is None:
            return
        alike = self._alike(slot, job)
        if not any(unit.number in txn.evicted for unit in job.units):
            self._park(slot, job, refusal)
        promised = state.backfill.waiter
        if yields and promised is not None and not job_of(state, promised).is_simple(state):
            alike = waiters.number == job.number
        failed = waiters.failed_yielding if yields else waiters.failed
        failed |= alike
        self._worth &= ~(alike & (self._yields == yields))

    def _promise(self, slot: int, job: Job) -> None:
        waiters = self._waiters
        try:
            outcome = backfill.keep_for(self._txn, job, self._within.item(slot), self._next_crossing())
        except Failure as failure:
            self._park(slot, job, failure)
            return
        if outcome == "kept":
            self._is_seeking = False
            return
        alike = self._alike(slot, job)
        # Nominees' room, or where the first of unlike units went, may have been all that stopped it.
        if outcome == "hopeless" and not self._state.promises and len(job.shapes) == 1:
            waiters.hopeless |= alike
        self._promisable &= ~alike & (outcome == "hopeless" or len(self._state.endings) > 0)

    def _park(self, slot: int, job: Job, refusal: Refusal) -> None:
        """Let the job's equals sleep, if it is known what they must wait for."""
        waiters = self._waiters
        if (awaited := awaited_by_job(self._state, job, refusal)) is not None:
            waiters.groups.park(group := waiters.group_of(slot), awaited.signals, awaited.reach)
            others = waiters.group != group.slot
            self._fits &= others
            self._worth &= others | self._evicts
            if self._is_seeking and signals.QUOTA in awaited.signals:
                self._promisable &= others

    def _alike(self, slot: int, job: Job) -> Mask:
        """The waiters that would get the same answer."""
        state, waiters = self._state, self._waiters
        has_equals = job.is_simple(state) and not state.promises and not self._txn.evicted
        column = waiters.group if has_equals else waiters.number
        alike: Mask = column == column[slot]
        return alike & waiters.present

    def _next_crossing(self) -> int:
        """When `max_wait` next puts a waiter ahead."""
        settings, waiters = self._state.policy.queue, self._waiters
        if settings.max_wait is None or settings.order not in ("shortest", "fair"):
            return NEVER
        times = waiters.since[waiters.present] + backfill.patience(self._state)
        return int(times[times > self._txn.now].min(initial=NEVER))


def _reorders(step: Step[AnyRecord]) -> bool:
    if isinstance(was := step.before, Policy) and isinstance(now := step.after, Policy):
        return (was.queue, was.shares, was.constraints, was.rank) != (now.queue, now.shares, now.constraints, now.rank)
    return isinstance(step.record, Rewind)


def _is_heartbeat(txn: Transaction) -> bool:
    return bool(txn.log) and all(type(step.record) is Heartbeat for step in txn.log)
