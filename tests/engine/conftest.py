import pytest

from tests.engine.driver import Driver


@pytest.fixture
def pool():
    return Driver()
