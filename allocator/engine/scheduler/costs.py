"""The steps of work in filtering and ranking hosts for a unit. `benchmarks.worst` checks them against the clock."""

from functools import lru_cache

from allocator.engine.scheduler.context import SchedulingContext
from allocator.protocol.specs import constraints as kinds
from allocator.protocol.specs.constraints import Constraint
from allocator.protocol.values.expressions import (
    BuiltIn,
    Comparison,
    Constant,
    Metric,
    Node,
    Operation,
    parse_expression,
    parse_ranking,
)

_LIST_ITEMS = 32  # what a metric is taken to hold, where it is used as a list


def charge_filtering(ctx: SchedulingContext) -> None:
    spec, state, template, hosts = ctx.spec, ctx.state, ctx.template, len(ctx.fleet.rows)
    steps = 60 + min(hosts // 100, 50) + (2 + len(ctx.demand)) * (3 + hosts // 400) + len(ctx.ids)
    if spec.candidates or spec.tolerations or template.volumes:
        steps += len(spec.candidates or ()) // 3 + (len(spec.tolerations) + len(template.volumes)) * (5 + hosts // 500)
    if template.gpus:
        steps += len(template.gpus) * (5 + hosts // 50)
    if topologies := state.affinity.topologies.get(spec.owner):
        steps += len(topologies) * (5 + _own_keys(ctx) // 2)
        for topology in topologies:
            if topology:
                steps += hosts // 200
                state.work.read_column(topology, hosts)
    for constraint in (*spec.constraints, *state.policy.constraints):
        steps += _of_constraint(ctx, constraint, hosts)
    if spec.ranking:
        steps += sum([of_expression(ctx, line.root) for line in parse_ranking(spec.ranking)])
    state.work.spend(steps)


def charge_serving(ctx: SchedulingContext) -> None:
    """For checking a held unit against its host's description."""
    fixed = [each for each in ctx.spec.constraints if not isinstance(each, kinds.Selector | kinds.Expression)]
    ctx.state.work.spend(20 + sum([_of_constraint(ctx, each, len(ctx.fleet.rows)) for each in fixed]))


def of_expression(ctx: SchedulingContext, root: Node) -> int:
    hosts = len(ctx.fleet.rows)
    operations, labels, paths = _parts(root)
    for key in labels:
        ctx.state.work.read_column(key, 3 * hosts)
    for path in paths:
        ctx.state.work.read_column(path, 3 * hosts)
    return operations * (10 + hosts // 200) + len(labels) * (hosts // 10)


def _of_constraint(ctx: SchedulingContext, constraint: Constraint, hosts: int) -> int:
    steps = 5 + hosts // 1000
    if type(constraint) is kinds.Label:  # the usual kinds, spared the slower `match`
        return steps + len(constraint.values or ())
    if isinstance(constraint, kinds.Selector):
        if constraint.topology:
            steps += 5 + hosts // 200
            ctx.state.work.read_column(constraint.topology, hosts)
        steps += len(constraint.values or ()) * (2 + hosts // 1000) + len(ctx.state.migrating)
        return steps + 10 + hosts // 200 + (0 if type(constraint) is kinds.AntiAffinity else _own_keys(ctx))
    match constraint:
        case kinds.Expression():
            return steps + of_expression(ctx, parse_expression(constraint.expression).root)
        case kinds.Hosts():
            return steps + len(constraint.names)
        case kinds.Capable():
            return steps + 3 * len(constraint.any or constraint.all or ())
        case kinds.Version() | kinds.RequireAny():
            ctx.state.work.read_column(constraint.key, hosts)
            return steps + hosts // 100 + _own_keys(ctx) + 3 * ctx.fleet.distinct_values(constraint.key)
    return steps + 50 + hosts // 50


def _own_keys(ctx: SchedulingContext) -> int:
    return len(ctx.template.members) + ctx.template.labels


@lru_cache(maxsize=512)
def _parts(root: Node) -> tuple[int, list[str], set[tuple[str | int, ...]]]:
    """How many operations on columns it takes, and the labels and metrics that it reads."""
    nodes = root.walk()
    labels = [node.argument for node in nodes if isinstance(node, BuiltIn) and node.function == "label"]
    operations = len(nodes) + _LIST_ITEMS * sum(map(_may_go_through_a_list, nodes))
    return operations, labels, {node.path for node in nodes if isinstance(node, Metric)}


def _may_go_through_a_list(node: Node) -> bool:
    if not any(isinstance(part, Metric) for part in node.parts):
        return False
    if isinstance(node, Comparison):
        is_plain = any(isinstance(part, Constant) for part in node.parts)
        return not is_plain or not {"in", "not in"}.isdisjoint(node.operators)
    return isinstance(node, Operation) and node.operator in ("index", "and", "or")
