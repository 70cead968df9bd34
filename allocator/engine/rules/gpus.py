"""Whether a host's GPUs can serve a unit, and which ones do."""

import numpy as np

from allocator.engine import signals
from allocator.engine.ask import Ask
from allocator.engine.columns import Column, Mask, Rows
from allocator.engine.failure import listed, near_miss
from allocator.engine.gpu_search import can_serve, search
from allocator.engine.rules.rule import Rule
from allocator.protocol.quantities import ONE, decimal
from allocator.protocol.records import GpuAsk, Share


def gpus(ask: Ask) -> Rule:
    devices, wants = ask.fleet.devices, ask.shape.gpus
    passes = ask.fleet.present.copy()
    for want in set(wants):
        passes &= _count(ask, want.share, want.models) >= want.count
    if len(wants) > 1:
        passes &= devices.free_by_row >= ask.shape.gpu_share
        passes &= _count(ask, ONE, ()) >= sum(want.count for want in wants if want.share == ONE)
        _search_the_doubtful(ask, passes)
    for row in ask.staying:
        passes[row] = assign(ask, row) is not None
    return Rule(
        passes, lambda row: _shortage(ask, row), (signals.ROOM,), "gpus", supply=lambda rows: _supply(ask, rows)
    )


def assign(ask: Ask, row: int, order: list[int] | None = None) -> list[tuple[Share, ...]] | None:
    """Each member's devices, trying positions in `order` if it is given; None if the unit does not fit."""
    devices, staying = ask.fleet.hosts[row].gpus, ask.staying.get(row, {})
    free = ask.fleet.devices.free[row, : len(devices)].tolist()
    for instance in staying.values():
        held = {share.id: share.share for share in instance.gpus}
        free = [amount - held.get(device.id, 0) for amount, device in zip(free, devices, strict=True)]
    wants = [() if id in staying else spec.gpus for id, spec in zip(ask.ids, ask.shape.specs, strict=True)]
    found = search(wants, [device.model for device in devices], free, order)
    if found is None:
        return None
    return [
        staying[id].gpus if id in staying else tuple([Share(devices[position].id, share) for position, share in taken])
        for id, taken in zip(ask.ids, found, strict=True)
    ]


def _count(ask: Ask, share: int, models: tuple[str, ...]) -> np.ndarray:
    """How many devices on each host could give one such share."""
    if share == ONE and not models:
        return ask.fleet.devices.idle_by_row
    fits = ask.fleet.devices.free >= share
    if models:
        fits &= ask.fleet.devices.of_models(models)
    counts: np.ndarray = fits.sum(axis=1, dtype=np.int16)
    return counts


def _search_the_doubtful(ask: Ask, passes: Mask) -> None:
    """A host surely fits if it has an idle device for each share, of a model that every ask takes."""
    devices, wants = ask.fleet.devices, ask.shape.gpus
    idle = devices.free == ONE
    for models in {want.models for want in wants if want.models}:
        idle &= devices.of_models(models)
    rows = np.flatnonzero(passes & (idle.sum(axis=1) < sum(want.count for want in wants)))
    if len(rows):
        # Hosts whose devices stand alike get the same answer, so one of each is searched.
        stands = np.ascontiguousarray(devices.model[rows].astype(np.int64) * (ONE + 1) + devices.free[rows])
        whole_rows = stands.view(np.dtype((np.void, stands[0].nbytes))).ravel()
        _, firsts, kinds = np.unique(whole_rows, return_index=True, return_inverse=True)
        members = [spec.gpus for spec in ask.shape.specs]
        fits = []
        for row in rows[firsts].tolist():
            of_host = [device.model for device in ask.fleet.hosts[row].gpus]
            fits.append(can_serve(members, of_host, devices.free[row, : len(of_host)].tolist()))
        passes[rows] = np.array(fits)[kinds]


def _supply(ask: Ask, rows: Rows) -> Column:
    """The free shares of the first ask's models. A host with none of them has less than one where all are taken."""
    devices, models = ask.fleet.devices, ask.shape.gpus[0].models
    suitable = devices.of_models(models) if models else devices.usable
    return devices.spare(rows, models) + suitable[rows].any(axis=1)


def _shortage(ask: Ask, row: int) -> str:
    host, wants = ask.fleet.hosts[row], ask.shape.gpus
    wanted = f"the unit wants {listed(list(map(_describe, wants)))}"
    if not host.gpus:
        return f"{wanted} but it has no gpus"
    models = sorted({device.model for device in host.gpus})
    for want in wants:
        if want.models and not set(want.models) & set(models):
            slip = near_miss(want.models[0], models)
            return f"{wanted} but its gpus are {listed(models)}" + (f" (did you mean {slip}?)" if slip else "")
    suitable = {
        device.id: ask.fleet.devices.free.item(row, position)
        for position, device in enumerate(host.gpus)
        if any(not want.models or device.model in want.models for want in wants)
    }
    free = list(suitable.values())
    such = "such " * (len(free) < len(host.gpus))
    found = f"it has {len(free)} {such}gpu{'s' * (len(free) > 1)}, with {free.count(ONE) or 'none'} wholly free"
    if parts := [amount for amount in free if 0 < amount < ONE]:
        found += f" and at most {decimal(max(parts))} free on a split one"
    notes = []
    residents = ask.state.residents[host.id].values()
    if holders := sorted(each.id for each in residents if any(gpu.id in suitable for gpu in each.gpus)):
        notes.append(f"held by {listed(holders)}")
    if unavailable := [device.id for device in host.gpus if device.id in suitable and not device.available]:
        notes.append(f"{listed(unavailable)} unavailable")
    return f"{wanted} but {found}" + (f" ({'; '.join(notes)})" if notes else "")


def _describe(want: GpuAsk) -> str:
    kind = f"{listed(want.models, 'or')} gpu" if want.models else "gpu"
    return (
        f"{decimal(want.share)} of one {kind}" if want.share < ONE else f"{want.count} {kind}{'s' * (want.count > 1)}"
    )
