"""Does memory level off under endless reserve and release?  python -m benchmarks.soak"""

import asyncio
import sys

import click
import psutil

from allocator.services.settings import Settings
from tests.integration.service import Service, event, host, kinds, reserve
from tests.services.kafka import LocalKafka
from tests.services.process import exit_on_signals
from tests.services.redis import LocalRedis
from tests.services.workers import Workers

HOSTS = 200
HELD = 10_000
ROUND = 1_000  # reserves, and as many releases
PERIODS = 6
ALLOWED_GROWTH = 1.15
MIB = 2**20


@click.command()
@click.option("--events", default=900_000, type=click.IntRange(min=PERIODS * 2 * ROUND), show_default=True)
def main(events):
    """Keep 10,000 instances held, each with a port, and replace the oldest again and again.

    Redis's use is a sawtooth, since each snapshot trims the tail, so peaks are compared. Exits 1 if the peak of the
    last third is over 15% above that of the middle third.
    """
    with LocalKafka(optimize=True) as kafka, LocalRedis() as redis:
        settings = Settings.model_construct(kafka=kafka.address, redis=redis.url, partitions=1)
        with Workers(settings) as workers, redis.client() as client:
            peaks = asyncio.run(soak(settings, events, client, psutil.Process(workers.add().pid)))
    third = PERIODS // 3
    growth = max(peaks[-third:]) / max(peaks[third:-third])
    print(f"Redis's peak in the last third is {growth:.2f} times that in the middle third")
    sys.exit(1 if growth > ALLOWED_GROWTH else 0)


async def soak(settings, events, client, worker):
    rounds, peaks = events // (2 * ROUND * PERIODS), []
    print(f"{'events':>10}  {'Redis least':>12}  {'Redis peak':>12}  {'locks':>8}  {'worker':>10}")
    async with Service(settings) as service:
        await service.ask(*(host(f"host-{n}", cpu=100) for n in range(HOSTS)))
        for period in range(PERIODS):
            used = []
            for number in range(period * rounds, (period + 1) * rounds):
                await replace_oldest(service, number * ROUND)
                used.append(client.info("memory")["used_memory"] / MIB)
            peaks.append(max(used))
            print(
                f"{(period + 1) * rounds * 2 * ROUND:>10,}  {min(used):>8.0f} MiB  {max(used):>8.0f} MiB  "
                f"{client.hlen(service.key('locks')):>8,}  {worker.memory_info().rss / MIB:>6.0f} MiB",
                flush=True,
            )
    return peaks


async def replace_oldest(service, first):
    events = []
    for n in range(first, first + ROUND):
        events += [event("release", instances=[f"i{n - HELD}"]), reserve(f"i{n}", {"ports": ["8080"]})]
    if unexpected := set(kinds(await service.ask(*events))) - {"Released", "Reserved"}:
        raise click.ClickException(f"the worker answered {unexpected}")


if __name__ == "__main__":
    exit_on_signals()
    main()
