"""Rank keys. Each gives, for some rows, columns to compare in turn, lowest first."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocator.engine import plugins
from allocator.engine.ask import Ask
from allocator.engine.columns import Rows, lowest
from allocator.engine.expressions import rank_columns
from allocator.engine.fleet import salt_of
from allocator.engine.load import fullness
from allocator.protocol import plugins as entry_points
from allocator.protocol.expressions import Expression, parse_expression, parse_ranking
from allocator.protocol.records import Demand

Columns = Sequence[NDArray[Any]]
Key = Callable[[Ask, Rows], Columns]

_DEFAULT = ("priority", "spread")


def keys_for(ask: Ask) -> list[tuple[str, Key]]:
    """The unit's rank keys by name, each breaking the ties of the one before."""
    terms = ask.terms
    keys: list[tuple[str, Key]] = [("gathered", _gathered)] if ask.staying else []
    if terms.ranking:
        lines = [line for line in parse_ranking(terms.ranking) if not line.is_condition]
        keys += [(line.text, partial(_expression, line)) for line in lines]
    if terms.rank is None and terms.candidates is not None:
        return [*keys, ("candidates", _candidates)]
    for name in rank_of(ask):
        keys.append((name, _KEYS.get(name) or _written(name)))
    return keys


def first_by_rank(ask: Ask, rows: Rows) -> int:
    """The best of some rows that pass. A key is worked out only for those that the keys before it left tied."""
    if len(rows) > 1:
        for _, key in keys_for(ask):
            rows = lowest(rows, *key(ask, rows))
            if len(rows) == 1:
                break
        else:
            return int(rows[ask.fleet.order.take(rows).argmin()])
    return int(rows[0])


def rank_of(ask: Ask) -> tuple[str, ...]:
    if ask.terms.rank is not None or ask.terms.candidates is not None:
        return ask.terms.rank or ()
    return _DEFAULT if ask.policy.rank is None else ask.policy.rank


def demand_of(ask: Ask) -> Demand:
    return Demand(ask.shape.gpus, ask.shape.demand)


def _priority(ask: Ask, rows: Rows) -> Columns:
    return [-ask.fleet.priority.take(rows)] if "priority" in ask.fleet.tags else ()


def _spread(ask: Ask, rows: Rows) -> Columns:
    return [fullness(ask.fleet, ask.demand, rows)]


def _fewest_instances(ask: Ask, rows: Rows) -> Columns:
    return [ask.fleet.count.take(rows)]


def _pack(ask: Ask, rows: Rows) -> Columns:
    fullest = -fullness(ask.fleet, ask.demand, rows)
    if not (wants := ask.shape.gpus):
        return [fullest]
    any_model = not all(want.models for want in wants)
    models = () if any_model else tuple({model for want in wants for model in want.models})
    return [ask.fleet.devices.spare(rows, models), fullest]


def _random(ask: Ask, rows: Rows) -> Columns:
    mixed = ask.fleet.salt.take(rows) ^ np.uint64(salt_of(ask.seed))
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(multiplier)
    return [mixed]


def _fragmentation(ask: Ask, rows: Rows) -> Columns:
    return [ask.state.mix.stranded(ask.fleet, demand_of(ask), rows)]


_KEYS: dict[str, Key] = {
    "priority": _priority,
    "spread": _spread,
    "fewest_instances": _fewest_instances,
    "pack": _pack,
    "random": _random,
    "fragmentation": _fragmentation,
}


def _written(text: str) -> Key:
    if plugin := entry_points.find(entry_points.RANK_KEYS, text):
        return partial(_from_plugin, plugin)
    return partial(_expression, parse_expression(text))


def _expression(expression: Expression, ask: Ask, rows: Rows) -> Columns:
    return [column.take(rows) for column in rank_columns(expression, ask.fleet)]


def _from_plugin(key: plugins.RankKey, ask: Ask, rows: Rows) -> Columns:
    hosts = plugins.Hosts(ask)
    values = plugins.checked(key(hosts, plugins.Unit(ask)), hosts).take(rows).astype(np.float64)
    return [np.where(np.isnan(values), np.inf, values)]


def _candidates(ask: Ask, rows: Rows) -> Columns:
    known = [ask.fleet.rows[id] for id in dict.fromkeys(ask.terms.candidates or ()) if id in ask.fleet.rows]
    places = np.zeros(ask.fleet.size, np.int64)
    places[known] = np.arange(len(known))
    return [places.take(rows)]


def _gathered(ask: Ask, rows: Rows) -> Columns:
    gpus, instances = np.zeros((2, ask.fleet.size), np.int64)
    for row, staying in ask.staying.items():
        gpus[row] = -sum(gpu.share for instance in staying.values() for gpu in instance.gpus)
        instances[row] = -len(staying)
    return [gpus.take(rows), instances.take(rows)]
