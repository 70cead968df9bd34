"""Connecting to one Redis, a Sentinel group or a cluster."""

import asyncio
import contextlib
from typing import Any

from redis import exceptions
from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError
from redis.backoff import NoBackoff

from allocator.services.errors import CONNECT_TIMEOUT, Unreachable, network_cause
from allocator.services.redis_url import RedisUrl, parse_redis_url
from allocator.services.settings import Settings, secret
from allocator.services.tls import tls_context

Client = Redis | RedisCluster

# What a call can raise when Redis fails. The cluster's errors do not derive from RedisError.
ERRORS = (exceptions.RedisError, exceptions.RedisClusterException, OSError)

COMMAND_TIMEOUT = 10.0
_SENTINEL_TIMEOUT = 1.0  # a silent sentinel must leave time to ask the others
_MAX_CONNECTIONS = 4096  # the pool raises when it is full, and each partition may hold a few
_CLOSED = "it closed the connection"


def address(settings: Settings) -> str:
    """Where Redis is, without the user name and password."""
    return parse_redis_url(settings.redis).address


async def connect(settings: Settings) -> Client:
    """A client that has answered a PING, or Unreachable. Close it with `aclose()`.

    It returns bytes and never sends a command again by itself, since a script would then run twice.
    """
    client = _client(settings)
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            await client.ping()
            with contextlib.suppress(exceptions.NoPermissionError):  # the usual ACL, -@dangerous, forbids INFO
                if isinstance(client, Redis) and (await client.info("cluster")).get("cluster_enabled"):
                    raise exceptions.RedisError("it is one node of a cluster, so start the URL with redis+cluster://")
    except BaseException as error:
        await client.aclose()
        if isinstance(error, ERRORS):
            message = str(explain(error, settings))
            hint = " (does it want TLS, or a client certificate?)" if message.endswith(_CLOSED) else ""
            raise Unreachable(message + hint) from None
        raise
    return client


def explain(error: BaseException, settings: Settings) -> Unreachable:
    """Put an error from redis-py in an operator's words."""
    return Unreachable(f"cannot reach Redis at {address(settings)}: {_cause(error, settings)}")


def _cause(error: BaseException, settings: Settings) -> str:
    if isinstance(error, exceptions.RedisClusterException) and error.__cause__:
        error = error.__cause__
    if isinstance(error, MasterNotFoundError):
        return _sentinel_cause(str(error), parse_redis_url(settings.redis).master)
    if isinstance(error, exceptions.AuthenticationError):
        return "it refused the user name or password" if _login(settings)["password"] else "it wants a password"
    if isinstance(error, exceptions.NoPermissionError):
        return f"its ACL forbids a command ({error})"
    if cause := network_cause(error):
        return cause
    if isinstance(error, exceptions.BusyLoadingError):
        return "it is still loading its data"
    if isinstance(error, exceptions.ConnectionError):
        return _CLOSED
    password = _login(settings)["password"]  # a server quotes the arguments of a command that it does not know
    return str(error).replace(password, "***") if password else str(error)


def _sentinel_cause(text: str, master: str) -> str:
    """redis-py keeps only the text of each sentinel's error."""
    for sign, cause in (
        ("AuthenticationError", "a sentinel refused the login (see ALLOCATOR_SENTINEL_PASSWORD)"),
        ("CERTIFICATE_VERIFY_FAILED", "a sentinel's certificate is not trusted"),
        ("Error", f"no sentinel that answered knows a live master named {master!r}, and some did not answer"),
    ):
        if sign in text:
            return cause
    return f"the sentinels know no live master named {master!r}"


class _SentinelClient(Redis):
    """The master's client, which also closes the connections to the sentinels."""

    async def aclose(self, close_connection_pool: bool | None = None) -> None:
        pool: Any = self.connection_pool
        await super().aclose(close_connection_pool)
        await pool.sentinel_manager.aclose()


def _client(settings: Settings) -> Client:
    url = parse_redis_url(settings.redis)
    transport = {
        **_tls(url, settings),
        "retry": Retry(NoBackoff(), 0),
        "socket_connect_timeout": CONNECT_TIMEOUT,
        "socket_timeout": COMMAND_TIMEOUT,
    }
    options: dict[str, Any] = {**url.options, **transport, **_login(settings), "max_connections": _MAX_CONNECTIONS}
    if url.topology == "cluster":
        return RedisCluster(startup_nodes=[ClusterNode(*node) for node in url.nodes], **options)
    if url.topology == "sentinel":
        sentinel_options = transport | {
            "username": settings.sentinel_username,
            "password": secret(settings.sentinel_password, settings.sentinel_password_file),
            "socket_connect_timeout": _SENTINEL_TIMEOUT,
            "socket_timeout": _SENTINEL_TIMEOUT,
        }
        sentinel = Sentinel(url.nodes, sentinel_kwargs=sentinel_options)
        master: Redis = sentinel.master_for(url.master, redis_class=_SentinelClient, **options)
        return master
    if url.nodes:
        options["host"], options["port"] = url.nodes[0]
    return Redis(**options)


def _login(settings: Settings) -> dict[str, str | None]:
    in_url = parse_redis_url(settings.redis).options
    return {
        "username": settings.redis_username or in_url.get("username"),
        "password": secret(settings.redis_password, settings.redis_password_file) or in_url.get("password"),
    }


def _tls(url: RedisUrl, settings: Settings) -> dict[str, Any]:
    if not url.tls:
        return {}
    files = {
        "ssl_ca_certs": settings.redis_ca_file,
        "ssl_certfile": settings.redis_cert_file,
        "ssl_keyfile": settings.redis_key_file,
    }
    files = {name: file or url.options.get(name) for name, file in files.items()}
    tls_context(*files.values())  # redis-py would report a bad file as a failure to connect
    return {"ssl": True, "ssl_check_hostname": True} | {name: str(file) for name, file in files.items() if file}
