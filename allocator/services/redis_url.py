"""Redis URLs: redis-py's own, and forms that list the nodes of a Sentinel group or a cluster."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

_SCHEME = re.compile(r"unix|redis(?P<tls>s)?(\+(?P<topology>sentinel|cluster))?")
_OPTIONS = {"db", "username", "password", "client_name", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile"}
_FORMS = (
    "give redis://[USER:PASSWORD@]HOST:PORT[/DB], redis+sentinel://HOST:PORT,.../MASTER[/DB], "
    "redis+cluster://HOST:PORT,... or unix://PATH, with rediss for TLS, and percent-encode the password"
)


@dataclass(frozen=True)
class RedisUrl:
    address: str  # safe to show
    topology: str  # "single", "sentinel" or "cluster"
    tls: bool
    nodes: list[tuple[str, int]]  # empty for a Unix socket
    master: str  # the name that the sentinels know
    options: dict[str, Any] = field(repr=False)  # for redis-py: the login, database and query string


def parse_redis_url(url: str) -> RedisUrl:
    """Raises ValueError, which never quotes the URL: any part of a malformed one may be its password."""
    try:
        parsed = _parse(url)
    except ValueError:
        raise ValueError(_FORMS) from None
    if not parsed.options.keys() <= _OPTIONS | (set() if parsed.nodes else {"unix_socket_path"}):
        raise ValueError(f"the query string may set only {', '.join(sorted(_OPTIONS))}")
    if parsed.topology == "cluster" and parsed.options.pop("db", 0):
        raise ValueError("a Redis cluster has only database 0")
    if not parsed.tls and any(name.startswith("ssl_") for name in parsed.options):
        raise ValueError("the query string names a certificate, but TLS is off: start the URL with rediss")
    return parsed


def _parse(url: str) -> RedisUrl:
    login, at, hosts = url.partition("://")[2].partition("/")[0].partition("?")[0].rpartition("@")
    # urlsplit knows one host only, so the list is taken out first.
    parts = urlsplit(url.replace(f"://{login}{at}{hosts}", f"://{login}{at}host", 1))
    scheme = _SCHEME.fullmatch(parts.scheme)
    if not scheme or "#" in url or "@" in parts.path + parts.query:
        raise ValueError
    if parts.scheme == "unix":
        if hosts or not parts.path:
            raise ValueError
        options = _options(parts) | {"unix_socket_path": unquote(parts.path)}
        return RedisUrl(f"unix://{parts.path}", "single", False, [], "", options)

    topology = scheme["topology"] or "single"
    master, database = "", parts.path.strip("/")
    if topology == "sentinel":
        master, _, database = database.partition("/")
    nodes = [_node(host, 26379 if topology == "sentinel" else 6379) for host in hosts.split(",")]
    if (topology == "single" and len(nodes) > 1) or (topology == "sentinel" and not master):
        raise ValueError
    options = {"db": int(database or 0)} | _options(parts)
    address = f"{parts.scheme}://{hosts}{parts.path}"
    return RedisUrl(address, topology, bool(scheme["tls"]), nodes, unquote(master), options)


def _options(url: SplitResult) -> dict[str, Any]:
    """As redis-py reads them. Importing it for this would add a tenth of a second to every command."""
    options: dict[str, Any] = dict(reversed(parse_qsl(url.query)))
    if "db" in options:
        options["db"] = int(options["db"])
    login = {"username": url.username, "password": url.password}
    return options | {name: unquote(value) for name, value in login.items() if value}


def _node(text: str, default_port: int) -> tuple[str, int]:
    node = urlsplit(f"//{text}")
    if not node.hostname:
        raise ValueError
    node.hostname.encode("idna")  # raises on a name that no resolver would take
    return node.hostname, node.port or default_port
