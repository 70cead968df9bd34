"""Running the application on a socket, until a signal ends it."""

import asyncio
import gc
import logging
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog
import uvicorn

from allocator.server.app import create_app
from allocator.server.backend import Backend
from allocator.server.connection import Connection
from allocator.server.gates import Gate

_BACKLOG = 4096  # a fleet's agents all reconnect at once after a restart
_GRACE_SECONDS = 5
_IDLE_SECONDS = 75  # longer than clients and load balancers keep a connection, so that it is they who close it
_MOST_FILES = 65_536
_SWITCH_SECONDS = 0.0005  # how long a thread that writes a checkpoint can keep the event loop waiting


def listen(host: str, port: int) -> socket.socket:
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # which connections inherit
    return listener


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again as it ends, before the backend is closed."""
        yield


async def serve(backend: Backend, gate: Gate, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
    config = uvicorn.Config(
        create_app(backend, gate),
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    config.load()
    config.ssl = tls
    server = _Server(config)
    _keep_tracebacks()

    def stop() -> None:
        server.should_exit = True
        backend.end_streams()

    async with backend.running():
        _tune()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        host, port = listener.getsockname()[:2]
        url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        structlog.get_logger().info("serving", url=url)
        keeping_up = asyncio.create_task(gate.keep_up())
        try:
            await server.serve([listener])
        finally:
            keeping_up.cancel()


def _keep_tracebacks() -> None:
    """The root's handler drops them as a library's, but what uvicorn reports is a fault in one of our routes."""
    logger, handler = logging.getLogger("uvicorn.error"), logging.StreamHandler()
    handler.setFormatter(next((each.formatter for each in logging.root.handlers), None))
    logger.handlers, logger.propagate = [handler], False


def _tune() -> None:
    gc.freeze()
    sys.setswitchinterval(_SWITCH_SECONDS)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # each watcher takes one
    with suppress(ValueError, OSError):
        wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
