"""A failure to connect names the service, its address and the real cause, and no secret."""

import socket
import traceback

import pytest

from allocator.services import kafka, redis
from allocator.services.errors import Unreachable
from allocator.services.settings import Settings
from allocator.services.topics import partition_count
from tests.services.secured import password
from tests.services.workers import run_allocator


@pytest.fixture
def port():
    """A port of our own, which refuses connections until it is told to listen."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def address(port):
    return f"127.0.0.1:{port.getsockname()[1]}"


async def cause(service, where, attempt):
    with pytest.raises(Unreachable) as failure:
        await attempt
    assert "hush" not in "".join(traceback.format_exception(failure.value, limit=0))
    prefix = f"cannot reach {service} at {where}: "
    assert str(failure.value).startswith(prefix)
    return str(failure.value).removeprefix(prefix)


async def kafka_cause(settings):
    return await cause("Kafka", settings.kafka, partition_count(settings))


async def redis_cause(**fields):
    return await cause("Redis", fields["redis"].replace(":hush@", ""), redis.connect(Settings(**fields)))


async def test_nothing_listens(port):
    assert await kafka_cause(Settings(kafka=address(port))) == "connection refused"
    assert await redis_cause(redis=f"redis://:hush@{address(port)}") == "connection refused"
    assert await redis_cause(redis=f"redis+cluster://{address(port)}") == "connection refused"
    assert "did not answer" in await redis_cause(redis=f"redis+sentinel://{address(port)}/main")


async def test_a_frozen_server(port, monkeypatch):
    port.listen()
    monkeypatch.setattr(kafka, "CONNECT_TIMEOUT", 0.2)
    monkeypatch.setattr(redis, "CONNECT_TIMEOUT", 0.2)
    assert await kafka_cause(Settings(kafka=address(port))) == "it did not answer in time"
    assert await redis_cause(redis=f"redis://{address(port)}") == "it did not answer in time"


async def test_one_live_broker_is_enough(port, secured_kafka):
    port.listen()
    await kafka.check_reachable(Settings(kafka=f"{address(port)},{secured_kafka.address}"))


async def test_kafka_refuses_a_login(kafka_login, secured_kafka):
    for mechanism in ("PLAIN", "SCRAM-SHA-512"):
        wrong = kafka_login("SASL_SSL", mechanism, kafka_password="hush")
        assert await kafka_cause(wrong) == "it refused the password of user 'worker'"
    assert await kafka_cause(kafka_login("SASL_PLAINTEXT", "PLAIN")) == "it does not offer the SASL mechanism PLAIN"
    assert "a SASL login?" in await kafka_cause(kafka_login("SASL_PLAINTEXT"))
    assert "takes no SASL" in await kafka_cause(kafka_login("SASL_PLAINTEXT", "PLAIN", kafka=secured_kafka.address))


async def test_kafka_tls_goes_wrong(kafka_login, secured_kafka, certificates):
    tls = secured_kafka.listeners["SSL"]
    assert "certificate is not trusted" in await kafka_cause(kafka_login("SSL", kafka_ca_file=certificates.other_ca))
    assert "Hostname mismatch" in await kafka_cause(kafka_login("SSL", kafka=tls.replace("127.0.0.1", "localhost")))
    assert "certificate" in await kafka_cause(kafka_login("SSL", kafka_cert_file=None, kafka_key_file=None))
    assert "want TLS" in await kafka_cause(Settings(kafka=tls))
    assert "speak TLS" in await kafka_cause(kafka_login("SSL", kafka=secured_kafka.address))


async def test_each_service_is_given_the_others_address(secured_kafka, secured_redis, monkeypatch):
    monkeypatch.setattr(kafka, "CONNECT_TIMEOUT", 0.5)
    assert "did not answer" in await kafka_cause(Settings(kafka=f"127.0.0.1:{secured_redis.port}"))
    assert "closed the connection" in await redis_cause(redis=f"redis://{secured_kafka.address}")


async def test_redis_refuses_a_login(secured_redis):
    assert await redis_cause(redis=secured_redis.url) == "it wants a password"
    for wrong in ({"redis": secured_redis.url.replace("//", "//:hush@")}, {"redis_password": "hush"}):
        assert await redis_cause(**{"redis": secured_redis.url} | wrong) == "it refused the user name or password"
    assert "luster" in await redis_cause(
        redis=secured_redis.url.replace("redis", "redis+cluster"), redis_password=password("admin")
    )


async def test_redis_tls_goes_wrong(redis_tls, certificates):
    url = redis_tls["redis"]
    assert "certificate is not trusted" in await redis_cause(**redis_tls | {"redis_ca_file": certificates.other_ca})
    assert "Hostname mismatch" in await redis_cause(**redis_tls | {"redis": url.replace("127.0.0.1", "localhost")})
    assert "certificate" in await redis_cause(redis=url, redis_ca_file=certificates.ca)
    assert "want TLS" in await redis_cause(redis=url.replace("rediss", "redis"))


async def test_sentinel_goes_wrong(sentinel):
    login = {"sentinel_password": password("sentinel")}
    assert "a sentinel refused the login" in await redis_cause(redis=sentinel.url, sentinel_password="hush")
    assert "no live master named 'mainly'" in await redis_cause(redis=sentinel.url + "ly", **login)
    assert await redis_cause(redis=sentinel.url, **login) == "it wants a password"


async def test_a_cluster_node_is_not_taken_for_a_whole_redis(cluster):
    node = f"redis://127.0.0.1:{cluster.ports[0]}"
    assert "redis+cluster://" in await redis_cause(redis=node, redis_password=password("admin"))


@pytest.mark.parametrize(
    ("command", "service"), [(["worker"], "Kafka"), (["worker"], "Redis"), (["send", "-"], "Kafka")]
)
def test_a_command_says_it_in_one_line(command, service, port, settings):
    where = address(port) if service == "Kafka" else f"redis://{address(port)}"
    settings = settings.model_copy(update={service.lower(): where.replace("//", "//:hush@")})
    done = run_allocator(settings, *command, input='{"id": "a", "type": "tick"}', ALLOCATOR_HTTP="127.0.0.1:0")
    assert done.returncode not in (0, 1)
    assert done.stderr.endswith(f"Error: cannot reach {service} at {where}: connection refused\n")
    assert "Traceback" not in done.stderr
    assert "hush" not in done.stderr
