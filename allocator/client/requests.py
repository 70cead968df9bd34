"""The arguments of the client's calls, for type checkers. The names are those of the events' fields."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict


class Gpus(TypedDict, total=False):
    count: int
    models: Sequence[str]
    share: float | str


class Instance(TypedDict, total=False):
    id: Required[str]
    resources: Mapping[str, float | str]
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    ports: Sequence[str]
    volumes: Sequence[str]
    gpus: Sequence[Gpus]


class CallOptions(TypedDict, total=False):
    id: str  # made up if not given
    pool: str  # the client's if not given
    meta: Mapping[str, str]
    timeout: float  # seconds; the client's if not given


class LifeOptions(CallOptions, total=False):
    placements: Mapping[str, int]


class HostOptions(LifeOptions, total=False):
    host: str


class RequestOptions(CallOptions, total=False):
    owner: str
    constraints: Sequence[Mapping[str, Any]]
    rank: Sequence[str]
    ranking: str
    host: str
    candidates: Sequence[str]
    tolerations: Sequence[str]
    force: bool
    start: bool
    move: Literal["never", "on_failure", "on_cordon"]
    gather: bool
    ttl: float
    wait: bool
    priority: int
    preempt: bool
    preemptible: bool
    explain: bool
    limit: int
