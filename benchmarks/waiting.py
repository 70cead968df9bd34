"""What 10,000 waiting units cost the events that do not concern them.  python -m benchmarks.waiting"""

from collections import defaultdict
from statistics import median

import click

from benchmarks import workloads
from benchmarks.rig import rig, rounds_option, warm_up_option

QUEUES = {"no queue": (0, True), "10,000 alike": (10_000, True), "10,000 all different": (10_000, False)}
TRAFFIC = {
    "heartbeats": workloads.heartbeats,
    "releases that free too little": workloads.releases,
    "releases that each place a waiter": workloads.waking_releases,
}


@click.command()
@rounds_option
@warm_up_option
def main(rounds, warm_up):
    """Drain heartbeats, then releases, on a full pool of 5,000 hosts, with and without a queue."""
    rates = defaultdict(list)
    with rig(warm_up) as services:
        for queue in [*QUEUES] * rounds:
            with services.service() as service:
                service.drain(workloads.full_pool(*QUEUES[queue]), ("Applied", "Reserved", "Waiting"))
                for traffic, make in TRAFFIC.items():
                    workload = make(*QUEUES[queue])
                    rates[traffic, queue].append(service.drain(workload.timed, workload.replies, workload.wakes).rate)
                    click.echo(f"{traffic}, {queue}: {rates[traffic, queue][-1]:,.0f} a second", err=True)
    print(f"| events a second | {' | '.join(QUEUES)} |\n{'| --- ' * (len(QUEUES) + 1)}|")
    for traffic in TRAFFIC:
        usual, *others = (median(rates[traffic, queue]) for queue in QUEUES)
        print(f"| {traffic} | {usual:,.0f} | {' | '.join(f'{rate:,.0f} ({rate / usual:.0%})' for rate in others)} |")


if __name__ == "__main__":
    main()
