"""Runs a unit's rules on every host, and picks among those that pass."""

import numpy as np

from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.filters import rules_for
from allocator.engine.scheduler.promises import has_promises, promised
from allocator.engine.scheduler.rule import NO_DOMAIN, Rule
from allocator.engine.scheduler.scorers.keys import first_by_rank, keys_for
from allocator.engine.state.columns import Column, Mask, Rows, leading, lowest


class FilterResult:
    """Good only until the pool next changes, since the rules' masks may be the pool's own arrays."""

    __slots__ = ("ctx", "hard", "passing", "rules", "soft")

    def __init__(self, ctx: SchedulingContext) -> None:
        self.ctx = ctx
        self.rules = rules_for(ctx, promised(ctx) if has_promises(ctx.state) and not ctx.spec.force else None)
        self.hard: list[Rule] = []
        self.soft: list[Rule] = []
        present = ctx.fleet.present
        passing = present.copy()
        for rule in self.rules:
            if rule.weight:
                self.soft.append(rule)
            else:
                self.hard.append(rule)
                if rule.passes is not present:
                    passing &= rule.passes
        self.passing: Mask = passing

    def best(self) -> int | None:
        """The row that the unit should take."""
        rows = self.least_relaxed()
        return first_by_rank(self.ctx, rows) if len(rows) else None

    def ranked(self, limit: int) -> list[int]:
        """The first rows that pass, best first; all of them if `limit` is 0."""
        rows, columns = self._ideal(), []
        if self.soft and not 0 < limit <= len(rows):
            rows = self.passing.nonzero()[0]
            columns = self.penalty(rows)
        if len(rows) > 1:
            columns += [column for _, key in keys_for(self.ctx) for column in key(self.ctx, rows)]
            rows = leading(rows, [*columns, self.ctx.fleet.order.take(rows)], limit)
        ranked: list[int] = rows.tolist()
        return ranked

    def relaxed(self, row: int) -> list[str]:
        return [rule.name for rule in self.soft if not rule.passes[row]]

    def penalty(self, rows: Rows) -> list[Column]:
        """Columns that say how badly each row misses the soft rules: the weight of those it fails, then by how much."""
        penalty, misses = np.zeros((2, len(rows)), np.int64)
        for rule in self.soft:
            fails = ~rule.passes.take(rows)
            penalty += fails * rule.weight
            if rule.misses:
                misses += fails * rule.misses(rows)
        return [penalty, np.minimum(misses, NO_DOMAIN)]

    def _ideal(self) -> Rows:
        """The rows that pass every rule."""
        ideal = self.passing
        for rule in self.soft:
            ideal = ideal & rule.passes
        return ideal.nonzero()[0]

    def least_relaxed(self) -> Rows:
        """The rows that rank must choose among."""
        rows = self._ideal()
        if self.soft and not len(rows):
            rows = self.passing.nonzero()[0]
            return lowest(rows, *self.penalty(rows)) if len(rows) else rows
        return rows
