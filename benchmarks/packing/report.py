"""Tables and the chart, from runs by pod list and policy."""

from collections.abc import Iterable
from math import inf
from pathlib import Path
from statistics import mean, median, pstdev

from benchmarks.packing.replay import Run

Results = dict[tuple[str, str], list[Run]]

# GPU allocated at 100% and 130% demand, from the expected results in the FGD authors' simulator.
PUBLISHED_RESULTS = {
    ("default", "BestFit"): "92.86 / 93.08",
    ("default", "FGD"): "95.23 / 95.39",
    ("gpuspec33", "BestFit"): "80.40 / 93.09",
    ("gpuspec33", "FGD"): "87.84 / 94.55",
    ("multigpu20", "BestFit"): "93.73 / 93.93",
    ("multigpu20", "FGD"): "95.53 / 95.65",
}
COLOURS = {"BestFit": "#999999", "FGD": "#e69f00", "fragmentation": "#0072b2"}


def allocation(results: Results, whole_fleet: bool) -> str:
    rows = []
    for (name, policy), runs in results.items():
        at_100 = [run.at(100) for run in runs]
        at_130 = mean(run.at(130) for run in runs)
        rate = sum(run.offered.total() for run in runs) / sum(run.cpu_seconds for run in runs)
        rows.append(
            [
                name,
                policy,
                f"{mean(at_100):.2f} ± {pstdev(at_100):.2f}",
                f"{at_130:.2f}",
                PUBLISHED_RESULTS.get((name, policy), "") if whole_fleet else "",
                f"{rate:,.0f}" if policy == "fragmentation" else "",
            ]
        )
    return _table(["pod list", "policy", "at 100%", "at 130%", "published", "decisions/s"], rows)


def refusals(results: Results) -> str:
    sizes = {size for runs in results.values() for run in runs for size in run.offered}
    sizes = sorted(sizes, key=lambda size: 0.5 if size == "share" else int(size))
    rows = [[*key, *(_refused(runs, size) for size in sizes)] for key, runs in results.items()]
    return _table(["pod list", "policy", *(size if size == "share" else f"{size} GPU" for size in sizes)], rows)


def _refused(runs: list[Run], size: str) -> str:
    offered, refused = sum(run.offered[size] for run in runs), sum(run.refused[size] for run in runs)
    if not offered:
        return ""
    first = median(run.first_refused.get(size, inf) for run in runs)
    return f"{100 * refused / offered:.1f}%" + (f" ({first:.0f})" if first <= 100 else "")


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def chart(results: Results, path: Path) -> None:
    from matplotlib import rc_context  # only the chart needs the bench extra
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for name, _ in results))
    figure = Figure(figsize=(3.4 * len(names), 3.4), layout="constrained")
    panels = dict(zip(names, figure.subplots(1, len(names), sharey=True, squeeze=False)[0], strict=True))
    demands = range(75, 131)
    for name, panel in panels.items():
        panel.plot([75, 100], [75, 100], ":", color="black", linewidth=0.8, label="nothing refused")
        panel.set(title=name, xlabel="GPU demand, % of the fleet", xlim=(75, 130), ylim=(70, 100))
        panel.grid(alpha=0.25)
    for (name, policy), runs in results.items():
        curve = [mean(run.at(demand) for run in runs) for demand in demands]
        panels[name].plot(demands, curve, color=COLOURS[policy], label=policy)
    panels[names[0]].set_ylabel("GPU allocated, % of the fleet")
    panels[names[0]].legend(loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "allocation"}):
        figure.savefig(path, metadata={"Date": None})
