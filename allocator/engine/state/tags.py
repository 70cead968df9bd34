"""The facts about a host that rules look up. Each is a key of the fleet's `tags`."""

from collections.abc import Hashable, Iterator
from functools import lru_cache

from allocator.engine.model.host import Host
from allocator.protocol.values.ports import canonical, is_address, parse_address

IPS_LABEL = "io.rancher.scheduler.ips"


def tags_of(host: Host) -> Iterator[Hashable]:
    for key, value in host.labels.items():
        yield from _tags_of_label(key, value)
    for name in (host.id, *host.aliases):
        yield "name", plain_name(name)
    for taint in set(host.taints):
        kind = "soft taints" if is_soft(taint) else "taints"
        yield kind
        yield from ((kind, part, name) for part, name in enumerate(names_of_taint(taint)))
    for pool in host.storage_pools:
        yield "storage pool", pool
    for ip in ips_of(host):
        yield from ("ips", ("ip", ip))
    if host.address and is_address(host.address):
        yield "address"
    if host.gpus:
        yield "gpus"
        if len(host.gpus) > 1:
            yield "several GPUs"
        if any(gpu.group for gpu in host.gpus):
            yield "gpu groups"
    if host.devices:
        yield from {("devices", device.class_) for device in host.devices}
    if host.cells:
        yield from (("cell", position) for position in range(len(host.cells)))
        yield from {("cells list", name) for cell in host.cells for name in cell.resources}
        if any(gpu.cell for gpu in host.gpus) or any(device.cell for device in host.devices):
            yield "hardware in cells"
    if host.priority:
        yield "priority"


@lru_cache(maxsize=1024)
def _tags_of_label(key: str, value: str) -> tuple[Hashable, ...]:
    folded = "label in any case", key.lower()
    tags = ("label", key), ("label", key, value), folded, (*folded, value.lower())
    return (*tags, ("capable", key)) if value.lower() in ("true", "yes", "1") else tags


def is_soft(taint: str) -> bool:
    return taint.endswith(":PreferNoSchedule")


def names_of_taint(taint: str) -> tuple[str, str, str]:
    """What tolerates it, from the broadest: its key, itself less its effect, and itself."""
    head, colon, effect = taint.rpartition(":")
    bare = head if colon and effect in ("NoSchedule", "NoExecute", "PreferNoSchedule") else taint
    return bare.partition("=")[0], bare, taint


def plain_name(name: str) -> str:
    return name.lower().removesuffix("!")


def ips_of(host: Host) -> tuple[str, ...]:
    """The addresses that its ports bind to."""
    if host.ips is not None:
        return tuple(dict.fromkeys(map(canonical, host.ips)))
    if IPS_LABEL not in host.labels:
        return ()
    items = map(str.strip, host.labels[IPS_LABEL].split(","))
    return tuple(dict.fromkeys(parse_address(item) for item in items if item and is_address(item)))
