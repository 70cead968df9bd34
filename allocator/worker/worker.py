"""A worker: a member of the consumer group, with a supervisor for each partition that the group gives it.

The group only shares partitions out. Fencing keeps the promises, so a partition may go on serving through a
rebalance, and keeps its state in memory if it comes back to this worker.
"""

import asyncio
import gc
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError, ProducerFenced

from allocator import __version__
from allocator.engine.pool import Pool
from allocator.ledger.ledger import Ledger
from allocator.ledger.positions import Fenced
from allocator.protocol.events.models import Reserve
from allocator.services import kafka, redis
from allocator.services.errors import ServiceError, Unreachable
from allocator.services.reader import Reader
from allocator.services.settings import Settings
from allocator.services.topic_setup import (
    DEFAULT_PARTITIONS,
    Cluster,
    advise_on_segments,
    describe_cluster,
    ensure_topics,
)
from allocator.services.topics import MissingTopic, Topics
from allocator.worker.assignment import Assignment, Tuning, assign
from allocator.worker.assignor import StickyAssignor
from allocator.worker.batch import PARTITIONS_HEADER
from allocator.worker.handover import HeadStart
from allocator.worker.recovery import changed_partition_count
from allocator.worker.supervisor import PartitionSupervisor, Status
from allocator.worker.tasks import end_all

log = structlog.get_logger()

_CHECK_ATTEMPTS = 60
_SWITCH_SECONDS = 0.0005  # beside a slow decision, each call to the network waits this long for the interpreter


class Worker(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self, settings: Settings, new_pool: Callable[[str], Pool] = Pool, tuning: Tuning | None = None
    ) -> None:
        self._settings, self._new_pool, self._tuning = settings, new_pool, tuning or Tuning()
        self._topics = Topics(settings.prefix)
        self._group = self._topics.group
        self._explain = partial(explain, settings=settings)
        self._supervisors: dict[int, PartitionSupervisor] = {}
        self._leaving: dict[int, tuple[PartitionSupervisor, asyncio.Task[None]]] = {}
        self._head_start: HeadStart | None = None
        self._settled = asyncio.Event()
        self._suspects = asyncio.Lock()
        self._stopping = asyncio.Event()
        self._failure: ServiceError | None = None

    @property
    def in_group(self) -> bool:
        return self._settled.is_set()

    def statuses(self) -> dict[int, Status]:
        """Safe to call from another thread."""
        return {partition: each.status for partition, each in sorted(self._supervisors.copy().items())}

    async def run(self) -> None:
        """Serve until cancelled. Raises ServiceError if the services are not fit to start on."""
        self._redis = await redis.connect(self._settings)
        try:
            await self._prepare_services()
            await self._check_partition_count()
            Reserve.model_rebuild()  # or the first request would wait while its validator is built
            gc.freeze()  # what is loaded by now lasts, and need not be walked again
            sys.setswitchinterval(_SWITCH_SECONDS)
            await self._stay_in_group()
        finally:
            await self._redis.aclose()
        if self._failure:
            raise self._failure

    async def _prepare_services(self) -> None:
        settings, reservations = self._settings, self._topics.reservations
        try:
            await Ledger(self._redis, settings.prefix, 0).check_server()
            cluster = await describe_cluster(settings)
            # Made again while work runs, it would be empty, and other programs' agents would halt that work.
            lost = reservations not in cluster.partitions and await self._may_hold_instances(cluster)
        except redis.ERRORS as error:
            raise redis.explain(error, settings) from None
        self._kafka_id = cluster.id
        self._partitions = await ensure_topics(settings, leave_missing=[reservations] if lost else [])
        await advise_on_segments(settings)

    async def _may_hold_instances(self, cluster: Cluster) -> bool:
        """Redis knows, unless it lacks a partition whose journal has records."""
        settings, journal = self._settings, self._topics.journal
        count = cluster.partitions.get(journal) or settings.partitions or DEFAULT_PARTITIONS
        held = [await Ledger(self._redis, settings.prefix, each).holds_locks() for each in range(count)]
        if any(held) or journal not in cluster.partitions:
            return any(held)
        async with kafka.started(Reader(settings, topics=[journal]), settings) as reader:
            return any([(await reader.extent(journal, each)).stop for each in range(count) if held[each] is None])

    async def _check_partition_count(self) -> None:
        """An added partition has no history of its own to object, so ask the others before serving any."""
        for attempts_left in reversed(range(_CHECK_ATTEMPTS)):
            try:
                async with kafka.started(Reader(self._settings, self._group), self._settings) as reader:
                    firsts = [await reader.peek(self._topics.journal, each) for each in range(self._partitions)]
                break
            except (Unreachable, MissingTopic):  # new topics take a moment to get their leaders
                if not attempts_left:
                    raise
                await asyncio.sleep(0.25)
        for first in filter(None, firsts):
            count = dict(first.headers).get(PARTITIONS_HEADER)
            if count and int(count) != self._partitions:
                raise changed_partition_count(int(count), self._partitions)

    async def _stay_in_group(self) -> None:
        sticky = StickyAssignor(self._topics.requests, self._sizes)
        self._member: Any = AIOKafkaConsumer(
            **kafka.client_options(self._settings),
            group_id=self._group,
            partition_assignment_strategy=(sticky,),
            enable_auto_commit=False,  # offsets are committed in each batch's transaction
            session_timeout_ms=6_000,  # the least that brokers allow: how long a dead worker keeps its partitions
            heartbeat_interval_ms=500,
            rebalance_timeout_ms=10_000,
            request_timeout_ms=12_000,
            metadata_max_age_ms=5_000,  # to notice added partitions
        )
        self._member.subscribe([self._topics.requests], listener=self)
        self._head_start = HeadStart([self._assignment(each) for each in range(self._partitions)])
        try:
            await self._be_member()
        finally:
            await self._drop_head_start()
            await self._finish_handovers()

    async def _be_member(self) -> None:
        async with kafka.started(self._member, self._settings):
            log.info("worker started", version=__version__, prefix=self._settings.prefix, partitions=self._partitions)
            polling = asyncio.create_task(self._poll())
            try:
                await self._stopping.wait()
            finally:
                self._stopping.set()
                polling.cancel()
                is_alone = len(self._supervisors) == self._partitions > 1
                await self._give_up(list(self._supervisors), has_successor=not (is_alone or self._failure))

    async def _finish_handovers(self) -> None:
        """Being cancelled again cuts them short."""
        tasks = [task for _, task in self._leaving.values()]
        try:
            if tasks:
                await asyncio.wait(tasks)
        finally:
            unfinished = [supervisor for supervisor, task in self._leaving.values() if not task.done()]
            await end_all(tasks)
            await asyncio.gather(*[supervisor.give_up() for supervisor in unfinished])
            if self._stopping.is_set():
                log.info("worker stopped")

    def _sizes(self) -> dict[int, int]:
        return {partition: supervisor.size for partition, supervisor in self._supervisors.items()}

    async def _poll(self) -> None:
        """The member's partitions are paused, as supervisors fetch for themselves. Polling shows that it is alive."""
        while True:
            try:
                await self._member.getmany(timeout_ms=1_000, max_records=1)
            except KafkaError as error:
                log.warning("trouble in the consumer group", cause=self._explain(error))
                await asyncio.sleep(1)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._settled.clear()

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._member.pause(*assigned)
        ours = {each.partition for each in assigned}
        count = max([len(self._member.partitions_for_topic(self._topics.requests) or ()), *(p + 1 for p in ours)])
        if count > self._partitions:
            self._failure = changed_partition_count(self._partitions, count)
            self._stopping.set()
        await self._give_up(self._supervisors.keys() - ours, has_successor=not self._failure)
        for partition in ours & self._leaving.keys():
            await self._take_back(partition)
        if not self._stopping.is_set():
            for partition in ours - self._supervisors.keys():
                head_start = None
                if self._head_start and self._head_start.partition == partition:
                    head_start, self._head_start = self._head_start, None
                self._supervisors[partition] = PartitionSupervisor(
                    self._assignment(partition), self._settled, self._explain, head_start
                )
            self._settled.set()
            log.info("assigned", partitions=sorted(ours))
        await self._drop_head_start()

    async def _drop_head_start(self) -> None:
        head_start, self._head_start = self._head_start, None
        if head_start:
            await end_all([head_start.task])

    async def _give_up(self, partitions: Iterable[int], has_successor: bool) -> None:
        """Those that are slow to load are served on for a while, in the background."""
        at_once = []
        for partition in partitions:
            supervisor = self._supervisors.pop(partition)
            if has_successor and supervisor.is_slow_to_load:
                self._leaving[partition] = supervisor, supervisor.hand_over()
            else:
                at_once.append(supervisor.give_up())
        await asyncio.gather(*at_once)

    async def _take_back(self, partition: int) -> None:
        supervisor, task = self._leaving[partition]
        if not self._stopping.is_set() and supervisor.take_back():
            self._supervisors[partition] = supervisor
            del self._leaving[partition]
        else:
            await asyncio.wait([task])

    def _assignment(self, partition: int) -> Assignment:
        assignment = assign(self._settings, self._redis, self._kafka_id, partition, self._partitions)
        return replace(assignment, new_pool=self._new_pool, tuning=self._tuning, suspects=self._suspects)


def explain(error: BaseException, settings: Settings) -> str | None:
    """The cause of a failure that may pass, in an operator's words."""
    if isinstance(error, Fenced | ServiceError):
        return str(error)
    if isinstance(error, ProducerFenced):
        return "Kafka fenced this worker: another has taken the partition, or a transaction timed out"
    if isinstance(error, KafkaError | OSError):  # redis-py wraps its own OSErrors
        return str(kafka.explain(error, settings))
    if isinstance(error, redis.ERRORS):
        return str(redis.explain(error, settings))
    return None
