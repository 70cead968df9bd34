"""Options that several commands share."""

import logging
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from allocator.services.settings import Settings

_FLAGS = {
    "kafka": ("HOST:PORT", "Kafka's brokers, with commas between."),
    "redis": ("URL", "Redis; only workers use it."),
    "prefix": ("NAME", "Starts every topic, group and Redis key."),
}


def service_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --kafka, --redis and --prefix, and pass `settings`: the environment, with those flags on top."""

    @wraps(command)
    def with_settings(*args: Any, **options: Any) -> Any:
        # Unless the command sets up logging, Python would print each of aiokafka's attempts to reconnect.
        logging.getLogger("aiokafka").addHandler(logging.NullHandler())
        settings = Settings.load(**{name: options.pop(name) for name in _FLAGS})
        return command(*args, settings=settings, **options)

    for name, (metavar, meaning) in reversed(_FLAGS.items()):
        text = f"{meaning}  [env: ALLOCATOR_{name.upper()}; default: {Settings.model_fields[name].default}]"
        with_settings = click.option(f"--{name}", metavar=metavar, help=text)(with_settings)
    return with_settings


def _check_pool(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", name):
        raise click.BadParameter("use 1 to 64 letters, digits, dots, dashes and underscores.")
    return name


pool_option = click.option(
    "--pool", default="default", show_default=True, metavar="NAME", callback=_check_pool, help="The pool."
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the workers.",
)
