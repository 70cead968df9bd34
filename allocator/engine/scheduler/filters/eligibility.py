"""Whether a host is open to the unit at all: host, candidates, source, status, cordoned, taints and rejected."""

import numpy as np

from allocator.engine.model.failure import listed
from allocator.engine.model.host import Host
from allocator.engine.scheduler import signals
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.rule import Rule
from allocator.engine.state.tags import is_soft, names_of_taint, plain_name
from allocator.protocol.events.fields import SECOND


def eligibility(ctx: SchedulingContext, source: str | None = None) -> list[Rule]:
    fleet, spec = ctx.fleet, ctx.spec
    rules = []
    if spec.host or ctx.pin:
        rules.append(_pinned(ctx, spec.host or ctx.pin or ""))
    if spec.force:
        return rules
    if spec.candidates is not None:
        rules.append(_candidates(ctx, spec.candidates))
    if source is not None:
        rules.append(Rule(~fleet.only(source), lambda row: "the unit is there already", name="source", scope=True))
    if ctx.pin is None:
        live = ctx.state.live(ctx.now)
        rules.append(Rule(live, lambda row: _not_live(ctx, row), (signals.HEARD,), "status", facts=("status",)))
        uncordoned = fleet.uncordoned if fleet.cordoned else fleet.present
        rules.append(Rule(uncordoned, _cordoned, (), "cordoned", facts=("cordoned",)))
        for kind in ("taints", "soft taints"):
            if kind in fleet.tags:
                rules.append(_taints(ctx, kind))
    return rules


def rejected(ctx: SchedulingContext) -> Rule:
    until = {host: time for host, time in ctx.rejected if time > ctx.now and host in ctx.fleet.rows}
    passes = np.ones(ctx.fleet.size, np.bool_)
    passes[[ctx.fleet.rows[host] for host in until]] = False

    def why(row: int) -> str:
        return f"its agent rejected the unit, for another {(until[ctx.fleet.hosts[row].id] - ctx.now) / SECOND:g} s"

    return Rule(passes, why, name="rejected", local=False, facts=())


def within(ctx: SchedulingContext) -> list[Rule]:
    """A gang's member must stay in its gang's domain."""
    return [_in_domain(ctx, *each) for each in ctx.domain]


def _in_domain(ctx: SchedulingContext, level: int, key: str | None, value: str) -> Rule:
    def why(row: int) -> str:
        return f"it is outside the gang's {key or 'host'}, {value}"

    passes = ctx.fleet.only(value) if key is None else ctx.fleet.tags.mask(("label", key, value))
    return Rule(passes, why, name=f"within.{level}", scope=True)


def untolerated(host: Host, tolerations: tuple[str, ...], soft: bool = False) -> list[str]:
    return [
        taint
        for taint in host.taints
        if is_soft(taint) == soft and {"*", *names_of_taint(taint)}.isdisjoint(tolerations)
    ]


def _taints(ctx: SchedulingContext, kind: str) -> Rule:
    tags, given, soft = ctx.fleet.tags, set(ctx.spec.tolerations), kind == "soft taints"
    if "*" in given:
        passes = ctx.fleet.present
    elif given:  # Each taint is counted once, by the broadest of its names that is tolerated.
        keys = [(kind, 0, each) for each in given]
        keys += [(kind, 1, each) for each in given if each.partition("=")[0] not in given]
        keys += [(kind, 2, each) for each in given if given.isdisjoint(names_of_taint(each)[:2])]
        passes = tags.sum(keys) == tags.column(kind)
    else:
        passes = ~tags.mask(kind)

    def why(row: int) -> str:
        return f"its taint {listed(untolerated(ctx.fleet.hosts[row], ctx.spec.tolerations, soft))} is not tolerated"

    if soft:
        return Rule(passes, why, name="taints.preferred", weight=1)
    return Rule(passes, why, name="taints", scope=True, facts=("taints",))


def _pinned(ctx: SchedulingContext, host: str) -> Rule:
    def why(row: int) -> str:
        return f"the unit can go only to {host}"

    return Rule(ctx.fleet.only(host), why, name="host", facts=[("name", plain_name(host))], needs_fact=True)


def _candidates(ctx: SchedulingContext, candidates: tuple[str, ...]) -> Rule:
    passes = np.zeros(ctx.fleet.size, np.bool_)
    passes[[ctx.fleet.rows[id] for id in candidates if id in ctx.fleet.rows]] = True

    def why(row: int) -> str:
        return f"it is not among the candidates ({listed(candidates) or 'an empty list'})"

    return Rule(passes, why, name="candidates", scope=True, facts=())


def _cordoned(row: int) -> str:
    return "it is cordoned"


def _not_live(ctx: SchedulingContext, row: int) -> str:
    if not ctx.fleet.online[row]:
        return "it is offline"
    silence, timeout = ctx.now - ctx.fleet.heard.item(row), ctx.state.policy.heartbeat_timeout or 0
    return f"it counts as offline, with no heartbeat for {silence / SECOND:g} s (the timeout is {timeout / SECOND:g} s)"
