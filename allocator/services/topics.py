"""The five topics: their names, how they are created, and what is checked before a worker uses them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.partitioner import murmur2

from allocator.services.errors import ServiceError, Unreachable
from allocator.services.kafka import START_TIMEOUT, client_options, started
from allocator.services.settings import Settings

DEFAULT_PARTITIONS = 6
MAX_REQUEST_BATCH_BYTES = 2 * 1024 * 1024
MAX_OUTPUT_BATCH_BYTES = 8 * 1024 * 1024


@dataclass(frozen=True)
class Topics:
    prefix: str

    @property
    def requests(self) -> str:
        return f"{self.prefix}.requests"

    @property
    def results(self) -> str:
        return f"{self.prefix}.results"

    @property
    def reservations(self) -> str:
        return f"{self.prefix}.reservations"

    @property
    def journal(self) -> str:
        return f"{self.prefix}.journal"

    @property
    def dead_letters(self) -> str:
        return f"{self.prefix}.dead-letters"

    def __iter__(self) -> Iterator[str]:
        return iter((self.requests, self.results, self.reservations, self.journal, self.dead_letters))


@dataclass(frozen=True)
class _Need:
    """A topic setting that a promise rests on."""

    name: str
    value: str | int
    why: str

    def met_by(self, actual: str) -> bool:
        return int(actual) >= self.value if isinstance(self.value, int) else actual == self.value


def home(pool: str, partitions: int) -> int:
    """The partition that Java's default partitioner gives a pool's name."""
    return int(murmur2(pool.encode()) & 0x7FFFFFFF) % partitions


async def partition_count(settings: Settings, *needed: str) -> int:
    """The topics' partition count, for clients. Creates nothing.

    Raises ServiceError if a topic in `needed` is missing, or with none named, if all five are.
    """
    async with _admin(settings) as admin:
        found = await _existing(admin, settings)
    missing = [topic for topic in needed if topic not in found]
    if missing or not found:
        raise ServiceError(
            f"Kafka at {settings.kafka} has no topic {(missing or list(Topics(settings.prefix)))[0]} that this user "
            "may see: start `allocator worker` first, or check the prefix"
        )
    return _common_count(found)


async def ensure_topics(settings: Settings) -> int:
    """Create the topics that are missing, check all five, and return their partition count."""
    names = list(Topics(settings.prefix))
    async with _admin(settings) as admin:
        found = await _existing(admin, settings)
        if found:
            _check_layout(found, settings)
        if missing := [name for name in names if name not in found]:
            partitions = _common_count(found) if found else settings.partitions or DEFAULT_PARTITIONS
            await _create(admin, missing, partitions, settings)
        # Brokers learn of new topics one by one, and another worker may be the one who is creating them.
        while len(found) < len(names) or not (configs := await _configs(admin, names, settings)):
            await asyncio.sleep(0.05)
            found = await _existing(admin, settings)
    _check_layout(found, settings)
    for name in names:
        _check_config(name, _replicas(found[name]), configs[name], settings)
    return _common_count(found)


@contextlib.asynccontextmanager
async def _admin(settings: Settings) -> AsyncIterator[Any]:
    client = AIOKafkaAdminClient(**client_options(settings), request_timeout_ms=10_000)
    async with started(client, settings):
        try:
            async with asyncio.timeout(START_TIMEOUT):
                yield client
        except TimeoutError:
            raise Unreachable(f"Kafka at {settings.kafka} did not describe or create the topics in time") from None


async def _existing(admin: Any, settings: Settings) -> dict[str, list[Any]]:
    """Each of our topics' partitions. All topics are listed, since asking for one by name would create it."""
    ours = set(Topics(settings.prefix))
    described = await admin.describe_topics()
    return {each["topic"]: each["partitions"] for each in described if each["topic"] in ours and each["partitions"]}


def _needs(topic: str, replicas: int, settings: Settings) -> list[_Need]:
    topics = Topics(settings.prefix)
    size = MAX_REQUEST_BATCH_BYTES if topic == topics.requests else MAX_OUTPUT_BATCH_BYTES
    needs = [
        _Need("max.message.bytes", size, "or large records would be refused"),
        _Need("unclean.leader.election.enable", "false", "or committed records could be lost"),
    ]
    if topic == topics.reservations:
        needs.append(_Need("cleanup.policy", "compact", "so that each instance's last record is kept"))
    else:
        needs.append(_Need("cleanup.policy", "delete", "since compaction would drop records that share a key"))
    if topic == topics.requests:
        needs.append(_Need("message.timestamp.type", "LogAppendTime", "since pools take their time from the broker"))
    if topic == topics.journal:
        needs += [
            _Need(name, "-1", "since the journal is kept for good") for name in ("retention.ms", "retention.bytes")
        ]
    if settings.min_insync_replicas:
        needs.append(
            _Need("min.insync.replicas", settings.min_insync_replicas, "as ALLOCATOR_MIN_INSYNC_REPLICAS says")
        )
    elif replicas >= 3:
        why = "or one broker's failure could lose decisions (ALLOCATOR_MIN_INSYNC_REPLICAS=1 accepts that)"
        needs.append(_Need("min.insync.replicas", 2, why))
    return needs


async def _create(admin: Any, names: list[str], partitions: int, settings: Settings) -> None:
    brokers = [broker["node_id"] for broker in (await admin.describe_cluster())["brokers"]]
    replication = settings.replication or min(await _cluster_size(admin, brokers), 3)
    in_sync = settings.min_insync_replicas or min(replication, 2)
    if in_sync > replication:
        raise ServiceError(
            f"ALLOCATOR_MIN_INSYNC_REPLICAS is {in_sync}, but topics would have only {replication} replica(s), "
            "so nothing could be written: lower it, or raise ALLOCATOR_REPLICATION"
        )
    topics = []
    for name in names:
        needs = _needs(name, replication, settings)
        config = {"min.insync.replicas": str(in_sync)} | {need.name: str(need.value) for need in needs}
        topics.append(NewTopic(name, partitions, replication, topic_configs=config))
    for name, code, message in (await admin.create_topics(topics)).topic_errors:
        error = errors.for_code(code)
        if error is errors.InvalidReplicationFactorError:
            raise ServiceError(
                f"cannot create topic {name} with {replication} replicas on {len(brokers)} broker(s): "
                "start more brokers, or lower ALLOCATOR_REPLICATION"
            )
        if error is errors.TopicAuthorizationFailedError:
            raise ServiceError(
                f"Kafka at {settings.kafka} does not let this user create or see topic {name}: check this user's ACLs"
            )
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise ServiceError(f"Kafka at {settings.kafka} would not create topic {name}: {message or error.__name__}")


async def _cluster_size(admin: Any, brokers: list[int]) -> int:
    """Some brokers may be down just now, so also count the replicas that Kafka wants for its own offsets.

    A user who may not read the broker's settings is told none.
    """
    name = "offsets.topic.replication.factor"
    (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.BROKER, brokers[0], {name: None})])
    wanted = [int(value) for *_, entries in response.resources for key, value, *_ in entries if key == name]
    return max([len(brokers), *wanted])


async def _configs(admin: Any, names: list[str], settings: Settings) -> dict[str, dict[str, str]]:
    """Each topic's settings, or nothing while the broker does not yet know them all."""
    (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in names])
    configs = {}
    for code, _, _, name, entries in response.resources:
        error = errors.for_code(code)
        if error is errors.UnknownTopicOrPartitionError:
            return {}
        if error is not errors.NoError:
            raise error(f"reading the settings of {name}")
        configs[name] = {key: value for key, value, *_ in entries}
    return configs


def _common_count(found: dict[str, list[Any]]) -> int:
    counts = {len(partitions) for partitions in found.values()}
    if len(counts) > 1:
        listed = ", ".join(f"{name} has {len(partitions)}" for name, partitions in sorted(found.items()))
        raise ServiceError(
            f"the topics must have the same number of partitions, but {listed}: a pool's home depends on that number, "
            "so make the odd topic again with the first count, or start afresh under another prefix"
        )
    return counts.pop()


def _replicas(partitions: list[Any]) -> int:
    return min(len(partition["replicas"]) for partition in partitions)


def _check_layout(found: dict[str, list[Any]], settings: Settings) -> None:
    count = _common_count(found)
    if settings.partitions not in (None, count):
        raise ServiceError(
            f"ALLOCATOR_PARTITIONS is {settings.partitions}, but topic {min(found)} has {count} partitions, and the "
            "number cannot change: unset it, or start afresh under another prefix"
        )
    for name, partitions in found.items():
        replicas = _replicas(partitions)
        if replicas < (settings.replication or 0):
            raise ServiceError(
                f"ALLOCATOR_REPLICATION is {settings.replication}, but topic {name} has {replicas} replica(s): "
                "add replicas with kafka-reassign-partitions.sh, or lower the setting"
            )


def _check_config(topic: str, replicas: int, config: dict[str, str], settings: Settings) -> None:
    needs = _needs(topic, replicas, settings)
    unmet = [need for need in needs if need.name in config and not need.met_by(config[need.name])]
    if unmet:
        problems = " and ".join(f"{n.name}={n.value} (not {config[n.name]}), {n.why}," for n in unmet)
        changes = ",".join(f"{need.name}={need.value}" for need in unmet)
        raise ServiceError(
            f"topic {topic} needs {problems} so run: kafka-configs.sh --bootstrap-server {settings.kafka} "
            f"--alter --topic {topic} --add-config {changes}"
        )
