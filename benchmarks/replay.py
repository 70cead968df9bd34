"""Replay's rate beside the live service's, on the same journal.  python -m benchmarks.replay"""

import json
import resource
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import click

from allocator.services.settings import Settings
from benchmarks import workloads
from benchmarks.rig import Drain, Rig, rig, rounds_option, warm_up_option
from benchmarks.workloads import Workload
from tests.services.workers import ALLOCATOR, environment

LIVE = "the live service"
WORKLOADS = {"basic": workloads.basic, "constrained": workloads.constrained, "varied": workloads.varied}


@click.command()
@click.option("--requests", default=50_000, type=click.IntRange(min=1), show_default=True, help="Reserves in a run.")
@click.option("--workload", "names", multiple=True, default=list(WORKLOADS), type=click.Choice(list(WORKLOADS)))
@rounds_option
@warm_up_option
def main(requests: int, names: tuple[str, ...], rounds: int, warm_up: int) -> None:
    """Every event counts, the fleet's too. Replay's time includes starting Python; the worker's does not."""
    runs: defaultdict[tuple[str, str], list[Drain]] = defaultdict(list)
    with rig(warm_up) as made:
        for number in range(rounds):
            for name in names:
                click.echo(f"Round {number + 1} of {rounds}: {name}", err=True)
                for who, drain in measure(made, WORKLOADS[name](requests=requests)).items():
                    runs[name, who].append(drain)
    click.echo(
        "| workload | decided by | events a second | times the service | CPU µs an event |\n|---|---|---|---|---|"
    )
    for (name, who), drains in runs.items():
        rate, live = (median(each.rate for each in some) for some in (drains, runs[name, LIVE]))
        cpu = median(1e6 * each.cpu_seconds / each.events for each in drains)
        click.echo(f"| {name} | {who} | {rate:,.0f} | {rate / live:.2f} | {cpu:,.0f} |")


def measure(made: Rig, workload: Workload) -> dict[str, Drain]:
    events = workload.setup + workload.timed
    with made.service() as service, tempfile.TemporaryDirectory() as folder:
        settings, file = service.settings, Path(folder) / "journal.jsonl"
        live = service.drain(events, ("Applied", "FailedToAllocate", *workload.replies))
        timed(settings, len(events), "export", "--output", file)
        return {
            LIVE: live,
            "replay of a file": timed(settings, len(events), "replay", file),
            "replay from Kafka": timed(settings, len(events), "replay"),
        }


def timed(settings: Settings, entries: int, *arguments: str | Path) -> Drain:
    cpu, started = children_cpu_seconds(), time.perf_counter()
    done = subprocess.run([*ALLOCATOR, *arguments], env=environment(settings), capture_output=True, text=True)
    drain = Drain(entries, time.perf_counter() - started, children_cpu_seconds() - cpu)
    if done.returncode or json.loads(done.stdout)["entries"] != entries:
        raise click.ClickException(f"the run does not count: {done.stdout}{done.stderr}")
    return drain


def children_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


if __name__ == "__main__":
    main()
