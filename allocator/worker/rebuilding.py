"""Rebuilding Redis from a checkpoint, at a cost that goes by the pools' size and not by the journal's length.

Redis is written only once the checkpoint and the journal after it have led to the published head, and then in one
step. So a bad checkpoint leaves no trace.
"""

import asyncio
from contextlib import aclosing

import structlog
from msgspec.structs import replace

from allocator.checkpoints.manifest import Checkpoint
from allocator.checkpoints.reading import Checkpoints
from allocator.engine.pool import JournalError
from allocator.ledger.ledger import Ledger
from allocator.ledger.locks import LockTable, lock_changes
from allocator.ledger.positions import Head, Receipt, Watermark
from allocator.worker import metrics
from allocator.worker.assignment import Assignment
from allocator.worker.partition_state import PartitionState
from allocator.worker.snapshots import Snapshot

log = structlog.get_logger()

_INSTANCES_AT_ONCE = 500


class Rebuild:
    """`problems` says afterwards why any checkpoints were passed over."""

    def __init__(self, assignment: Assignment, receipt: Receipt | None, journal: range) -> None:
        self._assignment, self._receipt, self._journal = assignment, receipt, journal
        self.problems: list[str] = []

    async def load(self, past: int) -> tuple[PartitionState, Watermark, LockTable] | None:
        """The state at the journal's end, from the newest sound checkpoint that has more than `past` entries."""
        assignment = self._assignment
        client = assignment.checkpoint_client()
        checkpoints = Checkpoints(client, assignment.topics, assignment.partition)
        self.problems = checkpoints.problems
        try:
            await client.start()
            tried = None
            while (usable := await checkpoints.usable()) != tried:  # a replaced worker may have moved them meanwhile
                for checkpoint in reversed(tried := usable):
                    if checkpoint.mark.head.entries > past and (loaded := await self._try(checkpoints, checkpoint)):
                        return loaded
            return None
        finally:
            await asyncio.shield(client.stop())
            for problem in self.problems:
                log.warning("passed over a checkpoint", cause=problem)

    async def _try(
        self, checkpoints: Checkpoints, checkpoint: Checkpoint
    ) -> tuple[PartitionState, Watermark, LockTable] | None:
        state, is_loaded = PartitionState(self._assignment.new_pool), False
        with checkpoints.passing_over(self._journal, checkpoint):
            await checkpoints.load(checkpoint, into=state)
            is_loaded = True
        if is_loaded:
            with checkpoints.passing_over_damage(checkpoint):
                return state, await self._follow(checkpoints, checkpoint, state), await locks_of(state)
        return None

    async def _follow(self, checkpoints: Checkpoints, checkpoint: Checkpoint, state: PartitionState) -> Watermark:
        mark = replace(checkpoint.mark, reservations_end=None)  # the topic has gone on since
        state.head, state.plugins = mark.head, dict(checkpoint.plugins)
        async with aclosing(checkpoints.lines(mark.journal_offset, self._journal.stop)) as batches:
            async for lines in batches:
                for line, record in lines:
                    _, _, mark = state.fold_published(line, record, mark)
                await asyncio.sleep(0)
        receipt = self._receipt
        if receipt and receipt.head.entries >= mark.head.entries and receipt.head != mark.head:
            raise JournalError(f"it does not lead to the {receipt.head.entries} entries that were published")
        return mark


async def install(ledger: Ledger, before: Head, state: PartitionState, mark: Watermark, locks: LockTable) -> None:
    token, manifest = await Snapshot(state).draft(ledger, mark)
    await ledger.install(token, before, manifest, locks)
    metrics.REBUILT.inc(max(mark.head.entries - before.entries, 0))


async def locks_of(state: PartitionState) -> LockTable:
    locks = LockTable()
    for name, pool in state.pools.items():
        steps = pool.holdings().steps
        for first in range(0, len(steps), _INSTANCES_AT_ONCE):
            locks.apply(lock_changes(name, steps[first : first + _INSTANCES_AT_ONCE]))
            await asyncio.sleep(0)
    return locks
