"""The `allocator` command: finds a subcommand, and turns what stops it into one line and an exit code."""

import gc
import os
import sys
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click
from click.shell_completion import CompletionItem

from allocator import __version__
from allocator.cli.output.terminal import Failure
from allocator.services.errors import ServiceError

# Command NAME is the attribute NAME of allocator.cli.commands.NAME. It is imported only when it is used, so that
# `--help` does not wait for NumPy and `run` does not wait for the Kafka client.
COMMANDS = {
    "run": "Decide a file of events in memory, with no services.",
    "send": "Send a file of events to the service and print the replies.",
    "serve": "Serve HTTP: the whole service from a folder, or a door to the workers.",
    "worker": "Serve requests from Kafka, with the ledger in Redis.",
    "token": "Make a token for a server, with its role and scope.",
    "refill": "Write the reservations topic again, after it was lost.",
    "watch": "Follow the reservations of a host or a pool.",
    "report": "Register this machine as a host and send its heartbeats.",
    "import": "Take over hosts and running instances from CSV or YAML.",
    "cordon": "Keep new work off hosts.",
    "uncordon": "Open hosts to new work again, and end their drains.",
    "drain": "Cordon hosts, and migrate their work away.",
    "migrate": "Move one instance, or commit or abort its migration.",
    "policy": "Print a pool's policy, or change it.",
    "get": "List hosts, instances, the queue, owners or migrations.",
    "status": "Show hosts, instances and the queue.",
    "capacity": "Count how many more copies of a request fit.",
    "fit": "List the smallest changes that would make a request fit.",
    "rebalance": "Plan migrations towards a goal, and carry them out.",
    "explain": "Say why a request got its host, or got none.",
    "history": "Show who held an instance, host, port, volume or GPU.",
    "usage": "Add up the hours that each owner held, for a bill.",
    "replay": "Check a journal and decide its events again.",
    "export": "Save a pool's journal as JSON Lines.",
    "restore": "Start empty pools from an export, as on a new Kafka.",
    "completion": "Print a script that makes Tab work in your shell.",
}

# What a shell reports for a process that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
PIPE_CLOSED = 141


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        command: click.Command = getattr(import_module(f"allocator.cli.commands.{name}"), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            raise click.NoSuchCommand(error.command_name, possibilities=COMMANDS, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """click would import every command for its help."""
        names = [CompletionItem(name, help=text) for name, text in COMMANDS.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(50_000, 10, 100)  # imports and pools are many objects that last, and few are in cycles
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread on each core, for nothing
        try:
            return super().invoke(ctx)
        except ServiceError as error:
            raise Failure(str(error)) from error
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            _discard_output()
            ctx.exit(PIPE_CLOSED)
        except OSError as error:
            _discard_output()
            cause = error.strerror or str(error) or type(error).__name__
            raise Failure(f"{error.filename}: {cause}" if error.filename else cause) from error


def _discard_output() -> None:
    """If standard output is what failed, keep Python from complaining as it flushes once more at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="allocator", message="%(prog)s %(version)s")
def main() -> None:
    """Place VMs, containers and GPU jobs on hosts.

    Commands print for people on a terminal, and JSON otherwise.
    """
