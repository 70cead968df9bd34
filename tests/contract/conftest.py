import pytest

from tests.contract.pool import Session


@pytest.fixture
def pool():
    return Session()
