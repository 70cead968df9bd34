"""A reservations topic that is lost stops its partitions, fools no reader, and is refilled."""

import asyncio
import contextlib
import json
import sys
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from allocator.client import CaughtUp, Client, NotPlaced, ServiceError
from allocator.services.kafka import started
from allocator.services.topic_setup import ensure_topics
from allocator.worker.publisher import Publisher
from allocator.worker.refill import refill
from tests.integration.service import cause_of_stop, event, host, kinds, reserve, states, until
from tests.services.process import Process
from tests.services.workers import environment, run_allocator

AGENT = Path(__file__).parents[2] / "examples" / "agent.py"
VM = {"annotations": {"image": "debian"}}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("allocator.worker.supervisor._STOPPED_RETRY", 0.5)


def topics_of(service):
    return AdminClient({"bootstrap.servers": service.settings.kafka}).list_topics().topics


async def delete(service, topic=None):
    topic = topic or service.topics.reservations
    service.administer("delete_topics", [topic])
    await until(lambda: topic not in topics_of(service))


async def make_again(service):
    await delete(service)
    await ensure_topics(service.settings)


async def hold(service, *names):
    async with service.worker():
        await service.ask(host("h"), *(reserve(name, VM) for name in names))


async def watched(service, patience=30):
    async with contextlib.aclosing(Client(service.settings, timeout=patience).watch()) as changes:
        names = []
        while (change := await anext(changes)) != CaughtUp():
            names.append(change.reservation.id)
    return names


async def assert_readers_refuse(service):
    with pytest.raises(ServiceError, match="allocator refill"):
        await watched(service, patience=0.3)


async def refilled(service):
    return sum([count async for _, count in refill(service.settings)])


async def test_deleted_under_a_worker_it_stays_deleted_until_the_command_refills_it(service, workers):
    worker = workers.add(settings=service.settings)
    await service.ask(host("h"), reserve("a", VM), reserve("b"), reserve("big", {"resources": {"cpu": 9}}, wait=True))
    before = await service.reservations()
    await delete(service)
    await until(lambda: worker.get("/healthz")[0] == 503)  # with no traffic
    assert "allocator refill" in worker.get("/healthz")[1]
    tickets = await service.send(event("release", instances=["b"]))

    worker.stop()
    worker.start()
    await until(lambda: worker.get("/healthz")[0] == 503)
    await assert_readers_refuse(service)
    assert service.topics.reservations not in topics_of(service)

    done = await asyncio.to_thread(run_allocator, service.settings, "refill")
    assert sum(json.loads(line)["reservations"] for line in done.stdout.splitlines()) == 3, done.stderr
    assert kinds(await service.replies(tickets)) == ["Released"]
    after = await service.reservations()
    assert after == {name: before[name] | {"seq": 4} for name in ("a", "big")}
    assert await service.violations() == []


@pytest.mark.parametrize("lost", ["nothing", "offsets", "offsets and Redis"])
async def test_made_again_by_hand_it_stops_the_partition_and_fools_no_reader(service, store, lost):
    await hold(service, "a")
    if "offsets" in lost:
        service.administer("delete_consumer_groups", [service.group])
    if "Redis" in lost:
        store.delete(*store.keys(service.key("*")))
    await make_again(service)
    async with service.worker() as worker:
        assert "allocator refill" in await cause_of_stop(worker)
        await assert_readers_refuse(service)
        assert await refilled(service) == 1
        assert kinds(await service.ask(reserve("b"))) == ["Reserved"]
    assert await watched(service) == ["a", "b"]


async def test_a_batch_is_never_committed_to_a_topic_that_was_just_made_again(service, monkeypatch):
    monkeypatch.setattr("allocator.worker.settling._WATCH_INTERVAL", 1000)
    async with service.worker() as worker:
        await service.ask(host("h", cpu=100), reserve("a"))
        await make_again(service)
        tickets = await service.send(*(reserve(f"i{n}") for n in range(50)))  # far more than the old topic had
        assert "allocator refill" in await cause_of_stop(worker)
        await assert_readers_refuse(service)
        await refilled(service)
        assert set(kinds(await service.replies(tickets))) == {"Reserved"}
    assert len(await watched(service)) == 51


@pytest.mark.parametrize("partitions", [1, 2, 5])
async def test_one_with_a_brokers_defaults_and_stray_records_is_mended(service, partitions):
    await hold(service, "a", "b")
    (half, _) = await service.read(service.topics.reservations)
    await delete(service)
    service.administer("create_topics", [NewTopic(service.topics.reservations, partitions, 1)])
    async with started(AIOKafkaProducer(bootstrap_servers=service.settings.kafka), service.settings) as producer:
        for key in (half.key, b"default/stray"):
            await producer.send_and_wait(service.topics.reservations, half.value, key, service.home % partitions)
    await assert_readers_refuse(service)
    with pytest.raises(ServiceError, match="allocator refill"):
        await ensure_topics(service.settings.model_copy(update={"partitions": None}))
    await refilled(service)
    assert await watched(service) == ["a", "b"]
    assert await service.violations() == []


async def test_one_that_lost_its_oldest_records_is_refused_and_replaced(service):
    await hold(service, "a", "b")
    topic = service.topics.reservations

    def set_policy(policy):
        entry = ConfigEntry("cleanup.policy", policy, incremental_operation=AlterConfigOpType.SET)
        service.administer("incremental_alter_configs", [ConfigResource("topic", topic, incremental_configs=[entry])])

    def trimmed():
        with contextlib.suppress(KafkaException):  # until the broker has heard of the policy
            service.administer("delete_records", [TopicPartition(topic, service.home, 2)])
            return True

    async with service.worker() as worker:
        set_policy("delete")
        await until(trimmed)
        assert "allocator refill" in await cause_of_stop(worker)
        await assert_readers_refuse(service)
        await refilled(service)
        await until(lambda: states(worker) == {"serving"})
    assert await watched(service) == ["a", "b"]


async def test_a_refill_that_is_cut_short_shows_nothing(service, monkeypatch):
    await hold(service, "a", "b")
    await delete(service)
    send_all = Publisher._send_all

    async def send_and_fail(publisher, records, *rest):
        ends = await send_all(publisher, records, *rest)
        if any(records.values()):
            await assert_readers_refuse(service)
            raise InterruptedError
        return ends

    with monkeypatch.context() as patch:
        patch.setattr(Publisher, "_send_all", send_and_fail)
        with pytest.raises(ServiceError):
            await refilled(service)
    await assert_readers_refuse(service)
    async with service.worker() as worker:
        assert "allocator refill" in await cause_of_stop(worker)
    await refilled(service)
    assert await watched(service) == ["a", "b"]


async def test_a_refill_beside_a_healthy_worker_changes_nothing(service):
    async with service.worker():
        await service.ask(host("h"), reserve("a"))
        await refilled(service)
        assert kinds(await service.ask(reserve("b"))) == ["Reserved"]
    assert await watched(service) == ["a", "b"]
    assert await service.violations() == []


async def test_with_nothing_held_a_worker_makes_it_again(service):
    async with service.worker():
        await service.ask(host("h"), reserve("a"), event("release", instances=["a"]))
    await delete(service)
    async with service.worker() as worker:
        assert (states(worker), await watched(service)) == ({"serving"}, [])


async def test_the_example_agent_halts_nothing(service, tmp_path):
    await hold(service, "a")
    command = [sys.executable, AGENT, "h", tmp_path / "instances"]
    agent = Process("the agent", command, tmp_path / "agent.log", environment(service.settings))
    try:
        async with service.worker():
            await asyncio.to_thread(agent.start().wait_for_log, "booted 'a'")
        agent.kill()
        await make_again(service)
        agent.start()
        await asyncio.sleep(3)  # in which it would have caught up with an empty topic
        assert "halted" not in agent.log
        await refilled(service)
        await asyncio.to_thread(agent.wait_for_log, "caught up")
    finally:
        agent.kill()
    assert "halted" not in agent.log
    assert len(list((tmp_path / "instances").iterdir())) == 1


async def test_a_waiting_unit_is_not_taken_for_released(service):
    waits = {"wait": True, "id": "once"}
    async with service.worker(), Client(service.settings) as client:
        reply = await client.send({"type": "reserve", "instances": [{"id": "a"}], **waits})
    await make_again(service)
    async with Client(service.settings) as client:

        async def answered_before_the_loss(_event):
            return reply

        client._ask = answered_before_the_loss
        with pytest.raises(NotPlaced) as ending:
            await client.reserve([{"id": "a"}], timeout=1.5, **waits)
    assert not ending.value.released


@pytest.mark.parametrize("traffic", [[reserve("a")], []], ids=["busy", "idle"])
@pytest.mark.parametrize(("topic", "remedy"), [("journal", "backup"), ("results", "restart a worker")])
async def test_no_other_topic_comes_back_in_silence(service, topic, remedy, traffic):
    async with service.worker() as worker:
        await service.ask(host("h"))
        await service.stop_reading()
        await delete(service, getattr(service.topics, topic))
        await service.send(*traffic)
        assert remedy in await cause_of_stop(worker)
        assert getattr(service.topics, topic) not in topics_of(service)
