"""Whether a unit's ports can be bound on a host, and to what."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np
from msgspec.structs import replace

from allocator.engine.model.failure import Failure, listed
from allocator.engine.model.host import Host
from allocator.engine.model.instance import Instance
from allocator.engine.model.placement import Lock, Placement
from allocator.engine.scheduler import signals
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.holdings.port_binder import Leave, NoPort, bind_on, clash
from allocator.engine.scheduler.rule import Rule
from allocator.engine.state.columns import Mask
from allocator.engine.state.ports import Number, overlap
from allocator.engine.state.tags import IPS_LABEL
from allocator.protocol.specs.instance import Binding
from allocator.protocol.specs.request import Adoption, Request, RequestTemplate
from allocator.protocol.values.ports import (
    ANY_ADDRESS,
    WILDCARDS,
    describe_port,
    suits_any_host,
)

_COUNTED_RANGE = 64  # of a range no longer than this, each port is looked up
_FACTS = ("ips", ("label", IPS_LABEL), "reserved_ports", "dynamic_ports")


class _Wants:
    """What follows from a unit's ports alone."""

    def __init__(self, template: RequestTemplate) -> None:
        by_number: dict[Number, list[tuple[int, Binding]]] = {}
        self.count = 0
        self.dynamic = False
        self.ranges: set[tuple[str, range]] = set()
        self.addresses: set[str] = set()
        self.loose: dict[Number, int] = {}  # how often each fixed port is asked for with no address
        self.rivals: list[object] = []  # the keys of `PortTable.bound` that rule a named port out
        on_wildcards: list[Number] = []
        for member, spec in enumerate(template.members):
            self.count += len(spec.ports)
            for port in spec.ports:
                number = port.protocol, port.public
                if port.ip and not suits_any_host(port.ip):
                    self.addresses.add(port.ip)
                if not port.public:
                    self.dynamic = True
                elif port.last:
                    self.ranges.add((port.protocol, range(port.public, port.last + 1)))
                else:
                    by_number.setdefault(number, []).append((member, port))
                    if not port.ip:
                        self.loose[number] = self.loose.get(number, 0) + 1
                    elif port.ip in WILDCARDS:
                        on_wildcards.append(number)
                    else:
                        self.rivals += [(number, ip) for ip in (port.ip, *WILDCARDS)]
        self.rivals += on_wildcards
        self.beside_wildcard = not self.loose.keys().isdisjoint(on_wildcards)
        self.fixed = sorted([public for _, public in by_number])
        self._shared: list[list[tuple[int, Binding]]] = []
        self.repeats = self.pairs = 0
        if len(by_number) < self.count:
            self._shared = [uses for uses in by_number.values() if len(uses) > 1]
            self.repeats = sum([len(by_number[number]) - 1 for number in self.loose])
            self.pairs = sum([len(uses) ** 2 // 2 for uses in self._shared])
        # The usual request: its bindings on any host that passes and lists no addresses.
        self.on_wildcard = None
        if len(self.loose) == self.count:
            self.on_wildcard = [
                tuple([replace(port, ip=ANY_ADDRESS) for port in spec.ports]) for spec in template.members
            ]

    def clash(self) -> tuple[tuple[int, Binding], tuple[int, Binding]] | None:
        pairs = (pair for uses in self._shared for pair in combinations(uses, 2))
        return next((pair for pair in pairs if _always_clash(*pair)), None)


def _wants(template: RequestTemplate) -> _Wants:
    """Kept on the template, since a cache of its own would keep large requests alive."""
    if (wants := template.port_wants) is None:
        wants = template.port_wants = _Wants(template)
    return wants  # type: ignore[no-any-return]


def is_asked(template: RequestTemplate) -> bool:
    return template.has_ports


def check(ctx: SchedulingContext) -> None:
    wants = _wants(ctx.template)
    ctx.state.work.spend(2 * wants.count + wants.pairs)
    if wants.pairs and (pair := wants.clash()):
        (first, port), (second, _) = pair
        who = listed([ctx.ids[member] for member in dict.fromkeys((first, second))])
        raise Failure("conflict", f"Port {describe_port(port)} is asked for twice, by {who}, which no host can give.")


def rules(ctx: SchedulingContext) -> list[Rule]:
    """Counting settles nearly every host. Only those that it leaves in doubt are tried one by one."""
    table, wants, tags = ctx.state.ports, _wants(ctx.template), ctx.fleet.tags
    is_one_address = not wants.repeats and "ips" not in tags  # so a port that names none is bound or is free
    columns = len(wants.addresses) + (0 if is_one_address else len(wants.loose))
    for _, each in wants.ranges:
        columns += min(len(each), _COUNTED_RANGE)
    reserved_lists = table.reserved.keys()
    lists = sum(map(len, reserved_lists)) * (2 + len(wants.ranges)) if reserved_lists else 0
    ctx.state.work.spend(wants.count + columns * (3 + len(ctx.fleet.rows) // 400) + lists)
    rivals = [*wants.rivals, *wants.loose] if is_one_address else wants.rivals
    passes = ~table.bound.any(rivals) if rivals else ctx.fleet.present.copy()
    for address in wants.addresses:
        passes &= tags.mask(("ip", address)) | ~tags.mask("ips")
    doubtful = None
    if wants.loose and not is_one_address:
        slots, taken = table.layout.column("slots"), np.full(ctx.fleet.size, wants.repeats)
        for number, uses in wants.loose.items():
            passes &= (blocked := table.blocked(number)) + uses <= slots
            taken += blocked
        doubtful = taken >= slots
        if wants.repeats:
            doubtful |= table.layout.mask("odd") | wants.beside_wildcard
        else:  # Slots fill from the first, so the last is usually free of them all, and then takes the whole unit.
            doubtful &= table.blocked_last.any(wants.loose)
    if not ctx.spec.force:
        for reserved in reserved_lists:
            if any(bisect_left(wants.fixed, first) < bisect_right(wants.fixed, last) for first, last in reserved):
                passes &= ~table.reserved.any([reserved])
    if wants.dynamic or wants.ranges:
        crowded = _may_run_out(ctx, wants)
        doubtful = crowded if doubtful is None else doubtful | crowded
    rows = []
    if doubtful is not None:
        rows = np.flatnonzero(
            doubtful & passes & (ctx.fleet.only(ctx.host) if ctx.host else ctx.fleet.present)
        ).tolist()
    for row in (*rows, *ctx.staying):
        passes[row] = not _why_not(ctx, row)
    # Members take addresses greedily, so one that comes free may lead an early member to block a later one.
    # For the same reason, one that is taken may turn that member aside and let the unit fit.
    # So it is with ranges that overlap.
    is_greedy = (wants.repeats and "ips" in tags) or (wants.ranges and wants.count > 1)
    alone = len(ctx.ids) == 1 and not is_greedy
    reads = (signals.ROOM, signals.USAGE) if is_greedy else (signals.ROOM,)
    rule = Rule(passes, lambda row: _why_not(ctx, row), reads, "ports", eviction="helps" if alone else "anything")
    rule.facts = _FACTS
    if alone and not wants.dynamic and not wants.ranges and not wants.repeats and not ctx.staying:
        rule.culprits = partial(_holders, ctx)
    return [rule]


def _holders(ctx: SchedulingContext, row: int) -> list[str] | None:
    """Of one instance's fixed ports, on a host that gives them no choice of address and could bind them all."""
    table, holders = ctx.state.ports, []
    slots, ips = table.slots(row), table.ips(row)
    for port in ctx.template.members[0].ports:
        lacks_address = port.ip and ips and port.ip not in ips and not suits_any_host(port.ip)
        if (len(slots) > 1 and not port.ip) or lacks_address or table.is_reserved(row, port.public):
            return None
        holders += table.holders(row, (port.protocol, port.public), port.ip or slots[0])
    return holders


def _may_run_out(ctx: SchedulingContext, wants: _Wants) -> Mask:
    """The hosts on which a range, or the dynamic ports, might have too few left."""
    table = ctx.state.ports
    bound = table.total
    crowded: Mask = (bound + wants.count > table.layout.column("dynamic")) & wants.dynamic
    for protocol, ports in wants.ranges:
        taken = table.bound.sum([(protocol, each) for each in ports]) if len(ports) <= _COUNTED_RANGE else bound
        reserved = max([overlap(each, ports) for each in table.reserved.keys()], default=0)  # noqa: SIM118
        crowded |= taken + reserved + wants.count > len(ports)
    return crowded


def take(ctx: SchedulingContext, row: int, placements: list[Placement]) -> list[Placement]:
    for member, bound in enumerate(bind(ctx, row)):
        placements[member] = replace(placements[member], ports=bound)
    return placements


def check_named(host: Host, adoption: Adoption) -> None:
    """An adoption names none."""


def has_named(adoption: Adoption, known: list[Instance]) -> bool:
    return True


def adopt(ctx: SchedulingContext, row: int, placements: list[Placement], adoption: Adoption) -> list[Placement]:
    try:
        bound = bind_on(ctx, row, Leave.ADDRESSES)
    except NoPort as cause:
        if adoption.state == "running":
            raise Failure("conflict", f"On {placements[0].host}, {cause}.") from None
        bound = [_bind_alone(ctx, row, member) for member in range(len(ctx.ids))]
    return [replace(placement, ports=ports) for placement, ports in zip(placements, bound, strict=True)]


def _bind_alone(ctx: SchedulingContext, row: int, member: int) -> tuple[Binding, ...]:
    """A stopped instance binds nothing, so others' ports are not in its way."""
    request = Request(
        ctx.ids[member : member + 1], RequestTemplate(ctx.spec, ctx.template.members[member : member + 1])
    )
    try:
        return bind_on(SchedulingContext.of(ctx.state, ctx.now, request), row, Leave.HOLDERS)[0]
    except NoPort as cause:
        raise Failure("conflict", f"On {ctx.fleet.hosts[row].id}, {cause}.") from None


def suits(ctx: SchedulingContext, row: int, placements: list[Placement]) -> dict[str, bool]:
    ips = ctx.state.ports.ips(row)
    return {"ports": not ips or _wants(ctx.template).addresses <= set(ips)}


def is_gone(host: Host, placement: Placement) -> bool:
    return False


def locks(instance: Instance, placement: Placement) -> Iterator[Lock]:
    alone = f"instance {instance.id}"
    for binding in instance.bound(placement):
        port = "port", placement.host, binding.protocol, binding.public
        if binding.ip in WILDCARDS:
            yield port, alone
        else:
            yield from ((port, "named addresses"), ((*port, binding.ip), alone))


def bind(ctx: SchedulingContext, row: int) -> list[tuple[Binding, ...]]:
    """Each member's bindings, on a host that passes."""
    usual = _wants(ctx.template).on_wildcard
    return usual if usual and not ctx.staying and not ctx.state.ports.ips(row) else bind_on(ctx, row)


def _why_not(ctx: SchedulingContext, row: int) -> str:
    try:
        bind_on(ctx, row)
    except NoPort as cause:
        return str(cause)
    return ""


def _always_clash(first: tuple[int, Binding], second: tuple[int, Binding]) -> bool:
    one, other, same_instance = first[1].ip, second[1].ip, first[0] == second[0]
    if one and other:
        return clash(one, other, same_instance)
    # On a host with no `ips`, a port with no address takes 0.0.0.0, which one instance may bind beside "::".
    named = one or other
    return named in WILDCARDS and clash(named, ANY_ADDRESS, same_instance) if named else same_instance
