"""Reading offsets and records from Kafka, one request at a time.

Nothing here retries: any failure starts the partition over, with a new client and fresh metadata.
"""

from collections.abc import Iterable
from typing import Any

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.client import ConnectionGroup, CoordinationType
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from allocator.services.kafka import client_options
from allocator.services.settings import Settings
from allocator.services.topics import Topics
from allocator.worker.fetching import Fetched, Record, unpack

REQUEST_TIMEOUT_MS = 5_000  # a frozen broker would otherwise hold a partition for 40 s

_FETCH_BYTES = 1024 * 1024  # the broker always gives the first batch, however large
_FETCH_WAIT_MS = 2_000
_UNCOMMITTED, _COMMITTED = 0, 1
_LATEST, _EARLIEST = -1, -2


class Reader:
    def __init__(self, settings: Settings, group: str) -> None:
        self._topics = Topics(settings.prefix)
        self._group = group
        self._client: Any = AIOKafkaClient(**client_options(settings), request_timeout_ms=REQUEST_TIMEOUT_MS)

    async def start(self) -> None:
        await self._client.bootstrap()
        await self._client.set_topics([self._topics.requests, self._topics.journal])

    async def stop(self) -> None:
        await self._client.close()

    async def committed(self, partitions: Iterable[int]) -> dict[int, tuple[int, str]]:
        """The group's offset and its metadata, for the partitions that have one.

        aiokafka's `committed()` overlooks the response's own error, and says "none" while a coordinator moves.
        """
        coordinator = await self._client.coordinator_lookup(CoordinationType.GROUP, self._group)
        request = OffsetFetchRequest(self._group, [(self._topics.requests, list(partitions))])
        response = await self._client.send(coordinator, request, group=ConnectionGroup.COORDINATION)
        _check(response.error_code, self._group)
        found = {}
        for partition, offset, metadata, code in response.topics[0][1]:
            _check(code, self._topics.requests)
            if offset >= 0:
                found[partition] = (offset, metadata or "")
        return found

    async def extent(self, topic: str, partition: int) -> range:
        """The offsets that a partition has, open transactions included."""
        bounds = []
        for which in (_EARLIEST, _LATEST):
            request = OffsetRequest(-1, _UNCOMMITTED, [(topic, [(partition, which)])])
            _, offset = await self._ask(topic, partition, request, ConnectionGroup.COORDINATION)
            bounds.append(offset)
        return range(*bounds)

    async def fetch(self, topic: str, partition: int, offset: int) -> Fetched:
        """The committed records from an offset. It waits a moment if there are none, and returns as one arrives."""
        request = FetchRequest(
            _FETCH_WAIT_MS, 1, _FETCH_BYTES, _COMMITTED, [(topic, [(partition, offset, _FETCH_BYTES)])]
        )
        end, _, _, aborted, _, data = await self._ask(topic, partition, request, ConnectionGroup.DEFAULT)
        return unpack(data or b"", offset, aborted or (), end)

    async def peek(self, topic: str, partition: int, offset: int = 0) -> Record | None:
        """The first record that is kept from an offset on, and that is committed or may yet be. It does not wait."""
        kept = await self.extent(topic, partition)
        offset = max(offset, kept.start)
        for isolation in (_COMMITTED, _UNCOMMITTED):  # the second sees past an open transaction
            while offset < kept.stop:
                request = FetchRequest(0, 0, 1, isolation, [(topic, [(partition, offset, 1)])])
                # Brokers serve a connection in order, and the default one is busy waiting for requests.
                end, _, _, aborted, _, data = await self._ask(topic, partition, request, ConnectionGroup.COORDINATION)
                fetched = unpack(data or b"", offset, aborted or (), end)
                if record := next(fetched.records, None):
                    return record
                if fetched.next_offset == offset:
                    break
                offset = fetched.next_offset
        return None

    async def _ask(self, topic: str, partition: int, request: Any, connection: int) -> list[Any]:
        leader = self._client.cluster.leader_for_partition(TopicPartition(topic, partition))
        if leader is None or leader < 0:
            if topic in self._client.cluster.unauthorized_topics:
                raise errors.TopicAuthorizationFailedError(topic)
            raise errors.LeaderNotAvailableError(f"{topic} partition {partition}")
        try:
            response = await self._client.send(leader, request, group=connection)
            _, code, *answer = response.topics[0][1][0]
            _check(code, topic)
        except errors.KafkaError:
            self._client.force_metadata_update()
            raise
        return list(answer)


def _check(code: int, subject: str) -> None:
    if code:
        raise errors.for_code(code)(subject)
