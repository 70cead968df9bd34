"""examples/agent.py, as a process beside a real worker."""

import asyncio
import json
import runpy
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from allocator.client import Current
from tests.services.process import Process
from tests.services.workers import environment

EXAMPLE = Path(__file__).parents[2] / "examples" / "agent.py"


class Agent(Process):
    def __init__(self, settings, pool, folder):
        self.folder = folder / "instances"
        command = [sys.executable, EXAMPLE, "a", self.folder, "--pool", pool, "--interval", "0.2"]
        super().__init__("the agent", command, folder / "agent.log", environment(settings))

    async def says(self, text):
        await asyncio.to_thread(self.wait_for_log, text, 60)

    def files(self):
        return {json.loads(file.read_bytes())[0]: file for file in self.folder.iterdir()}


@pytest.fixture
def agent(service, pool, tmp_path):
    agent = Agent(service, pool, tmp_path)
    yield agent
    agent.kill()


def vm(id):
    return [{"id": id, "annotations": {"image": "debian"}}]


async def reaches(client, id, state, host):
    async with asyncio.timeout(60), aclosing(client.watch(host)) as changes:
        while True:
            change = await anext(changes)
            if isinstance(change, Current) and (change.reservation.id, change.reservation.state) == (id, state):
                return change.reservation


async def test_it_starts_rejects_stops_and_reports(client, agent):
    await client.reserve(vm("../web"), host="a")
    agent.start()
    await reaches(client, "../web", "running", "a")

    await client.reserve([{"id": "no-image"}], candidates=["a", "b"])
    await reaches(client, "no-image", "reserved", "b")

    await client.reserve(vm("job"), host="a")
    await agent.says("booted 'job'")
    await client.release(["../web"])
    await agent.says("halted '../web'")
    assert list(agent.files()) == ["job"]

    agent.files()["job"].unlink()
    await reaches(client, "job", "stopped", "a")

    # Of the two hosts, only the agent's keeps being heard.
    await client.send({"type": "policy.put", "policy": {"heartbeat_timeout": 1}})
    async with asyncio.timeout(60):
        while (await client.prioritize()).hosts != ["a"]:  # noqa: ASYNC110
            await asyncio.sleep(0.2)


async def test_after_a_restart_it_halts_what_is_no_longer_its_own_before_it_boots(client, agent):
    for id in ("kept", "released", "replaced"):
        await client.reserve(vm(id), host="a")
    agent.start()
    await agent.says("booted 'replaced'")
    agent.kill()

    await client.release(["released", "replaced"])
    again = await client.reserve(vm("replaced"), host="a")
    agent.start()
    await agent.says("booted 'replaced'")
    lines = agent.log.splitlines()
    assert sorted(lines[:2]) == ["halted 'released'", "halted 'replaced'"]
    assert lines[2:] == ["caught up", "booted 'replaced' from 'debian'"]
    assert set(agent.files()) == {"kept", "replaced"}
    assert json.loads(agent.files()["replaced"].read_bytes()) == ["replaced", again.seq]


async def test_it_boots_nothing_whose_start_is_refused(client, tmp_path):
    example = runpy.run_path(str(EXAMPLE))
    await client.reserve(vm("web"), candidates=["a", "b"])
    stale = await reaches(client, "web", "reserved", "a")
    await client.reject(["web"], host="a")
    machine = example["Machine"](tmp_path)
    await example["Agent"](client, "a", machine).settle(stale)
    assert machine.running() == {}
    assert await reaches(client, "web", "reserved", "b")


async def test_late_news_does_not_boot_a_job_that_has_exited_but_a_new_start_does(client, tmp_path):
    example = runpy.run_path(str(EXAMPLE))
    machine = example["Machine"](tmp_path)
    agent = example["Agent"](client, "a", machine)
    await client.reserve(vm("job"), host="a")
    await agent.take(Current(await reaches(client, "job", "reserved", "a")))
    late = await reaches(client, "job", "running", "a")
    machine.halt("job")
    await agent.report()
    await agent.take(Current(late))
    assert machine.running() == {}
    await client.start(["job"])
    await agent.take(Current(await reaches(client, "job", "running", "a")))
    assert list(machine.running()) == ["job"]
