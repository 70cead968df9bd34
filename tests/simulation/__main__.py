"""python -m tests.simulation --seeds 10000"""

import gc
import sys
import time
from collections import Counter

import click

from tests.services.process import exit_on_signals
from tests.services.redis import LocalRedis
from tests.simulation.bugs import BUGS, Sound
from tests.simulation.world import simulate


@click.command()
@click.option("--seeds", default=1, help="How many seeds to run.")
@click.option("--first", default=0, help="The first seed.")
@click.option("--bug", type=click.Choice(list(BUGS)), help="Plant a bug.")
@click.option("--log", is_flag=True, help="Print the workers' log of each seed that fails.")
def main(seeds, first, bug, log):
    """Run the worker under simulated faults. Exits 1 if any seed breaks a promise. Ctrl-C gives the totals so far."""
    counts, done, failed = Counter(), 0, 0
    try:
        with LocalRedis(appendonly=False) as redis, redis.client() as client:
            for seed in range(first, first + seeds):
                run = simulate(seed, client, BUGS.get(bug, Sound))
                counts.update(run.counts, requests=len(run.evidence.requests))
                done += 1
                if run.violations:
                    failed += 1
                    print(f"seed {seed}: {run.violations[0]}", *(run.log if log else ()), sep="\n", flush=True)
                if done % 250 == 0:
                    print(f"{done:,} seeds run, {failed:,} failed", file=sys.stderr)
    finally:
        for what, count in counts.most_common():
            print(f"{count:>12,}  {what}")
        print(f"{done - failed:,} seeds passed and {failed:,} failed, in {time.process_time():.0f} s of CPU time")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    exit_on_signals()
    gc.freeze()  # or each full collection walks all that was imported
    main()
