"""Rules about a unit's neighbours: affinity, anti_affinity, spread, and residents."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from allocator.engine.model.failure import listed, short
from allocator.engine.model.instance import Instance
from allocator.engine.scheduler import signals
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.filters.eligibility import eligibility
from allocator.engine.scheduler.filters.labels import serving
from allocator.engine.scheduler.rule import NO_DOMAIN, Rule, Sum, filters
from allocator.engine.state.affinity import LabelKey, id_key, label_keys, selected_keys, term_keys
from allocator.engine.state.columns import Column, Mask, Rows
from allocator.protocol.specs.constraints import Affinity, AntiAffinity, Selector, Spread

_NAMED_HOSTS = 4  # a message names the instances on this many of a domain's hosts


@filters(Affinity)
def affinity(constraint: Affinity, ctx: SchedulingContext) -> Rule:
    selection = _Selection(constraint, ctx)
    hosts = anchors = selection.hosts()
    if ctx.leaving or ctx.state.migrating:  # one that migrates anchors only on its target
        rows, migrating = ctx.fleet.rows, selection.migrating()
        leaving = [each for each in ctx.leaving if selects(constraint, each.id, each.spec.labels)]
        left = selection.by_host() - _per_row(ctx, [rows[each.host or ""] for each in (*leaving, *migrating)])
        hosts = anchors = left > 0
        if ctx.awaits_anchors:
            anchors = left > _per_row(ctx, [rows[each.placements[-1].host] for each in migrating])
    is_first = not hosts.any() and selection.includes_the_unit()

    def why(row: int) -> str:
        none_held = f'none is held for the owner "{short(ctx.spec.owner)}"'
        found = f"that is {selection.names(hosts)} on {_host_names(ctx, hosts)}" if hosts.any() else none_held
        return f"it must share {selection.domain} with {selection.text()}, and {found}"

    rule = selection.rule(ctx.fleet.present if is_first else domains_of(ctx, constraint.topology, anchors), why)
    rule.needs_fact, rule.opens = not is_first, True
    return rule


@filters(AntiAffinity)
def anti_affinity(constraint: AntiAffinity, ctx: SchedulingContext) -> Rule:
    selection = _Selection(constraint, ctx)
    if constraint.max == 1:
        passes = ~domains_of(ctx, constraint.topology, selection.hosts())
    else:
        passes = selection.counts() < constraint.max

    def why(row: int) -> str:
        names = selection.names(selection.hosts() & domain_at(ctx, constraint.topology, row))
        limit = "none" if constraint.max == 1 else f"fewer than {constraint.max}"
        return f"anti-affinity to {selection.text()} allows {limit} in {selection.domain}, which already has {names}"

    rule = selection.rule(passes, why)
    rule.eviction, rule.local = "helps", constraint.topology is None and constraint.instance is None
    rule.misses, rule.sum = selection.misses, selection.limited_to(constraint.max - 1)
    return rule


@filters(Spread)
def spread(constraint: Spread, ctx: SchedulingContext) -> Rule:
    selection = _Selection(constraint, ctx)
    counts = selection.counts()
    open_hosts, facts = _open_hosts(ctx)
    open_hosts = open_hosts & selection.in_a_domain()
    fewest = int(counts[open_hosts].min()) if open_hosts.any() else 0

    def why(row: int) -> str:
        found = f"{selection.domain} has {counts[row]} and the emptiest has {fewest}"
        return f"the spread of {selection.text()} allows a skew of {constraint.max_skew}, but {found}"

    most = constraint.max_skew + fewest - selection.includes_the_unit()
    passes = counts <= most
    rule = selection.rule(passes, why, signals.LAYOUT, signals.LIVENESS)
    rule.facts, rule.opens = (*rule.facts, *facts), True
    # Emptying its own domain can lower the fewest, but a domain that is the emptiest passes either way.
    rule.misses, rule.sum = selection.misses, selection.limited_to(most)
    return rule


def residents(ctx: SchedulingContext) -> Rule:
    index, owner = ctx.state.affinity, ctx.spec.owner
    labels = _own_keys(ctx)
    barred: list[Mask] = []
    reads: list[Hashable] = []
    facts: list[Hashable] = []
    personal, terms = False, index.terms.keys()
    for topology in index.topologies[owner]:
        if keys := [(label, topology) for label in labels if (label, topology) in terms]:
            barred.append(domains_of(ctx, topology, index.terms.any(keys)))
            reads += [*keys, signals.LAYOUT] if topology else keys
            facts += [("label", topology)] if topology else []
            personal |= keys[0][0][0] == "id"  # those come first

    def why(row: int) -> str:
        names: set[str] = set()
        for topology in index.topologies[owner]:
            keys = {(label, topology) for label in labels}
            hosts = index.terms.any(keys) & domain_at(ctx, topology, row)
            names.update(each.id for each in _instances_on(ctx, hosts) if not keys.isdisjoint(_terms_of(ctx, each)))
        return f"the anti-affinity of {listed(sorted(names))} bars the unit from it"

    passes = ~barred[0] if barred else ctx.fleet.present
    for mask in barred[1:]:
        passes &= ~mask
    local = not any(index.topologies[owner])
    return Rule(passes, why, reads, "residents", eviction="helps", local=local, personal=personal, facts=facts)


def selects(selector: Selector, id: str, labels: dict[str, str]) -> bool:
    """Whether it would select this instance of its own owner."""
    if selector.key is None:
        return id == selector.instance
    return selector.key in labels and (selector.values is None or labels[selector.key] in selector.values)


class _Selection:
    """The held instances that a constraint selects."""

    __slots__ = ("_constraint", "_ctx", "_keys")

    def __init__(self, constraint: Selector, ctx: SchedulingContext) -> None:
        self._constraint, self._ctx = constraint, ctx
        self._keys = selected_keys(ctx.spec.owner, constraint)

    @property
    def domain(self) -> str:
        return f"its {self._constraint.topology}" if self._constraint.topology else "the host"

    def hosts(self) -> Mask:
        if self._constraint.instance is None:
            return self._ctx.state.affinity.labels.any(self._keys)
        instance, hosts = self._ctx.state.instances.get(self._constraint.instance), self._ctx.fleet.only(None)
        if instance and instance.owner == self._ctx.spec.owner:
            hosts[[self._ctx.fleet.rows[placement.host] for placement in instance.placements]] = True
        return hosts

    def migrating(self) -> list[Instance]:
        owned = (each for each in self._ctx.state.migrating.values() if each.owner == self._ctx.spec.owner)
        return [each for each in owned if selects(self._constraint, each.id, each.spec.labels)]

    def by_host(self) -> Column:
        labels = self._ctx.state.affinity.labels
        return self.hosts().astype(np.int64) if self._constraint.instance else labels.sum(self._keys)

    def counts(self) -> Column:
        """How many are in each host's domain."""
        ctx, constraint = self._ctx, self._constraint
        counts = self.by_host()
        if constraint.topology is None:
            return counts
        domains = ctx.fleet.label_codes(constraint.topology)[0] + np.intp(1)
        if ctx.state.migrating:  # one that is twice in a domain counts once
            pairs = [[ctx.fleet.rows[held.host] for held in each.placements] for each in self.migrating()]
            counts = counts - _per_row(ctx, [source for source, target in pairs if domains[source] == domains[target]])
        totals: Column = np.bincount(domains, counts).astype(np.int64)[domains]
        return totals

    def misses(self, rows: Rows) -> Column:
        return np.where(self.in_a_domain().take(rows), self.counts().take(rows), NO_DOMAIN)

    def limited_to(self, most: int) -> Sum | None:
        selector, owner = self._constraint, self._ctx.spec.owner
        if selector.key is None:
            return None
        return Sum(
            lambda: np.where(self.in_a_domain(), most - self.counts(), -NO_DOMAIN),
            lambda whose, spec: whose == owner and selects(selector, "", spec.labels),
        )

    def in_a_domain(self) -> Mask:
        topology = self._constraint.topology
        return self._ctx.fleet.tags.mask(("label", topology)) if topology else self._ctx.fleet.present

    def includes_the_unit(self) -> bool:
        return not set(self._keys).isdisjoint(_own_keys(self._ctx))

    def rule(self, passes: Mask, why: Callable[[int], str], *reads: Hashable) -> Rule:
        topology, personal = self._constraint.topology, self._constraint.instance is not None
        if topology is None:
            return Rule(passes, why, (*self._keys, *reads), local=False, personal=personal, facts=())
        labelled = self.in_a_domain()
        return Rule(
            passes & labelled,
            lambda row: why(row) if labelled[row] else f"it has no label {topology}, so it is in no domain",
            (*self._keys, *reads, signals.LAYOUT),
            local=False,
            personal=personal,
            facts=[("label", topology)],
            needs_fact=True,
        )

    def text(self) -> str:
        key, values = self._constraint.key, self._constraint.values
        if key is None:
            return f"instance {short(self._constraint.instance or '')}"
        return f"instances labelled {key}" + ("" if values is None else f"={listed(values, 'or')}")

    def names(self, hosts: Mask) -> str:
        labels = set(self._keys)
        selected = [
            each.id
            for each in _instances_on(self._ctx, hosts)
            if not labels.isdisjoint((id_key(each.owner, each.id), *label_keys(each.owner, each.spec.labels)))
        ]
        return listed(sorted(selected)) + (", among others" if np.count_nonzero(hosts) > _NAMED_HOSTS else "")


def _per_row(ctx: SchedulingContext, rows: list[int]) -> Column:
    return np.bincount(np.array(rows, np.intp), minlength=ctx.fleet.size)


def _open_hosts(ctx: SchedulingContext) -> tuple[Mask, list[Hashable]]:
    """Worked out once for all of a unit's spreads. No eviction changes it, so the context keeps it."""
    if ctx.open_hosts is None:
        hosts, facts = ctx.open_hosts = ctx.fleet.present.copy(), [signals.ADDED]
        for rule in (*eligibility(ctx), *serving(ctx.spec.constraints + ctx.state.policy.constraints, ctx)):
            if not rule.weight:
                hosts &= rule.passes
                facts += rule.facts
    return ctx.open_hosts


def _own_keys(ctx: SchedulingContext) -> list[LabelKey]:
    owner = ctx.spec.owner
    labels = [id_key(owner, id) for id in ctx.ids]
    for spec in ctx.template.members:
        labels += label_keys(owner, spec.labels)
    return labels


def domains_of(ctx: SchedulingContext, topology: str | None, hosts: Mask) -> Mask:
    """The hosts that share a domain with any of these."""
    if topology is None:
        return hosts
    codes, values = ctx.fleet.label_codes(topology)
    reached = np.zeros(len(values) + 1, np.bool_)
    reached[codes[hosts]] = True
    reached[-1] = False
    return reached.take(codes)


def domain_at(ctx: SchedulingContext, topology: str | None, row: int) -> Mask:
    return domains_of(ctx, topology, ctx.fleet.only(ctx.fleet.hosts[row].id))


def _first_hosts(ctx: SchedulingContext, hosts: Mask) -> list[str]:
    rows = np.flatnonzero(hosts)
    return [ctx.fleet.hosts[row].id for row in rows[np.argsort(ctx.fleet.order[rows])[:_NAMED_HOSTS]].tolist()]


def _host_names(ctx: SchedulingContext, hosts: Mask) -> str:
    return listed(_first_hosts(ctx, hosts))


def _instances_on(ctx: SchedulingContext, hosts: Mask) -> Iterator[Instance]:
    for host in _first_hosts(ctx, hosts):
        yield from (instance for instance, _ in ctx.state.placements_on(host))


def _terms_of(ctx: SchedulingContext, instance: Instance) -> Sequence[Hashable]:
    return term_keys(instance.owner, ctx.state.units[instance.unit].spec.anti_affinity_terms())
