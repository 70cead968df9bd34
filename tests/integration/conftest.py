import pytest

from tests.integration.service import Service


@pytest.fixture
async def service(settings):
    async with Service(settings.model_copy(update={"partitions": 2})) as service:
        yield service


@pytest.fixture
def store(redis):
    with redis.client() as client:
        yield client
