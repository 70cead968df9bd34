import asyncio
import json

from allocator.worker.assignment import Tuning
from tests.integration.service import PATIENCE, event, host, kinds, reserve


async def wait_for_reservations(service, wanted):
    async with asyncio.timeout(PATIENCE):
        while {name: each["state"] for name, each in (await service.reservations()).items()} != wanted:  # noqa: ASYNC110
            await asyncio.sleep(0.2)


async def test_a_hold_expires_with_no_traffic_across_a_restart_and_a_waiter_takes_its_place(service, monkeypatch):
    async with service.worker():
        # However slow the machine, the deadline is the second worker's to meet.
        monkeypatch.setattr("allocator.engine.pool.Pool.next_deadline", lambda pool: None)
        replies = await service.ask(host("h", cpu=1), reserve("holder", ttl=2), reserve("waiter", wait=True))
    monkeypatch.undo()
    assert kinds(replies) == ["Applied", "Reserved", "Waiting"]
    assert set(await service.reservations()) == {"holder", "waiter"}

    async with service.worker():
        await wait_for_reservations(service, {"waiter": "reserved"})
    entries = [json.loads(record.value) for record in await service.read(service.topics.journal)]
    assert entries[-1]["event"]["type"] == "tick"
    assert entries[-1]["reply"]["expired"] == ["holder"]
    assert entries[-1]["time"] - entries[1]["time"] >= 2_000_000
    assert await service.violations() == []


async def test_a_backlog_expires_nothing_early(service):
    holds = [host("h"), *(reserve(name, ttl=2) for name in ("keyed", "unkeyed", "never-started"))]
    heartbeats = [event("host.report", host="h") for _ in range(100)]
    tickets = await service.send(*holds, *heartbeats, event("start", instances=["keyed"]))
    elsewhere = [event("tick", pool="other") for _ in range(300)]
    tickets += await service.send(*elsewhere, event("start", instances=["unkeyed"]), partition=1 - service.home)
    await asyncio.sleep(2.1)

    async with service.worker(tuning=Tuning(batch_records=5)):  # slow, so that ticks fall due in mid-backlog
        assert "FailedToAllocate" not in kinds(await service.replies(tickets))
        await wait_for_reservations(service, {"keyed": "running", "unkeyed": "running"})


async def test_one_event_wakes_and_another_moves_ten_thousand_units(service):
    count = 10_000
    async with service.worker():
        waiting = await service.ask(*(reserve(f"unit-{n}", wait=True, move="on_failure") for n in range(count)))
        assert set(kinds(waiting)) == {"Waiting"}
        woken, _, moved = await service.ask(host("a", cpu=count), host("b", cpu=count), event("host.remove", host="a"))
    assert (len(woken["placed"]), len(moved["moved"])) == (count, count)
    assert [each["host"] for each in (await service.reservations()).values()] == ["b"] * count
    assert await service.violations(["chain", "ledger", "locks"]) == []
