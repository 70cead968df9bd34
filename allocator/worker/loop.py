"""The batch loop.

    requests ─▶ decide ─▶ the open batch ─▶ commit to Redis ─▶ publish to Kafka

Deciding fills the open batch while the one before it is being settled, so batches are small when traffic is light and
large when it is heavy, and none waits for requests to arrive. The state therefore runs ahead of what is stored.
That is safe because nobody sees a decision until it is published, and any doubt about what is stored throws the
state away.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import NoReturn

import structlog

from allocator.ledger.positions import Fenced, Head, Watermark
from allocator.protocol.parsing.parser import Parsed
from allocator.services import redis
from allocator.services.fetching import Record
from allocator.services.reader import Reader
from allocator.worker import metrics, snapshots
from allocator.worker.assignment import Assignment
from allocator.worker.batch import Batch
from allocator.worker.checkpointing import Checkpointer
from allocator.worker.intake import Intake
from allocator.worker.measuring import Measurer
from allocator.worker.parsing import Request, parsed, request, unparsed
from allocator.worker.poison import STRIKES, PoisonGuard
from allocator.worker.recovery import Recovered, requests_match
from allocator.worker.retrying import Retrier
from allocator.worker.runner import Runner
from allocator.worker.settling import Settler
from allocator.worker.tasks import end_all
from allocator.worker.ticks import Ticks

log = structlog.get_logger()

_TICK_INTERVAL = 0.2
_IDLE_INTERVAL = 1.0
_STALL_LOG_EVERY = 30
_SLICE = 0.02  # seconds of deciding at a time: each turn of the event loop costs the CPU its caches
_TURNS = 6  # of the event loop after a slice, for the next small step of a transaction to be taken whole
_PUT_OFF = 4  # times as much journal before a snapshot or a checkpoint, while there is a backlog
_BACKLOG_BATCH = 0.5  # seconds of deciding: in a backlog, smaller batches would spend the core on transactions


class BatchLoop:
    def __init__(
        self,
        assignment: Assignment,
        reader: Reader,
        recovered: Recovered,
        settler: Settler,
        retrier: Retrier,
        guard: PoisonGuard,
        note_stall: Callable[[str | None, float], None],
    ) -> None:
        self._assignment, self._reader, self._settler, self._retrier = assignment, reader, settler, retrier
        self._guard, self._note_stall = guard, note_stall
        self._runner = Runner(assignment.tuning.blocking_seconds, assignment.tuning.slow_seconds, self._report_stall)
        self._now = asyncio.get_running_loop().time
        self._state = recovered.state
        self._queue_depths = {name: pool.waiting for name, pool in self._state.pools.items() if pool.waiting}
        self._unpublished = recovered.unpublished
        self._ticks = Ticks(assignment, reader, self._state)
        self._measurer = Measurer(self._state, metrics.FLEET)
        self._checkpointer = Checkpointer(assignment, self._state)
        self._intake = Intake(assignment, self._state, self._unpublished)
        self._batch = Batch(assignment)
        self._torn = False  # stays set after a failure in mid-request, when the batch and the state may disagree
        self._is_behind = False
        self._has_work = asyncio.Event()
        self._moved_on = asyncio.Event()  # a batch was closed, or published
        self._snapshots: asyncio.Queue[tuple[snapshots.Snapshot, Watermark]] = asyncio.Queue()
        self._writing_snapshot = False
        self.settling = asyncio.Lock()  # whoever holds it can stop the loop between batches
        self.has_answered = False
        self.is_leaving = False  # then the snapshot in Redis is left as it is, since the successor is reading it

    @property
    def entries(self) -> int:
        return self._state.entries

    @property
    def size(self) -> int:
        """It may be read while the partition's thread decides."""
        states = [pool.state for pool in self._state.pools.copy().values()]
        return sum(len(state.instances) + len(state.fleet.hosts) for state in states)

    async def run(self) -> None:
        """Serve until cancelled, or until anything fails."""
        jobs = (self._decide_requests, self._settle_batches, self._write_snapshots, self._send_ticks, self._look_in)
        tasks = [asyncio.create_task(job()) for job in (*jobs, self._settler.watch_topics, self._checkpointer.run)]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended = next(task for task in tasks if task.done())
        finally:
            try:
                await end_all(tasks)
            finally:
                self._runner.close()
                self._measurer.close()
                self._state.pools.clear()  # a traceback could keep them alive while their successors load
        if ended.cancelled():
            raise ConnectionError("a request was abandoned")
        ended.result()

    async def _decide_requests(self) -> NoReturn:
        topic, partition, guard = self._assignment.topics.requests, self._assignment.partition, self._guard
        offset = taken = self._settler.published.offset
        lag = 0
        while True:
            fetched = await self._retrier.call(
                partial(self._reader.fetch, topic, partition, offset), self._check_requests
            )
            last_lag, lag = lag, fetched.end_offset - offset
            self._is_behind = max(last_lag, lag) >= self._assignment.tuning.batch_records
            metrics.lag(partition, lag)
            while guard.is_wary(taken, fetched.end_offset) and (record := next(fetched.records, None)):
                await self._take_alone(record)
                taken = record.offset + 1
                await self._give_way()
            await guard.rest()
            requests = parsed(fetched.records)
            while fetched.next_offset > offset and await self._take(requests):
                await self._give_way()
            if self._batch.requests:
                self._has_work.set()
            offset = fetched.next_offset
            guard.has_read(offset, taken)

    async def _check_requests(self) -> None:
        if not await requests_match(self._assignment, self._reader, self._settler.published):
            raise Fenced("the requests topic has lost records")

    async def _give_way(self) -> None:
        if self._must_wait() or self._batch.decide_seconds >= _BACKLOG_BATCH:
            self._has_work.set()
        if self._must_wait():
            await self._guard.rest()
        for _ in range(_TURNS if self.settling.locked() else 1):
            await asyncio.sleep(0)
        while self._must_wait():
            self._moved_on.clear()
            await self._moved_on.wait()

    def _must_wait(self) -> bool:
        """The first batch after a start is published before more is decided, so that each start gets somewhere."""
        return self._batch.is_full() or not self.has_answered

    async def _take_alone(self, record: Record) -> None:
        guard, strikes = self._guard, self._guard.strikes(record)
        if len(strikes) >= STRIKES:
            await guard.rest()
            refused = unparsed(record) if "parsing" in strikes else request(record)
            log.warning("passing over an event that kills its worker", pool=refused[1].pool, id=refused[1].id)
            await self._take(iter([refused]), abandon=True)
        elif strikes:
            await guard.rest()
            async with self._assignment.suspects:  # or it could be blamed for another partition's event
                await guard.begin(record, "parsing")
                suspect = await self._runner.run(partial(request, record))
                await guard.begin(record, "deciding")
                await self._take(iter([suspect]))
                await guard.rest()
        else:
            await guard.begin(record, "deciding")
            await self._take(parsed(iter([record])))
        await guard.survived(record)

    async def _take(self, requests: Iterator[Request], abandon: bool = False) -> bool:
        """Take requests until the time is up or the batch is full. False if there were none left."""
        took = await self._take_slice(requests, abandon)
        while put_off := self._intake.put_off:
            self._note_changed({put_off[1].pool})
            await self._give_way()
            took = await self._take_slice(iter([put_off]), abandon)
        return took

    async def _take_slice(self, requests: Iterator[Request], abandon: bool) -> bool:
        batch, started = self._batch, self._now()
        self._torn = True
        taken = await self._runner.run(partial(self._intake.take, requests, batch, started + _SLICE, abandon))
        self._torn = False
        self._note_changed({event.pool for _, event in taken})
        for record, event in taken:
            if isinstance(event, Parsed) and event.type == "tick":
                self._ticks.arrived(event.pool, record)
        batch.decide_seconds += self._now() - started
        return bool(taken)

    def _note_changed(self, pools: set[str]) -> None:
        """Nothing looks at a pool but after its own events, so idle ones cost nothing."""
        for name in pools & self._state.pools.keys():
            self._ticks.changed(name)
            self._measurer.changed(name)
            if waiting := self._state.pools[name].waiting:
                self._queue_depths[name] = waiting
            else:
                self._queue_depths.pop(name, None)

    def _report_stall(self, seconds: float | None) -> None:
        if seconds is None:
            log.info("the slow event is decided")
            self._note_stall(None, 0)
            return
        cause = "checking the next events"
        if in_hand := self._intake.in_hand:
            record, event = in_hand
            cause = f"deciding event {event.id!r} of pool {event.pool}, at offset {record.offset}"
        if round(seconds / self._assignment.tuning.slow_seconds) % _STALL_LOG_EVERY == 1:
            log.warning("a slow event holds up this partition", cause=cause, seconds=seconds)
        self._note_stall(cause, seconds)

    async def _settle_batches(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            await self._runner.until_idle()
            async with self.settling:
                if self._torn:
                    raise RuntimeError("the open batch is incomplete")
                patience = _PUT_OFF if self._is_behind else 1
                batch, head, snapshot = self._batch, self._state.head, self._snapshot_if_due(patience)
                capture = None if self._unpublished else self._checkpointer.capture_if_due(patience, self._keeps_up)
                self._batch = Batch(self._assignment)
                self._has_work.clear()
                self._moved_on.set()
                await self._settler.commit(batch, head)
                if not batch.is_empty():
                    await self._publish(batch, head)
                await self._guard.published(self._settler.published.offset)
                if snapshot:
                    self._snapshots.put_nowait((snapshot, self._settler.published))
                if capture:
                    self._checkpointer.published(capture, self._settler.published)

    async def _publish(self, batch: Batch, head: Head) -> None:
        await self._settler.publish(batch, head)
        self.has_answered |= batch.has_ticked or batch.last is not None
        if batch.last:
            self._ticks.saw(batch.last)
        self._moved_on.set()
        metrics.count(batch.outcomes, batch.relaxed, batch.requests, batch.decide_seconds)
        log.debug("published", requests=batch.requests, entries=head.entries, offset=self._settler.published.offset)

    def _snapshot_if_due(self, patience: int) -> snapshots.Snapshot | None:
        busy = self._unpublished or self._writing_snapshot or self.is_leaving
        if busy or not snapshots.is_due(self._state, patience * self._assignment.tuning.least_tail_bytes):
            return None
        self._writing_snapshot = True
        return snapshots.Snapshot(self._state, self._keeps_up)

    def _keeps_up(self) -> bool:
        """Then replies come first. Under a backlog they wait anyway, and a slow snapshot would lengthen the tail."""
        return not self._is_behind

    async def _write_snapshots(self) -> NoReturn:
        while True:
            await self._write_snapshot(*await self._snapshots.get())
            self._writing_snapshot = False

    async def _write_snapshot(self, snapshot: snapshots.Snapshot, published: Watermark) -> None:
        try:
            token, manifest = await snapshot.draft(self._assignment.ledger, published)
            if self.is_leaving:
                return
            await self._assignment.ledger.seal(token, manifest)
        except (Fenced, *redis.ERRORS) as error:  # the tail is still there, so serving can go on
            metrics.SNAPSHOTS.labels("failed").inc()
            log.warning("a snapshot was not written", cause=str(error))
        else:
            metrics.SNAPSHOTS.labels("written").inc()
            log.info("wrote a snapshot", entries=published.head.entries, bytes=manifest.size)

    async def _send_ticks(self) -> NoReturn:
        while True:
            await asyncio.sleep(_TICK_INTERVAL)
            ticks = await self._ticks.due()
            await self._runner.until_idle()
            for pool, tick in ticks:
                self._batch.request(pool, tick)
                self._has_work.set()

    async def _look_in(self) -> NoReturn:
        """An empty batch checks the head, so that a Redis that lost its locks is rebuilt with no traffic too."""
        while True:
            metrics.waiting(self._assignment.partition, sum(self._queue_depths.values()))
            with contextlib.suppress(*redis.ERRORS):  # the next commit reports them
                await self._assignment.ledger.serving.set()
            await asyncio.sleep(_IDLE_INTERVAL)
            self._has_work.set()
            if self._measurer.is_due(self._now()):
                await self._runner.until_idle()
                self._measurer.measure(self._now())
