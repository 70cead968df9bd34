"""One waiter's turn: it is placed if it fits, and may evict if it does not."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from allocator.engine.disruption.gang_preemption import preempt_for_gang
from allocator.engine.disruption.moves import context_again
from allocator.engine.disruption.preemption import preempt
from allocator.engine.model.failure import Failure
from allocator.engine.scheduler.admission import admit
from allocator.engine.scheduler.binding import bind_from_queue
from allocator.engine.scheduler.context import Standing
from allocator.engine.scheduler.filtering import FilterResult
from allocator.engine.scheduler.gangs import GangSearch
from allocator.engine.scheduler.jobs import Job
from allocator.engine.scheduler.pipeline import Plan, schedule
from allocator.engine.state.transaction import BrokenState, Transaction
from allocator.protocol.limits import MAX_PASS_BYTES
from allocator.protocol.plugins import MissingPlugin

Refusal = FilterResult | Failure  # of a gang, its first unit's


class Pass:
    """What bounds the turns of one pass over the queue."""

    def __init__(self, txn: Transaction) -> None:
        self._txn, self._allowance = txn, MAX_PASS_BYTES

    def attempt(self, action: Callable[[], None]) -> bool:
        """As `Transaction.attempt`. A unit that a plug-in cannot judge must not fail every event that follows it."""
        txn, savepoint = self._txn, self._txn.savepoint()
        try:
            return txn.attempt(action)
        except (BrokenState, MissingPlugin):
            raise
        except Exception:
            txn.note_fault()
            txn.rollback(savepoint)
            return False

    def count_changes(self, savepoint: int) -> None:
        """The pass pauses once it has changed as much as one entry should hold."""
        self._allowance -= self._txn.stored_bytes(savepoint, self._allowance)
        if self._allowance <= 0:
            self._txn.pause()


def take_turn(txn: Transaction, job: Job, standing: Standing, may_evict: bool) -> Refusal | None:
    """None if it is now placed, or nominated. Otherwise nothing has changed."""
    return (_of_unit if job.name is None else _of_gang)(txn, job, standing, may_evict)


def _of_unit(txn: Transaction, job: Job, standing: Standing, may_evict: bool) -> Refusal | None:
    unit, refusal = job.units[0], None
    ctx = context_again(txn, unit)
    ctx.standing = standing
    try:
        plan = schedule(txn, admit(ctx, quota=True))
    except Failure as failure:
        if not (may_evict and failure.reason == "quota" and txn.state.policy.queue.preempt):
            return failure
        refusal, outcome = failure, preempt(txn, ctx, None, spare_new=True)
    else:
        outcome = plan if isinstance(plan, Plan) else preempt(txn, ctx, plan, spare_new=True) if may_evict else None
        if outcome is None and isinstance(plan, FilterResult):
            return plan
    if isinstance(outcome, Plan):
        bind_from_queue(txn, outcome, unit)
    elif outcome:
        txn.put(replace(unit, promise=outcome))
    return None if outcome else refusal


def _of_gang(txn: Transaction, job: Job, standing: Standing, may_evict: bool) -> Refusal | None:
    search = GangSearch(txn, job, standing, partial(bind_from_queue, txn))
    if search.place() or (may_evict and preempt_for_gang(search)):
        return None
    try:
        return search.past_quota() or search.first
    except Failure as failure:
        return failure
