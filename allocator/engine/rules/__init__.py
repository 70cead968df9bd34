"""Every rule that applies to a unit, in the order that replies list them."""

from allocator.engine import plugins
from allocator.engine.ask import Ask
from allocator.engine.rules import affinity, capacity, expressions, gpus, ports, standing, volumes
from allocator.engine.rules.rule import JUDGES, Rule
from allocator.protocol.constraints import Constraint


def rules_for(ask: Ask) -> list[Rule]:
    shape, terms = ask.shape, ask.terms
    rules = standing.standing(ask)
    if not terms.force:
        if ask.ids:
            rules.append(capacity.instances(ask))
        for name, amount in ask.demand:
            rules.append(capacity.resource(ask.state, name, amount))
    if shape.gpus:
        rules.append(gpus.gpus(ask))
    if shape.has_ports:
        rules.append(ports.ports(ask))
    if shape.volumes:
        rules += volumes.volumes(ask)
    if not terms.force and terms.owner in ask.state.company.topologies:
        rules.append(affinity.residents(ask))
    if ask.rejected:
        rules.append(standing.rejected(ask))
    if not terms.force:
        if terms.constraints:
            rules += _constraints("constraints", terms.constraints, ask)
        if ask.policy.constraints:
            rules += _constraints("policy", ask.policy.constraints, ask)
        if terms.ranking:
            rules += expressions.ranking(ask)
    return rules


def _constraints(prefix: str, constraints: tuple[Constraint, ...], ask: Ask) -> list[Rule]:
    rules = []
    for number, constraint in enumerate(constraints):
        rule = JUDGES.get(type(constraint), _from_plugin)(constraint, ask)
        rule.name = f"{prefix}.{number}"
        if constraint.soft:
            rule.weight = constraint.weight
        rules.append(rule)
    return rules


def _from_plugin(constraint: plugins.Constraint, ask: Ask) -> Rule:
    hosts, unit = plugins.Hosts(ask), plugins.Unit(ask)
    passes = plugins.checked(constraint.passes(hosts, unit), hosts).astype(bool)
    return Rule(passes, lambda row: constraint.why_not(hosts, unit, row), plugins.WATCH)
