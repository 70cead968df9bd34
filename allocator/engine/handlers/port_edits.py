"""Rancher changes the ports of an instance that is held, and leaves the rest of it as it is."""

from msgspec.structs import replace

from allocator.engine.handlers.instances import check_undisturbed
from allocator.engine.handlers.registry import handles
from allocator.engine.handlers.replies import holding
from allocator.engine.handlers.reserving import reserve
from allocator.engine.model.instance import Instance
from allocator.engine.model.placement import Placement
from allocator.engine.scheduler.admission import admit
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.diagnostics import explain_refusal
from allocator.engine.scheduler.holdings import ports
from allocator.engine.state.transaction import Transaction
from allocator.protocol.specs.instance import Binding, InstanceSpec
from allocator.protocol.specs.placement import PlacementSpec
from allocator.protocol.specs.request import PortEdit, Request, RequestTemplate
from allocator.protocol.structs import Decided, Released, Reserved
from allocator.protocol.values.ports import canonical

Pairs = list[tuple[Binding, Binding]]  # each port as it was asked for, and as it is bound


@handles(PortEdit)
def edit_ports(txn: Transaction, edit: PortEdit) -> Decided:
    spec, answered = edit.template.spec, []
    for id, member in zip(edit.ids, edit.template.members, strict=True):
        instance = txn.state.instances.get(id)
        if instance is None or (held := instance.placement) is None or held.host != spec.host:
            continue
        if instance.migration and edit.mode != "set":
            check_undisturbed(instance, "change its ports")
        if instance.migration:
            continue
        had = list(zip(instance.spec.ports, held.ports, strict=True))
        named = _find(member.ports, had)
        if edit.mode == "drop":
            _store(txn, instance, held, [pair for pair in had if pair not in named])
            continue
        kept = [pair for pair in had if edit.mode == "add" or pair in named]
        _store(txn, instance, held, kept)
        missing = tuple([port for port, pair in zip(member.ports, named, strict=True) if pair is None])
        added = list(zip(missing, _bind(txn, id, spec, missing, kept), strict=True))
        rest = iter(added)
        pairs = [pair or next(rest) for pair in named]
        _store(txn, txn.state.instances[id], held, kept + added if edit.mode == "add" else pairs)
        answered.append(holding(id, replace(held, ports=tuple([bound for _, bound in pairs]))))
    if edit.mode == "drop":
        return Released(**txn.envelope, instances=[])
    if edit.mode == "add" and answered and spec.host:
        return Reserved(**txn.envelope, host=spec.host, instances=answered, relaxed=[])
    return reserve(txn, edit)


def _find(wanted: tuple[Binding, ...], had: Pairs) -> list[tuple[Binding, Binding] | None]:
    """The held port that each one means: Cattle names it as it was asked for, or as it was bound."""
    left: dict[tuple[str, int], Pairs] = {}
    for pair in had:
        left.setdefault((pair[1].protocol, pair[1].private), []).append(pair)
    found: list[tuple[Binding, Binding] | None] = [None] * len(wanted)
    for place, port in sorted(enumerate(wanted), key=lambda each: (not each[1].public, not each[1].ip)):
        alike = left.get((port.protocol, port.private), [])
        for asked, bound in alike:
            is_that_port = port.public == bound.public or port.public == asked.public
            if is_that_port and port.ip in (asked.ip, canonical(bound.ip), ""):
                found[place] = alike.pop(alike.index((asked, bound)))
                break
    return found


def _bind(
    txn: Transaction, id: str, spec: PlacementSpec, wanted: tuple[Binding, ...], kept: Pairs
) -> tuple[Binding, ...]:
    """New ports that name no address join the instance's others, if they are free there."""
    if not wanted:
        return ()
    fleet = txn.state.fleet
    row, shared = fleet.rows[spec.host or ""], next((canonical(bound.ip) for asked, bound in kept if not asked.ip), "")
    for asked in (tuple([replace(port, ip=port.ip or shared) for port in wanted]), wanted):
        request = Request((id,), RequestTemplate(spec, (InstanceSpec(ports=asked),)))
        ctx = admit(SchedulingContext.of(txn.state, txn.now, request), quota=False)
        if all(rule.passes[row] for rule in ports.rules(ctx)):
            return ports.bind(ctx, row)[0]
    raise explain_refusal(fleet, ports.rules(ctx), fleet.only(spec.host), f"the new ports of {id}")


def _store(txn: Transaction, instance: Instance, held: Placement, pairs: Pairs) -> None:
    asked, bound = tuple([pair[0] for pair in pairs]), tuple([pair[1] for pair in pairs])
    edited = replace(instance, spec=replace(instance.spec, ports=asked), placement=replace(held, ports=bound))
    if edited != instance:
        txn.put(edited, "edited")
