"""Publishing a batch as one Kafka transaction: its records and its offset become visible together, or not at all."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError, ProducerFenced

from allocator.services.journal_topic import Headers
from allocator.services.kafka import client_options
from allocator.services.settings import Settings
from allocator.services.topics import Topics
from allocator.worker.reader import REQUEST_TIMEOUT_MS
from allocator.worker.tasks import end_all

Destination = tuple[str, int]  # topic, partition
Outgoing = tuple[bytes | None, bytes | None, Headers]  # key, value, headers
Records = Mapping[Destination, Sequence[Outgoing]]

_TRANSACTION_TIMEOUT = 10  # an open transaction holds up readers, and other workers that it forwards events to
_PARTING_TIMEOUT = 1


def transactional_producer(settings: Settings, partition: int) -> Any:
    return AIOKafkaProducer(
        **client_options(settings),
        transactional_id=f"{settings.prefix}.worker.{partition}",  # by partition, to fence its last owner
        transaction_timeout_ms=_TRANSACTION_TIMEOUT * 1000,
        request_timeout_ms=REQUEST_TIMEOUT_MS,
        retry_backoff_ms=2,  # each transaction must retry until the broker has finished the one before
        max_batch_size=1_000_000,
    )


class Publisher:
    def __init__(self, producer: Any, topics: Topics, group: str, partition: int) -> None:
        self._producer, self._topics, self._group = producer, topics, group
        self._requests = TopicPartition(topics.requests, partition)
        self._in_transaction = False

    async def start(self) -> None:
        """Fence the partition's last owner, and settle the transaction that it left open."""
        await self._producer.start()
        await self._producer.client.set_topics(list(self._topics))

    async def publish(self, records: Records, offset: int, metadata: str) -> dict[Destination, int]:
        """Return the offset after the last record at each destination. After a failure, only `stop` is safe."""
        try:
            async with asyncio.timeout(_TRANSACTION_TIMEOUT):  # with its broker gone, the producer waits for ever
                await self._producer.begin_transaction()
                self._in_transaction = True
                # The offset goes first: if adding a partition meets the last transaction, aiokafka sleeps for 20 ms.
                await self._producer.send_offsets_to_transaction({self._requests: (offset, metadata)}, self._group)
                ends = await self._send_all(records)
                await self._producer.commit_transaction()
        except AssertionError:  # how aiokafka says that the transaction has already failed
            raise ProducerFenced() from None
        self._in_transaction = False
        return ends

    async def _send_all(self, records: Records) -> dict[Destination, int]:
        """A commit succeeds even after a failed send, so each delivery is awaited."""
        sends = {where: asyncio.create_task(self._send(where, each)) for where, each in records.items() if each}
        try:
            return {where: await send for where, send in sends.items()}
        finally:
            await end_all(sends.values())

    async def _send(self, where: Destination, records: Sequence[Outgoing]) -> int:
        batch = self._producer.create_batch()
        for key, value, headers in records:
            while batch.append(timestamp=None, key=key, value=value, headers=list(headers)) is None:
                await self._deliver(batch, where)
                batch = self._producer.create_batch()
        return await self._deliver(batch, where)

    async def _deliver(self, batch: Any, where: Destination) -> int:
        delivery = await self._producer.send_batch(batch, where[0], partition=where[1])
        if (offset := (await delivery).offset) < 0:  # a broker may confirm a retried batch without saying where it is
            raise KafkaError("the offset of a delivered batch is unknown")
        return int(offset + batch.record_count())

    async def stop(self) -> None:
        # A fenced producer fails in many ways, AssertionError among them, and there is nothing left to save.
        if self._in_transaction:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(_PARTING_TIMEOUT):
                    await self._producer.abort_transaction()
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_PARTING_TIMEOUT):
                await self._producer.stop()
        # A stop that gave up leaves the sender retrying every 2 ms.
        if sender := self._producer._sender.sender_task:
            await end_all([sender])
        await self._producer.client.close()
