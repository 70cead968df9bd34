"""The options that say where the services are."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click
from pydantic import ValidationError

from allocator.cli.terminal import Failure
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
        flags = {name: value for name in _FLAGS if (value := options.pop(name)) is not None}
        return command(*args, settings=_load(flags), **options)

    for name, (metavar, meaning) in reversed(_FLAGS.items()):
        text = f"{meaning}  [env: ALLOCATOR_{name.upper()}; default: {Settings.model_fields[name].default}]"
        with_settings = click.option(f"--{name}", metavar=metavar, help=text)(with_settings)
    return with_settings


def _load(flags: dict[str, Any]) -> Settings:
    try:
        return Settings(**flags)
    except ValidationError as error:
        # The error's own text quotes the input, which may hold a password.
        problem = error.errors()[0]
        setting = "".join(f"ALLOCATOR_{str(name).upper()}: " for name in problem["loc"][:1])
        raise Failure(setting + problem["msg"].removeprefix("Value error, ")) from None
