"""The trace's nodes and pods, and the order in which pods arrive."""

import csv
import random
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

PUBLISHED = ("default", "gpuspec33", "multigpu20")
# Made from the default list, to check the key on mixes that its weights were not chosen on.
DERIVED = ("shares", "sevenths", "multigpu50", "wide", "cpu-heavy", "memory-heavy", "models", "in-order", "small-first")


class Node(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str


class Pod(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpus: int
    share: int
    models: tuple[str, ...]

    @property
    def demand(self) -> int:
        return self.gpus * self.share


@dataclass(frozen=True)
class Workload:
    nodes: list[Node]
    pods: list[Pod]  # the list itself, which FGD knows in advance
    arrivals: list[Pod]

    @property
    def capacity(self) -> int:
        return 1000 * sum(node.gpus for node in self.nodes)


def workload(traces: Path, name: str, seed: int, node_limit: int | None = None) -> Workload:
    """The list in a random order, then random pods from it until demand reaches 130% of the GPUs."""
    rng = random.Random(seed)
    nodes = _nodes(traces)
    rng.shuffle(nodes)
    nodes = nodes[:node_limit]
    pods = _pods(traces, name) if name in PUBLISHED else _derived(_pods(traces, "default"), name, rng)
    arrivals = list(pods) if name == "in-order" else rng.sample(pods, len(pods))

    limit = 1300 * sum(node.gpus for node in nodes)
    demand = sum(pod.demand for pod in arrivals)
    while demand > limit:
        demand -= arrivals.pop().demand
    while demand + (pod := rng.choice(pods)).share <= limit:
        arrivals.append(pod)
        demand += pod.demand
    if name == "small-first":
        half = len(arrivals) // 2
        arrivals[:half] = sorted(arrivals[:half], key=lambda pod: pod.demand)
    return Workload(nodes, pods, arrivals)


def _derived(pods: list[Pod], name: str, rng: random.Random) -> list[Pod]:
    match name:
        case "shares":
            return [p for p in pods if p.share < 1000]
        case "sevenths":  # the slices of a partitioned A100
            return [p._replace(share=rng.randint(1, 4) * 1000 // 7) if 0 < p.share < 1000 else p for p in pods]
        case "multigpu50":
            return pods + [p for p in pods if p.gpus > 1] * 12
        case "wide":
            return [_times(p, rng.randint(2, 4)) if p.demand == 1000 and rng.random() < 0.25 else p for p in pods]
        case "cpu-heavy":
            return pods + [p for p in pods if not p.gpus]
        case "memory-heavy":
            return [p._replace(memory_mib=p.memory_mib * 3) if p.gpus < 2 and rng.random() < 0.3 else p for p in pods]
        case "models":
            models = ["G2", "G3", "P100", "T4", "V100M16", "V100M32"]
            sets = [tuple(rng.sample(models, rng.randint(1, 3))) for _ in range(6)]
            return [p._replace(models=rng.choice(sets)) if p.gpus == 1 and rng.random() < 0.25 else p for p in pods]
    return pods


def _times(pod: Pod, factor: int) -> Pod:
    return pod._replace(cpu_milli=pod.cpu_milli * factor, memory_mib=pod.memory_mib * factor, gpus=factor)


def _nodes(traces: Path) -> list[Node]:
    return [
        Node(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"]), row["model"])
        for row in _rows(traces / "openb_node_list_gpu_node.csv")
    ]


def _pods(traces: Path, name: str) -> list[Pod]:
    return [
        Pod(
            *(int(row[column]) for column in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")),
            models=tuple(sorted(set(row.get("gpu_spec", "").split("|")) - {""})),
        )
        for row in _rows(traces / f"openb_pod_list_{name}.csv")
    ]


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
