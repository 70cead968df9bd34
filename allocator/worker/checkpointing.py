"""When a partition takes checkpoints and applies retention. It runs beside the batch loop, which never waits for it."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable
from typing import NoReturn

import structlog
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from allocator.checkpoints import retention
from allocator.checkpoints.writing import Capture, Writer
from allocator.engine.pool import JournalError
from allocator.ledger.positions import Watermark
from allocator.services.errors import Denied, ServiceError
from allocator.worker import metrics
from allocator.worker.assignment import Assignment
from allocator.worker.partition_state import PartitionState

log = structlog.get_logger()

_REST = 20  # times as long as a checkpoint took to encode, before the next
_LULL = 0.5
_ENTRY_BYTES = 1000  # a guess, for the entries that came before this worker
_MOST_UNPRUNED = 32
_HOUR = 3600.0
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class Checkpointer:
    def __init__(self, assignment: Assignment, state: PartitionState) -> None:
        self._assignment, self._state = assignment, state
        self._trim_every = assignment.retention and min(assignment.retention / retention.STEPS, _HOUR)
        self._interval = min(assignment.tuning.checkpoint_seconds, self._trim_every or math.inf)
        self._captures: asyncio.Queue[tuple[Capture, Watermark]] = asyncio.Queue()
        self._ready = False  # to take a capture
        # As of the newest checkpoint:
        self._entries = self._journal_bytes = self._size = 0
        self._time = self._trimmed = 0.0
        self._trouble: str | None = None

    def capture_if_due(self, patience: int, is_gentle: Callable[[], bool]) -> Capture | None:
        """Call it as a batch closes, and pass what it gives to `published`. `patience` multiplies the least journal."""
        state, now = self._state, self._assignment.clock()
        least = max(patience * self._assignment.tuning.checkpoint_bytes, 2 * self._size)
        if not self._ready or state.head.entries <= self._entries:
            return None
        if state.journal_bytes - self._journal_bytes < least and now - self._time < self._interval:
            return None
        self._ready, self._journal_bytes = False, state.journal_bytes
        return Capture(state, state.plugins, now, is_gentle)

    def published(self, capture: Capture, mark: Watermark) -> None:
        self._captures.put_nowait((capture, mark))

    async def run(self) -> NoReturn:
        pause = _FIRST_PAUSE
        while True:
            try:
                await self._look()
                while True:
                    await self._take_turn()
                    pause = _FIRST_PAUSE
            except Exception as error:  # the journal is still there, so serving can go on
                self._ready = False
                self._report(error)
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def _look(self) -> None:
        """Find the newest checkpoint, and learn at once if this user may not keep any."""
        async with self._writer() as writer:
            await writer.value_at(self._assignment.topics.checkpoints, (await writer.extent()).stop)
            if len(await writer.listed()) >= _MOST_UNPRUNED:  # then none is written until this succeeds
                await retention.prune(writer, self._assignment.retention, self._assignment.clock())
            newest = (await writer.usable())[-1:]
        self._entries = newest[0].mark.head.entries if newest else 0
        self._time = newest[0].time if newest else self._assignment.clock()
        self._journal_bytes = self._state.journal_bytes - (self._state.entries - self._entries) * _ENTRY_BYTES
        self._ready = self._captures.empty()

    async def _take_turn(self) -> None:
        """Write the next checkpoint, and drop what may go. Retention does not wait for one."""
        taken = None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._trim_every):
                taken = await self._captures.get()
        async with self._writer() as writer:
            if taken:
                await self._write(writer, *taken)
            try:
                await self._trim(writer)
            finally:
                await retention.prune(writer, self._assignment.retention, self._assignment.clock())
        self._trouble = None
        if taken:
            await self._rest(_REST * taken[0].chunks.seconds)
            self._ready = True

    async def _rest(self, seconds: float) -> None:
        """It spares the traffic, so it ends early once there is none."""
        journal_bytes = None
        while seconds > 0 and journal_bytes != (journal_bytes := self._state.journal_bytes):
            await asyncio.sleep(min(seconds, _LULL))
            seconds -= _LULL

    async def _write(self, writer: Writer, capture: Capture, mark: Watermark) -> None:
        await writer.write(capture, mark)
        self._entries, self._time, self._size = mark.head.entries, capture.time, capture.size
        metrics.CHECKPOINTS.labels("written").inc()
        log.info("wrote a checkpoint", entries=mark.head.entries, bytes=capture.size)

    async def _trim(self, writer: Writer) -> None:
        seconds, now = self._assignment.retention, self._assignment.clock()
        if seconds and now - self._trimmed >= (self._trim_every or 0):
            self._trimmed = now
            if base := await retention.trim(writer, seconds, now):
                log.info("trimmed the journal", entries=base.mark.head.entries, offset=base.journal_offset)

    @contextlib.asynccontextmanager
    async def _writer(self) -> AsyncIterator[Writer]:
        assignment = self._assignment
        client = assignment.checkpoint_client()
        try:
            await client.ensure_topic()
            await client.start()
            yield Writer(client, assignment.topics, assignment.partition)
        finally:
            await asyncio.shield(client.stop())

    def _report(self, error: Exception) -> None:
        topics, cause = self._assignment.topics, str(error)
        if isinstance(error, TopicAuthorizationFailedError | Denied):
            cause = (
                "Kafka denies access: grant this user Create, DescribeConfigs, Read, Write and Delete on topic "
                + topics.checkpoints
                + (f", and Delete on topic {topics.journal}" if self._assignment.retention else "")
            )
        metrics.CHECKPOINTS.labels("failed").inc()
        if cause != self._trouble:
            foreseen = isinstance(error, KafkaError | OSError | ServiceError | JournalError)
            log.warning("checkpoints are held up, and serving goes on", cause=cause, exc_info=not foreseen)
        self._trouble = cause
