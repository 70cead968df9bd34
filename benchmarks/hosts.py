"""The rate on 50,000 hosts against that on 5,000.  python -m benchmarks.hosts"""

from collections import defaultdict
from statistics import median

import click

from benchmarks import workloads
from benchmarks.rig import rig, rounds_option, warm_up_option

SIZES = (5_000, 50_000)
NAMES = ("basic", "constrained", "varied")


@click.command()
@rounds_option
@warm_up_option
def main(rounds, warm_up):
    """Drain each workload on both fleets. A fleet is emptied between runs, so that it is put only once."""
    rates, peaks = defaultdict(list), {}
    with rig(warm_up) as services:
        for size in SIZES:
            with services.service() as service:
                service.drain(workloads.fleet(size))
                for name in NAMES * rounds:
                    workload = getattr(workloads, name)(hosts=0)
                    rates[name, size].append(service.drain(workload.timed, workload.replies).rate)
                    click.echo(f"{name}, {size:,} hosts: {rates[name, size][-1]:,.0f} a second", err=True)
                    service.drain([workloads.release(*(f"i{number}" for number in range(workloads.REQUESTS)))])
                peaks[size] = service.peak_mib()
    print(f"| workload | {SIZES[0]:,} hosts | {SIZES[1]:,} hosts | ratio |\n| --- | --- | --- | --- |")
    for name in NAMES:
        few, many = (median(rates[name, size]) for size in SIZES)
        print(f"| {name} | {few:,.0f} | {many:,.0f} | {many / few:.0%} |")
    print(f"| peak MiB | {peaks[SIZES[0]]} | {peaks[SIZES[1]]} | |")


if __name__ == "__main__":
    main()
