"""The one way to start on a partition: for a new owner, and after any failure.

The journal topic is the truth, and Redis may be on either side of it:

    snapshot ── Redis's mark ── end of the journal topic ── Redis's head
             fold from Redis   fold from Kafka, and give   committed but unpublished: these wait,
                               Redis whatever it lacks     and answer their records when those come again

A Redis that is behind a checkpoint, or that has an entry which the journal has otherwise, is replaced whole instead:
see `rebuilding.py`.
The caller has already fenced the last owner, so the topic's end stands still.
"""

import contextlib
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from allocator.engine.pool import JournalError
from allocator.ledger.ledger import Stored
from allocator.ledger.locks import LockChange, LockTable, lock_changes
from allocator.ledger.positions import Fenced, Head, Manifest, Receipt, Untrusted, Watermark, decode
from allocator.services.errors import ServiceError
from allocator.services.fetching import Record
from allocator.services.journal_topic import Joiner
from allocator.services.reader import Reader
from allocator.worker import metrics, snapshots
from allocator.worker.assignment import Assignment
from allocator.worker.partition_state import PartitionState, filing
from allocator.worker.reading import fetches
from allocator.worker.rebuilding import Rebuild, install, locks_of
from allocator.worker.tasks import Pace

log = structlog.get_logger()


@dataclass
class Recovered:
    state: PartitionState  # as of `published`
    published: Watermark
    unpublished: deque[bytes]
    ledger_head: Head
    committed: tuple[int, str] | None  # the group's offset and its metadata


def changed_partition_count(before: int, now: int) -> Untrusted:
    return Untrusted(
        f"the partition count changed from {before} to {now}, which gives pools other homes: "
        f"restore the topics with {before} partitions, or start afresh under another prefix"
    )


async def recover(assignment: Assignment, reader: Reader, loaded: PartitionState | None = None) -> Recovered:
    """`loaded` was read from Redis before the last owner was fenced."""
    partition, ledger = assignment.partition, assignment.ledger
    await ledger.check_server()
    committed = await reader.committed([partition])
    stored = await ledger.read()

    async def load(start: PartitionState | None) -> Recovered:
        try:
            return await _Recovery(assignment, reader, stored, start).run(committed.get(partition))
        except (ServiceError, JournalError):
            # What looks like damage is none if the ground moved while we were reading.
            if await ledger.read() != stored or await reader.committed([partition]) != committed:
                raise Fenced("Redis or Kafka changed while the partition was loading") from None
            raise

    with contextlib.suppress(Untrusted):  # it may also have moved and come back, so damage must be seen twice
        return await load(loaded)
    return await load(None)


async def requests_match(assignment: Assignment, reader: Reader, mark: Watermark) -> bool:
    """Whether the requests topic is still the one that the mark's offset refers to."""
    topic, partition = assignment.topics.requests, assignment.partition
    kept = await reader.extent(topic, partition)
    if mark.time is None or mark.offset - 1 not in kept:
        return mark.offset <= kept.stop
    last = await reader.peek(topic, partition, mark.offset - 1)
    return last is not None and last.time == mark.time


class _Recovery:
    def __init__(self, assignment: Assignment, reader: Reader, stored: Stored, loaded: PartitionState | None) -> None:
        self._assignment, self._reader, self._stored = assignment, reader, stored
        self._ledger, self._partition, self._topics = assignment.ledger, assignment.partition, assignment.topics
        self._state = loaded or PartitionState(assignment.new_pool)
        self._pace = Pace()
        self._ledger_head = stored.head
        self._tail: deque[bytes] = deque()  # read from Redis, and not yet folded
        marks = [stored.mark, stored.manifest and stored.manifest.mark]
        self._mark = max(
            (mark for mark in marks if mark),
            key=lambda mark: (mark.head.entries, mark.offset),
            default=Watermark(partitions=assignment.partitions),
        )

    async def run(self, committed: tuple[int, str] | None) -> Recovered:
        offset, metadata = committed or (None, "")
        # An offset that an operator's tool has set comes with no receipt.
        receipt = decode(metadata, Receipt, "the committed offset's metadata") if metadata.startswith("{") else None
        for earlier in (self._mark, receipt):
            if earlier and earlier.partitions != self._assignment.partitions:
                raise changed_partition_count(earlier.partitions, self._assignment.partitions)

        if not await self._rebuild_from_checkpoint(receipt):
            await self._load_from_redis()
            await self._follow_journal(receipt)
        self._state.restoring = dict(self._mark.restoring)
        if receipt and offset is not None and receipt.head == self._state.head:
            self._mark = replace(self._mark, offset=offset, time=receipt.time)
        elif receipt and receipt.head.entries >= self._state.head.entries:
            raise self._journal_is_short(f"does not lead to the {receipt.head.entries} entries that were published")
        if receipt and receipt.reservations_end is not None:
            self._mark = replace(self._mark, reservations_end=receipt.reservations_end)
        await self._find_place_in_requests(chosen=None if receipt else offset)
        return Recovered(self._state, self._mark, await self._unpublished(), self._ledger_head, committed)

    async def _rebuild_from_checkpoint(self, receipt: Receipt | None) -> bool:
        """False if Redis and the journal after it are the shorter way, or the only one."""
        kept, head, mark = (
            await self._reader.extent(self._topics.journal, self._partition),
            self._stored.head,
            self._mark,
        )
        stranded = kept.start > mark.journal_offset and not (receipt and receipt.head == mark.head)
        behind = receipt.head.entries > head.entries if receipt else kept.stop > mark.journal_offset + 1
        if not (stranded or behind):
            return False
        self._unload()
        rebuild = Rebuild(self._assignment, receipt, kept)
        if loaded := await rebuild.load(past=(mark.head if stranded else head).entries):
            self._state, self._mark, locks = loaded
            if self._mark.partitions != self._assignment.partitions:
                raise changed_partition_count(self._mark.partitions, self._assignment.partitions)
            await self._replace_redis(locks)
            rebuilt = max(self._mark.head.entries - head.entries, 0)
            log.warning("Redis was behind Kafka, and was rebuilt from a checkpoint", entries=rebuilt)
        elif stranded:
            raise self._journal_is_short(
                f"has lost its records before offset {kept.start}, which Redis lacks too, and no checkpoint can be used"
                + "".join(f" ({problem})" for problem in rebuild.problems[:3])
            )
        return loaded is not None

    async def _replace_redis(self, locks: LockTable) -> None:
        await install(self._ledger, self._stored.head, self._state, self._mark, locks)
        self._ledger_head = self._mark.head
        self._tail.clear()

    def _unload(self) -> None:
        self._state.pools.clear()  # the caller may still hold the state
        self._state = PartitionState(self._assignment.new_pool)
        self._tail.clear()

    async def _load_from_redis(self) -> None:
        if self._state.entries:
            with contextlib.suppress(Untrusted):  # Redis has been trimmed or rolled back since
                await self._fold_to_mark(None)
                return
            self._unload()
        await self._fold_to_mark(self._stored.manifest)

    async def _fold_to_mark(self, manifest: Manifest | None) -> None:
        state = self._state
        try:
            if manifest:
                await snapshots.restore(state, self._ledger, manifest)
            for folded in range(state.head.entries, self._mark.head.entries):
                entry = await self._next_in_tail(folded)
                state.fold(filing(entry).pool, entry)
                if self._pace.is_due():
                    await self._pace.give_way()
        except JournalError as error:
            raise self._ledger.damaged(str(error)) from error
        if state.head != self._mark.head:
            raise self._ledger.damaged("its entries do not lead to its mark")

    async def _next_in_tail(self, folded: int) -> bytes:
        if not self._tail:
            self._tail += await self._ledger.read_tail(folded)
        if not self._tail:
            raise self._ledger.damaged(f"its tail ends at entry {folded}, before its head")
        return self._tail.popleft()

    async def _follow_journal(self, receipt: Receipt | None) -> None:
        """Fold what was published after the mark, and write to Redis the part that it lacks."""
        state = self._state
        entries: list[bytes] = []
        locks: list[LockChange] = []
        size = 0
        published = self._published_entries(receipt)
        async for entry, record in published:
            in_redis = state.head.entries < self._stored.head.entries
            if in_redis and await self._next_in_tail(state.head.entries) != entry:
                await self._leave_fork((entry, record), published, receipt)
                return
            pool, outcome, self._mark = state.fold_published(entry, record, self._mark)
            if not in_redis:
                entries.append(entry)
                locks += lock_changes(pool, outcome.steps)
                size += len(entry)
            if size >= self._assignment.tuning.batch_bytes:
                await self._rebuild(entries, locks)
                entries, locks, size = [], [], 0
            if self._pace.is_due():
                await self._pace.give_way()
        if entries:
            await self._rebuild(entries, locks)
        if rebuilt := self._ledger_head.entries - self._stored.head.entries:
            log.warning("Redis was behind Kafka, and was rebuilt from the journal topic", entries=rebuilt)

    async def _leave_fork(
        self, first: tuple[bytes, Record], rest: AsyncIterator[tuple[bytes, Record]], receipt: Receipt | None
    ) -> None:
        """Redis went back to a batch that was never published, and whose events have been decided again since."""
        state, number = self._state, self._state.head.entries + 1
        damage = self._ledger.damaged(f"its entry {number} is not the one that was published")
        try:
            _, _, self._mark = state.fold_published(*first, self._mark)
        except JournalError as error:  # so they part sooner, and what Redis gave until here is in doubt too
            raise damage from error
        async for entry, record in rest:
            _, _, self._mark = state.fold_published(entry, record, self._mark)
            if self._pace.is_due():
                await self._pace.give_way()
        if not (receipt and receipt.head == state.head):
            raise damage
        await self._replace_redis(await locks_of(state))
        log.warning("Redis held entries that were never published, and was rebuilt", first=number)

    async def _published_entries(self, receipt: Receipt | None) -> AsyncIterator[tuple[bytes, Record]]:
        """Each entry after the mark, with its last record."""
        offset = self._mark.journal_offset
        kept = await self._reader.extent(self._topics.journal, self._partition)
        if kept.stop < offset:
            raise self._journal_is_short(f"ends before the {self._mark.head.entries} entries that Redis saw published")
        if kept.start > offset:
            if receipt and receipt.head == self._mark.head:
                return
            raise Fenced("the journal was trimmed while the partition was loading")
        joiner = Joiner()
        async for records in fetches(self._reader, self._topics.journal, self._partition, range(offset, kept.stop)):
            for record in records:
                if (entry := joiner.add(record.value, record.headers)) is not None:
                    yield entry, record
        joiner.finish()

    async def _rebuild(self, entries: list[bytes], locks: list[LockChange]) -> None:
        await self._ledger.commit(self._ledger_head, self._state.head, entries, locks, self._mark)
        self._ledger_head = self._state.head
        metrics.REBUILT.inc(len(entries))
        if snapshots.is_due(self._state, self._assignment.tuning.least_tail_bytes):
            await snapshots.Snapshot(self._state).write(self._ledger, self._mark)

    async def _find_place_in_requests(self, chosen: int | None) -> None:
        """Check that the mark's offset means what it did. An operator's `chosen` offset counts only if it does not."""
        topic, mark = self._topics.requests, self._mark
        kept = await self._reader.extent(topic, self._partition)
        if not await requests_match(self._assignment, self._reader, mark):
            if chosen is None or chosen > kept.stop:
                raise Untrusted(
                    f"topic {topic} no longer has the request that was answered last, at offset {mark.offset - 1}: "
                    "if the topic was made again, stop the workers and set their group's offsets to the first "
                    "unanswered request with kafka-consumer-groups.sh --reset-offsets"
                )
            self._mark = replace(mark, offset=chosen, time=None)
        if self._mark.offset < kept.start:
            log.warning("any unread requests at these offsets have expired", start=self._mark.offset, end=kept.start)
            self._mark = replace(mark, offset=kept.start, time=None)

    async def _unpublished(self) -> deque[bytes]:
        head = self._state.head
        wanted = self._ledger_head.entries - head.entries
        while len(self._tail) < wanted and (more := await self._ledger.read_tail(head.entries + len(self._tail))):
            self._tail += more
        if head.after([filing(entry).hash for entry in self._tail]) != self._ledger_head:
            raise self._ledger.damaged("its entries do not lead to its head")
        return self._tail

    def _journal_is_short(self, how: str) -> Untrusted:
        return Untrusted(
            f"topic {self._topics.journal} {how}: if Kafka lost data, restore it from a backup; "
            "if this Kafka is new, or another deployment shares this Redis, give it an empty Redis or another prefix"
        )
