"""Expressions as rules: the `expression` constraint, and the lines of a `ranking` text."""

from allocator.engine import expressions, signals
from allocator.engine.ask import Ask
from allocator.engine.columns import Mask
from allocator.engine.rules.rule import Rule, judges
from allocator.protocol import constraints
from allocator.protocol.expressions import Expression, parse_expression, parse_ranking


@judges(constraints.Expression)
def expression(constraint: constraints.Expression, ask: Ask) -> Rule:
    parsed = parse_expression(constraint.expression)
    return _rule(parsed, expressions.holds(parsed, ask.fleet), ask)


def ranking(ask: Ask) -> list[Rule]:
    rules = []
    for number, line in enumerate(parse_ranking(ask.terms.ranking)):
        test = expressions.holds if line.is_condition else expressions.has_value
        rules.append(_rule(line, test(line, ask.fleet), ask, f"ranking.{number}"))
    return rules


def _rule(parsed: Expression, passes: Mask, ask: Ask, name: str = "") -> Rule:
    watch = [signals.USAGE] * parsed.reads_usage + [signals.METRICS] * parsed.reads_metrics
    return Rule(passes, lambda row: expressions.why_not(parsed, ask.fleet, row), watch, name)
