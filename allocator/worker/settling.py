"""Settling a batch: commit it to Redis, then publish it to Kafka. Both are tried again in place when that is safe."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter
from typing import NoReturn

from aiokafka.errors import KafkaError
from msgspec.structs import replace

from allocator.ledger.positions import Fenced, Head, Watermark
from allocator.services.reader import Reader
from allocator.worker import metrics
from allocator.worker.assignment import Assignment
from allocator.worker.batch import Batch
from allocator.worker.publisher import LONG_TIMEOUT, SHORT_TIMEOUT, Destination, Publisher
from allocator.worker.recovery import Recovered
from allocator.worker.retrying import Retrier

_LARGE_BATCH = 8 * 1024 * 1024  # only one very large event makes a batch this large
_SLOW_SECONDS = SHORT_TIMEOUT / 4
_CALM_SECONDS = 60.0  # with no slow transaction, before they get the short timeout again
_WATCH_INTERVAL = 1.5


class Settler:
    """`claim` returns once this worker may fence whoever else has the partition."""

    def __init__(
        self,
        assignment: Assignment,
        clients: tuple[Reader, Publisher],
        recovered: Recovered,
        retrier: Retrier,
        claim: Callable[[], Awaitable[None]],
    ) -> None:
        self._assignment, self._retrier, self._claim = assignment, retrier, claim
        self._reader, self._publisher = clients
        self._ledger_head, self._committed = recovered.ledger_head, recovered.committed
        self.published = recovered.published
        self._journal = (assignment.topics.journal, assignment.partition)
        self._reservations = (assignment.topics.reservations, assignment.partition)
        self._now = asyncio.get_running_loop().time
        self._patient_until = float("-inf")

    async def commit(self, batch: Batch, head: Head) -> None:
        """The script checks the head and knows a batch that it already has, so sending it again is safe."""
        ledger, after = self._assignment.ledger, head if batch.entries else self._ledger_head
        started = perf_counter()
        await self._retrier.call(
            partial(ledger.commit, self._ledger_head, after, batch.entries, batch.locks, self.published),
            ledger.check_server,  # it may be another one by now
        )
        self._ledger_head = after
        if batch.entries:
            metrics.COMMIT_SECONDS.observe(perf_counter() - started)

    async def publish(self, batch: Batch, head: Head) -> None:
        batch.open_journal()
        records = {where: each for where, each in batch.records.items() if each}
        mark = replace(self.published, head=head)
        if batch.restoring:
            mark = mark.after_restoring(batch.restoring)
        if batch.last:
            mark = replace(mark, offset=batch.last.offset + 1, time=batch.last.time)
        if self._reservations in records:
            mark = mark.after_reservations(len(records[self._reservations]))
        if batch.size >= _LARGE_BATCH:
            self._be_patient()
        receipt = mark.receipt()

        async def attempt() -> dict[Destination, int]:
            if (self._publisher.timeout > SHORT_TIMEOUT) != (self._now() < self._patient_until):
                await self._renew_producer()
            started = self._now()
            try:
                return await self._publisher.publish(records, mark.offset, receipt, self._floors(self.published))
            finally:
                if self._now() - started >= _SLOW_SECONDS:
                    self._be_patient()

        with metrics.PUBLISH_SECONDS.time():
            ends = await self._retrier.call(attempt, self._renew_producer)
        self.published = replace(mark, journal_offset=ends.get(self._journal, mark.journal_offset))
        self._committed = (mark.offset, receipt)

    async def watch_topics(self) -> NoReturn:
        """Notice a deleted topic with no traffic too."""
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            published = self.published
            with contextlib.suppress(KafkaError):  # other calls report an outage
                await self._reader.extent(self._assignment.topics.results, self._assignment.partition)  # or raises
                if await self._shortened_topic(published):
                    await asyncio.sleep(_WATCH_INTERVAL)  # a commit marker may be on its way
                    if lost := await self._shortened_topic(published):
                        raise Fenced(f"topic {lost} has lost records")

    def _be_patient(self) -> None:
        self._patient_until = self._now() + _CALM_SECONDS

    async def _renew_producer(self) -> None:
        """A new producer settles the last transaction. Only if that is seen to have failed may it be sent again."""
        await self._claim()
        await self._publisher.start(LONG_TIMEOUT if self._now() < self._patient_until else SHORT_TIMEOUT)
        partition = self._assignment.partition
        if (await self._reader.committed([partition])).get(partition) != self._committed:
            raise Fenced("a transaction's outcome was in doubt, or another worker has had this partition")
        for topic in self._assignment.topics:
            await self._reader.extent(topic, partition)  # raises if it is gone
        if lost := await self._shortened_topic(self.published):
            raise Fenced(f"topic {lost} has lost records")
        if await self._journal_may_have_grown():
            raise Fenced("a transaction's outcome was in doubt")

    async def _journal_may_have_grown(self) -> bool:
        """Just after a broker's restart, the group's offset may be behind a transaction that the journal has."""
        kept = await self._reader.extent(*self._journal)
        offset = max(self.published.journal_offset, kept.start)
        while offset < kept.stop:
            fetched = await self._reader.fetch(*self._journal, offset)
            if next(fetched.records, None) or fetched.next_offset == offset:  # committed, or still open
                return True
            offset = fetched.next_offset
        return False

    def _floors(self, published: Watermark) -> dict[Destination, int]:
        return {self._journal: published.journal_offset, self._reservations: published.reservations_end or 0}

    async def _shortened_topic(self, published: Watermark) -> str | None:
        for where, floor in self._floors(published).items():
            kept = await self._reader.extent(*where)
            if kept.stop < floor or (kept.start and where == self._reservations):
                return where[0]
        return None
