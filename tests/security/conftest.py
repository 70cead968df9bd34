import pytest

from allocator.services.settings import Settings
from tests.services.secured import Certificates, RedisCluster, RedisSentinel, SecuredKafka, SecuredRedis, password


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="package")
def secured_kafka(certificates):
    with SecuredKafka(certificates) as server:
        yield server


@pytest.fixture(scope="package")
def secured_redis(certificates):
    with SecuredRedis(certificates) as server:
        yield server


@pytest.fixture
def sentinel():
    with RedisSentinel() as group:
        yield group


@pytest.fixture
def cluster():
    with RedisCluster() as group:
        yield group


@pytest.fixture
def kafka_login(secured_kafka, certificates):
    """Settings that are right for a listener and a user, but for the changes given."""

    def login(listener, mechanism=None, user="worker", **changes):
        fields = {"kafka": secured_kafka.listeners[listener]}
        if listener.endswith("SSL"):
            fields |= {"kafka_tls": True, "kafka_ca_file": certificates.ca}
        if listener == "SSL":
            fields |= {"kafka_cert_file": certificates.client, "kafka_key_file": certificates.client_key}
        if mechanism:
            fields |= {"kafka_sasl_mechanism": mechanism, "kafka_username": user, "kafka_password": password(user)}
        return Settings(**fields | changes)

    return login


@pytest.fixture
def redis_tls(secured_redis, certificates):
    """The settings for Redis's TLS port, less a login."""
    return {
        "redis": secured_redis.tls_url,
        "redis_ca_file": certificates.ca,
        "redis_cert_file": certificates.client,
        "redis_key_file": certificates.client_key,
    }
