"""Whether a longer journal makes anything slower.  python -m benchmarks.age"""

import json
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from statistics import median
from typing import NamedTuple

import click

from benchmarks import workloads
from benchmarks.rig import PATIENCE, Rig, Service, rig, rounds_option
from tests.services.process import wait_until
from tests.services.workers import ALLOCATOR, environment

AT_ONCE = 50_000
PER_HOST = 2  # instances


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # the command's or the worker's, which other work on the machine hardly changes


@click.command()
@click.option("--entries", default=100_000, type=click.IntRange(min=1_000), show_default=True, help="The shorter one.")
@click.option(
    "--times", default=10, type=click.IntRange(min=2), show_default=True, help="How much longer the other is."
)
@click.option("--hosts", default=workloads.HOSTS, type=click.IntRange(min=1), show_default=True)
@rounds_option
def main(entries: int, times: int, hosts: int, rounds: int) -> None:
    """One pool is measured at two ages. It holds the same number of hosts and instances throughout.

    Its traffic is heartbeats, reserves and releases in equal parts. Each time includes starting Python, but for the
    rebuild's, which runs from emptying Redis under a serving worker until the next event is answered.
    """
    if entries < 2 * hosts * (1 + PER_HOST):
        raise click.BadParameter(
            f"give at least {2 * hosts * (1 + PER_HOST)}, or fewer --hosts", param_hint="--entries"
        )
    columns = {}
    with rig(warm_up=0) as made, made.service() as service:
        events, written = traffic(hosts), 0
        for size in (entries, entries * times):
            # A cold start costs more the further back the last checkpoint is, so each round is at another distance.
            colds, step = [], entries // (2 * rounds)
            for stop in range(size - (rounds - 1) * step, size + 1, step):
                while written < stop:
                    batch = list(islice(events, min(AT_ONCE, stop - written)))
                    service.drain(batch)
                    written += len(batch)
                    click.echo(f"Wrote {written:,} entries", err=True)
                colds.append(measure_cold(service, batch))
            columns[size] = {name: median_of(each[name] for each in colds) for name in colds[0]}
            columns[size] |= measure_warm(made, service, hosts, batch, rounds)
    young, old = columns.values()
    sizes = " | ".join(f"{size:,} entries" for size in columns)
    click.echo(f"| seconds (of CPU), at | {sizes} | ratio |\n|---|---|---|---|")
    for name in young:
        ratio = Cost(*(after / before for before, after in zip(young[name], old[name], strict=True)))
        cells = [f"{each.seconds:.2f} ({each.cpu_seconds:.2f})" for each in (young[name], old[name], ratio)]
        click.echo(f"| {name} | {' | '.join(cells)} |")


def traffic(hosts: int) -> Iterator[bytes]:
    held = hosts * PER_HOST
    yield from workloads.fleet(hosts)
    yield from map(workloads.small, range(held))
    for number in count(held):
        yield workloads.event("host.report", host=f"host-{number % hosts:05}", metrics={"cpu_percent()": number % 100})
        yield from workloads.churn([number], held)


def recent_reserve(latest: list[bytes]) -> str:
    return next(each for each in map(json.loads, reversed(latest[:-100] or latest)) if each["type"] == "reserve")["id"]


def median_of(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def measure_cold(service: Service, latest: list[bytes]) -> dict[str, Cost]:
    def cold(*arguments: str) -> Cost:
        with tempfile.TemporaryDirectory() as cache:
            return timed(service, cache, *arguments)

    return {
        "`status`, no cache": cold("status"),
        "`explain` of a recent event, no cache": cold("explain", recent_reserve(latest)),
    }


def measure_warm(made: Rig, service: Service, hosts: int, latest: list[bytes], rounds: int) -> dict[str, Cost]:
    def middle(run: Callable[..., Cost], *arguments: object) -> Cost:
        return median_of(run(*arguments) for _ in range(rounds))

    with tempfile.TemporaryDirectory() as cache:
        history = ("history", "--host", "host-00000")
        figures = {"filling the store, once": timed(service, cache, *history)}
        questions = {
            "`explain` of a recent event": ("explain", recent_reserve(latest)),
            "`explain` of an early event": ("explain", f"e{hosts * (1 + PER_HOST) - 1}"),
            "`history` of a host": history,
            "`history` of an instance": ("history", "--instance", "i0"),
        }
        figures |= {f"{name}, warm": middle(timed, service, cache, *each) for name, each in questions.items()}
    return figures | {"a rebuild of Redis": middle(rebuild, made, service)}


def timed(service: Service, cache: str, *arguments: str) -> Cost:
    env = environment(service.settings, XDG_CACHE_HOME=cache)
    started, cpu = time.perf_counter(), children_cpu_seconds()
    done = subprocess.run([*ALLOCATOR, *arguments], env=env, capture_output=True, text=True)
    if done.returncode or not json.loads(done.stdout):
        raise click.ClickException(f"the run does not count: {' '.join(arguments)} said {done.stdout}{done.stderr}")
    return Cost(time.perf_counter() - started, children_cpu_seconds() - cpu)


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def rebuild(made: Rig, service: Service) -> Cost:
    def rebuilds() -> int:
        return service.worker.log_file.read_text().count("and was rebuilt from")

    before = rebuilds()
    with made.redis.client() as client:
        client.flushall()
    drain = service.drain([b'{"id": "probe", "type": "tick"}'])
    wait_until(lambda: rebuilds() > before, "the worker to say that it rebuilt Redis", PATIENCE)
    return Cost(drain.seconds, drain.cpu_seconds)


if __name__ == "__main__":
    main()
