import uuid

import pytest

from allocator.client import Client, Settings
from tests.services.workers import Workers


@pytest.fixture(scope="package")
def service(kafka, redis):
    """The settings of one running worker. Tests share it, each in a pool of its own."""
    settings = Settings(kafka=kafka.address, redis=redis.url, prefix=f"test-{uuid.uuid4().hex[:12]}", partitions=3)
    with Workers(settings) as workers:
        workers.add()
        yield settings


@pytest.fixture
def pool():
    return uuid.uuid4().hex[:12]


@pytest.fixture
async def client(service, pool):
    """A client of a pool with the hosts `a` and `b`, of 2 CPUs each."""
    async with Client(service, pool=pool, timeout=60) as client:
        for host in "ab":
            await client.send({"type": "host.put", "host": {"id": host, "resources": {"cpu": 2}}})
        yield client
