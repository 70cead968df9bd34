"""Workers as processes."""

import asyncio
import contextlib
import json
import signal
import sys
from collections import Counter

import confluent_kafka

from allocator.worker import handover
from allocator.worker.assignment import Tuning
from allocator.worker.worker import Worker
from tests.integration.service import Service, event, host, kinds, reserve, until
from tests.services.process import wait_until

CONTESTS = {
    "memory": {"resources": {"memory": "32Gi"}},
    "port": {"ports": ["80:80"]},
    "volume": {"volumes": ["data"]},
    "gpu": {"gpus": [{}]},
}


def partitions_of(worker):
    status, text = worker.get("/readyz")
    return json.loads(text)["partitions"] if status == 200 else {}


async def test_three_workers_and_unkeyed_races_book_nothing_twice(settings, workers):
    workers.add_many(3)
    wait_until(lambda: all(len(partitions_of(worker)) == 1 for worker in workers), "a partition for each worker")
    async with Service(settings) as service:
        volume = event("volume.put", volume={"id": "data", "access": "single_instance", "storage_pool": "*"})
        await service.ask(host("h", gpus=[{"id": "0", "model": "m"}], cpu=100, memory="70Gi"), volume)
        winners = {}
        for prize, wants in CONTESTS.items():
            racing = [service.send(reserve(f"{prize}-{n}", wants), partition=n % 3) for n in range(30)]
            replies = await service.replies([ticket for (ticket,) in await asyncio.gather(*racing)])
            assert set(kinds(replies)) == {"Reserved", "FailedToAllocate"}
            winners[prize] = kinds(replies).count("Reserved")
        assert winners == {"memory": 2, "port": 1, "volume": 1, "gpu": 1}

        assert workers[0].stop() == 0
        after = [await service.ask(reserve(f"after-{n}"), partition=n) for n in range(3)]
        assert [kinds(replies) for replies in after] == [["Reserved"]] * 3
        assert await service.violations() == []
    lines = [json.loads(line) for line in workers[0].log.splitlines()]
    assert lines[-1]["event"] == "worker stopped"


async def test_joining_the_group_takes_one_rebalance(service, caplog):
    caplog.set_level("INFO", "aiokafka.consumer.group_coordinator")
    async with service.worker():
        generations = [record.args[1] for record in caplog.records if record.msg.startswith("Joined group")]
    assert generations[0] == 1, "a member that joins twice starts another rebalance for all the others"


async def test_a_stopping_worker_serves_until_its_successor_has_loaded(service, monkeypatch):
    loading, may_go_on, load = asyncio.Event(), asyncio.Event(), handover._load

    async def slow_load(assignment):
        loading.set()
        await may_go_on.wait()
        return await load(assignment)

    monkeypatch.setattr(handover, "_load", slow_load)
    tuning = Tuning(handover_entries=1)
    async with contextlib.AsyncExitStack() as old:
        await old.enter_async_context(service.worker(tuning=tuning))
        await service.ask(host("h", cpu=3), reserve("before"))
        async with service.worker(tuning=tuning):
            assert not loading.is_set(), "the one large partition stays where it is"
            stopping = asyncio.create_task(old.aclose())
            await until(loading.is_set)
            assert kinds(await service.ask(reserve("meanwhile"))) == ["Reserved"]
            may_go_on.set()
            await stopping
            assert kinds(await service.ask(reserve("after"), reserve("one more"))) == ["Reserved", "FailedToAllocate"]
    assert await service.violations() == []


async def test_a_worker_that_waits_for_the_group_loads_the_partition_that_nobody_serves(service, store, monkeypatch):
    tuning, loads, load = Tuning(handover_entries=1), [], handover._load
    async with service.worker(tuning=tuning):
        await service.ask(host("h", cpu=2), reserve("before"))
        await until(lambda: store.exists(service.key("serving")))
    store.delete(service.key("serving"))
    join = Worker._be_member

    async def join_late(worker):
        await until(lambda: loads)
        await join(worker)

    monkeypatch.setattr(handover, "_load", lambda assignment: loads.append(assignment) or load(assignment))
    monkeypatch.setattr(Worker, "_be_member", join_late)
    async with service.worker(tuning=tuning):
        assert kinds(await service.ask(reserve("after"), reserve("one more"))) == ["Reserved", "FailedToAllocate"]
    assert len(loads) == 1


async def test_a_worker_killed_in_mid_batch_loses_and_doubles_nothing(service, workers, store):
    events = [host("h", cpu=250), *(reserve(f"i{n}") for n in range(300))]
    tickets = await service.send(*events)
    doomed = workers.add(
        settings=service.settings, command=[sys.executable, "-m", "tests.integration.doomed"], ready=False
    )
    assert doomed.wait() == -signal.SIGKILL
    published = json.loads(store.hget(service.key("state"), "mark"))["head"]["entries"]
    assert 0 < published < int(store.hget(service.key("state"), "head").split(b":")[0])

    async with service.worker():
        replies = await service.replies(tickets)
    assert Counter(kinds(replies)) == {"Applied": 1, "Reserved": 250, "FailedToAllocate": 50}
    assert await service.violations() == []


async def test_another_client_is_served_with_each_codec(service):
    codecs = ("gzip", "snappy", "lz4", "zstd")
    async with service.worker():
        for codec in codecs:
            producer = confluent_kafka.Producer(
                {"bootstrap.servers": service.settings.kafka, "compression.type": codec}
            )
            for number, each in enumerate([host("h", codec), *(reserve(f"i{n}", pool=codec) for n in range(5))]):
                value = json.dumps(each | {"meta": {"padding": "x" * 1000}})  # or it would not be worth compressing
                producer.produce(service.topics.requests, value, codec, headers={"correlation-id": f"{codec}{number}"})
            await until(lambda: producer.flush(0.01) == 0)  # noqa: B023
            replies = await service.replies([f"{codec}{number}".encode() for number in range(6)])
            assert kinds(replies) == ["Applied", *["Reserved"] * 4, "FailedToAllocate"]
    assert await service.violations() == []
