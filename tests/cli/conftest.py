from tests.client.conftest import pool, service

__all__ = ["pool", "service"]
