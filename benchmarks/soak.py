"""Does memory level off under endless reserve and release?  python -m benchmarks.soak"""

import click
import psutil

from benchmarks.rig import Rig
from benchmarks.workloads import SMALL, event, fleet, release
from tests.services.kafka import LocalKafka
from tests.services.process import exit_on_signals
from tests.services.redis import LocalRedis

HOSTS = 200
HELD = 10_000
ROUND = 500  # reserves, and as many releases
PERIODS = 6
ALLOWED_GROWTH = 1.15
MIB = 2**20


@click.command()
@click.option("--events", default=360_000, type=click.IntRange(min=PERIODS * 2 * ROUND), show_default=True)
def main(events):
    """Keep 10,000 instances held, each with a port, and replace the oldest again and again.

    Redis's use is a sawtooth, since each snapshot trims the tail, so peaks are compared. Exits 1 if the peak of the
    last third is over 15% above that of the middle third. The first third fills the pool's memory of 100,000 ids.
    """
    with LocalKafka() as kafka, LocalRedis() as redis, Rig(kafka, redis).service() as service, redis.client() as client:
        peaks = list(soak(service, client, rounds=events // (2 * ROUND * PERIODS)))
    third = PERIODS // 3
    growth = max(peaks[-third:]) / max(peaks[third:-third])
    print(f"Redis's peak in the last third is {growth:.2f} times that in the middle third")
    raise SystemExit(growth > ALLOWED_GROWTH)


def soak(service, client, rounds):
    """Print a line for each period, and yield Redis's peak in it."""
    worker, locks = psutil.Process(service.worker.pid), f"{service.settings.prefix}:{{{service.partition}}}:locks"
    service.drain(fleet(HOSTS))
    print(f"{'events':>10}  {'Redis least':>12}  {'Redis peak':>12}  {'locks':>8}  {'worker':>10}")
    for period in range(PERIODS):
        used = []
        for number in range(period * rounds, (period + 1) * rounds):
            service.drain(list(replacements(number * ROUND)))
            used.append(client.info("memory")["used_memory"] / MIB)
        print(
            f"{(period + 1) * rounds * 2 * ROUND:>10,}  {min(used):>8.0f} MiB  {max(used):>8.0f} MiB  "
            f"{client.hlen(locks):>8,}  {worker.memory_info().rss / MIB:>6.0f} MiB",
            flush=True,
        )
        yield max(used)


def replacements(first):
    for number in range(first, first + ROUND):
        yield release(f"i{number - HELD}")
        yield event("reserve", instances=[{"id": f"i{number}", "resources": SMALL, "ports": ["8080"]}])


if __name__ == "__main__":
    exit_on_signals()
    main()
