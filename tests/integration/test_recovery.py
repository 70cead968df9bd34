"""State that is lost, behind or foreign is rebuilt, or refused with what to do."""

import asyncio
import json
from functools import partial

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from allocator.services.errors import ServiceError
from allocator.services.kafka import started
from allocator.worker.assignment import Tuning
from allocator.worker.publisher import Publisher, transactional_producer
from allocator.worker.worker import Worker
from tests.integration.service import Service, cause_of_stop, event, host, kinds, reserve, states, until
from tests.services.redis import LocalRedis

PORT = {"ports": ["80:80"]}


async def book_the_port(service, **options):
    async with service.worker(**options):
        replies = await service.ask(host("h"), reserve("first", PORT), b"junk")
    assert kinds(replies) == ["Applied", "Reserved", "InvalidEvent"]


async def assert_the_port_is_still_booked(service):
    async with service.worker():
        assert kinds(await service.ask(reserve("second", PORT))) == ["FailedToAllocate"]
    assert await service.violations() == []


def flush(service, store):
    store.delete(*store.keys(f"{service.settings.prefix}:*"))


def set_offset(service, offset):
    place = TopicPartition(service.topics.requests, service.home, offset)
    service.administer("alter_consumer_group_offsets", [ConsumerGroupTopicPartitions(service.group, [place])])


async def test_a_restarted_worker_needs_only_the_snapshot_and_tail(service, store):
    first = reserve("first", PORT)
    async with service.worker(tuning=Tuning(least_tail_bytes=1)):
        _, reply = await service.ask(host("h"), first)
        await until(lambda: store.hget(service.key("state"), "sealed") == b"2")
    assert store.xlen(service.key("tail")) == 0
    service.administer("delete_records", [TopicPartition(service.topics.journal, service.home, 1)])
    async with service.worker():
        again, refused = await service.ask(first, reserve("second", PORT))
    assert (again, refused["rejected"]) == (reply, {"ports": 1})


async def test_a_redis_that_is_killed_rolled_back_or_flushed_is_rebuilt_with_no_operator(settings):
    with LocalRedis() as redis:
        async with Service(settings.model_copy(update={"redis": redis.url})) as service, service.worker() as worker:
            await service.ask(host("h"))
            dump = redis.dump()
            await service.ask(reserve("first", PORT))

            redis.kill()
            tickets = await service.send(reserve("while-down", PORT))
            await until(lambda: "retrying" in states(worker))
            assert f"Redis at {redis.url}" in str(worker.statuses())
            redis.restore(dump)
            assert kinds(await service.replies(tickets)) == ["FailedToAllocate"]

            with redis.client() as client:
                locks = client.hgetall(service.key("locks"))
                client.flushall()
                assert await until(lambda: client.hgetall(service.key("locks"))) == locks  # with no traffic
            assert kinds(await service.ask(reserve("after-flush", PORT))) == ["FailedToAllocate"]
            assert await service.violations() == []


async def test_a_redis_put_back_to_an_entry_that_was_since_decided_otherwise_is_rebuilt(service, store, monkeypatch):
    async with service.worker():
        await service.ask(host("h"))
        monkeypatch.setattr(Publisher, "publish", lambda *_: asyncio.Event().wait())
        monkeypatch.setattr("allocator.engine.pool.__version__", "0.1")
        tickets = await service.send(reserve("first", PORT))
        await until(lambda: store.hget(service.key("state"), "head").startswith(b"2:"))
        unpublished = {key: store.dump(key) for key in map(service.key, ("state", "locks", "tail"))}
    monkeypatch.undo()
    flush(service, store)
    async with service.worker():
        assert kinds(await service.replies(tickets)) == ["Reserved"]

    flush(service, store)
    for key, value in unpublished.items():
        store.restore(key, 0, value)
    await assert_the_port_is_still_booked(service)


async def test_a_transaction_that_hangs_in_the_journal_is_named_until_it_is_aborted(service, monkeypatch):
    monkeypatch.setattr("allocator.worker.reading.OPEN_SECONDS", 1)
    await book_the_port(service)
    async with started(transactional_producer(service.settings, 99, 60), service.settings) as stranger:
        await stranger.begin_transaction()
        await stranger.send_and_wait(service.topics.journal, b"{}", partition=service.home)
        worker = Worker(service.settings)
        running = asyncio.create_task(worker.run())
        try:
            await until(
                lambda: any("stays open at offset" in (each.cause or "") for each in worker.statuses().values())
            )
            await stranger.abort_transaction()
            assert kinds(await service.ask(reserve("second", PORT))) == ["FailedToAllocate"]
        finally:
            running.cancel()
            await asyncio.wait([running])


async def test_a_journal_topic_that_the_broker_compresses_rebuilds_redis(service, store):
    zstd = ConfigEntry("compression.type", "zstd", incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", service.topics.journal, incremental_configs=[zstd])
    service.administer("incremental_alter_configs", [topic])
    await book_the_port(service)
    flush(service, store)
    await assert_the_port_is_still_booked(service)


@pytest.mark.parametrize("redis_too", [False, True])
async def test_expired_offsets_do_not_start_from_zero(service, store, redis_too):
    async with service.worker():
        await service.ask(b"junk", host("h"), reserve("first", PORT))
    service.administer("delete_consumer_groups", [service.group])
    if redis_too:
        flush(service, store)
    await assert_the_port_is_still_booked(service)


async def test_an_offset_that_was_set_back_by_hand_repeats_nothing(service):
    async with service.worker():
        await service.ask(host("h"), reserve("first", PORT))
    set_offset(service, 0)
    await assert_the_port_is_still_booked(service)


async def test_a_requests_topic_that_was_made_again_waits_for_the_operators_offset(service):
    await book_the_port(service)
    service.administer("delete_topics", [service.topics.requests])
    async with Service(service.settings) as service:
        tickets = await service.send(*(reserve(f"i{n}", PORT) for n in range(5)))
        async with service.worker() as worker:
            assert "--reset-offsets" in await cause_of_stop(worker)
        set_offset(service, 0)
        async with service.worker():
            assert kinds(await service.replies(tickets)) == ["FailedToAllocate"] * 5


async def test_added_partitions_stop_running_and_new_workers(service):
    running = asyncio.create_task(Worker(service.settings).run())
    await service.ask(host("h"))
    service.administer("create_partitions", [NewPartitions(topic, 3) for topic in service.topics])
    advice = r"changed from 2 to 3.*restore the topics"
    with pytest.raises(ServiceError, match=advice):
        await running
    with pytest.raises(ServiceError, match=advice):
        await Worker(service.settings.model_copy(update={"partitions": None})).run()


async def test_an_evicting_redis_is_refused(settings):
    with LocalRedis("--maxmemory-policy", "allkeys-lru") as redis, pytest.raises(ServiceError, match="to noeviction"):
        await Worker(settings.model_copy(update={"redis": redis.url})).run()


@pytest.mark.parametrize("place", ["redis", "offset"])
async def test_a_newer_format_stops_the_partition(service, store, place):
    await book_the_port(service)
    if place == "redis":
        store.hset(service.key("state"), "format", 99)
    else:
        producer = partial(transactional_producer, service.settings, service.home)
        async with started(Publisher(producer, service.topics, service.group, service.home), service.settings) as newer:
            await newer.publish({}, 3, json.dumps({"format": 99, "head": "in some new shape"}))
    async with service.worker() as worker:
        assert "upgrade this worker" in await cause_of_stop(worker)


async def test_a_journal_cut_short_beside_an_empty_redis_stops_the_partition(service, store):
    await book_the_port(service)
    service.administer("delete_records", [TopicPartition(service.topics.journal, service.home, 1)])
    flush(service, store)
    async with service.worker() as worker:
        assert "restore it from a backup" in await cause_of_stop(worker)


@pytest.mark.parametrize("batches", [1, 2])  # the first batch leaves no mark of what was published
async def test_a_new_kafka_beside_an_old_redis_stops_the_partition(service, store, batches):
    async with service.worker():
        for _ in range(batches):
            await service.ask(host("h"))
    prefix = service.settings.prefix
    for key in store.keys(f"{prefix}:*"):
        store.rename(key, key.decode().replace(prefix, f"{prefix}-new"))
    async with Service(service.settings.model_copy(update={"prefix": f"{prefix}-new"})) as new, new.worker() as worker:
        await new.send(event("tick"))
        assert "if this Kafka is new" in await cause_of_stop(worker)
        assert await new.read(new.topics.results) == []


async def test_a_lock_deleted_by_hand_stops_the_partition_until_its_keys_are_deleted(service, store, monkeypatch):
    monkeypatch.setattr("allocator.worker.supervisor._STOPPED_RETRY", 0.5)
    await book_the_port(service)
    async with service.worker() as worker:
        store.hdel(service.key("locks"), store.hkeys(service.key("locks"))[0])
        assert f"delete the Redis keys {service.key('*')}" in await cause_of_stop(worker)
        store.delete(*store.keys(service.key("*")))
        assert kinds(await service.ask(reserve("second", PORT))) == ["FailedToAllocate"]
    assert await service.violations() == []
