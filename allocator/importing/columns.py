"""What the title of a column, or a key in YAML, means."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from allocator.importing.rows import Kind
from allocator.importing.values import UNIT

IGNORED = "ignore"

_SIZED = ("memory", "storage", "size")
_EITHER = ("cpu", "memory", "storage", "resources", "labels", "priority", "gpus", "gpu_ids", "gpu_count", "gpu_model")
FIELDS: dict[Kind, tuple[str, ...]] = {
    "host": (
        *("id", *_EITHER, "overcommit", "max_instances", "taints", "aliases", "address", "ips", "storage_pools"),
        *("reserved_ports", "dynamic_ports", "state", "cordoned"),
    ),
    "volume": ("id", "host", "size", "access", "storage_pool"),
    "instance": (
        *("id", "host", *_EITHER, "gpu_share", "state", "owner", "annotations", "ports", "volumes", "move", "migrate"),
        *("anti_affinity", "constraints", "tolerations", "preemptible", "grace"),
    ),
}
_LABELS = ("rack", "zone", "region", "service", "app")
_SYNONYMS = {
    "id": "name hostname",
    "host": "host_name host_id node hypervisor server",
    "instance": "instance_id instance_name vm vm_id vm_name",
    "volume": "volume_id volume_name",
    "cpu": "cpus vcpu vcpus cores",
    "memory": "ram mem",
    "storage": "disk",
    "gpus": "gpu",
    "gpu_ids": "gpu_id gpu_device gpu_devices",
    "state": "status power power_state powerstate",
    "owner": "tenant",
    "ports": "port",
    IGNORED: "note notes comment comments description",
}
_MEANINGS = {word: meaning for meaning, words in _SYNONYMS.items() for word in words.split()}
_PREFIXED = re.compile(r"(label|resource)s?\s*[:.]\s*(.+)", re.IGNORECASE)
_WITH_UNIT = re.compile(rf"(.+?)_(?:in_)?({UNIT})")


class Column(NamedTuple):
    field: str  # or "label", "resource" or IGNORED
    key: str = ""  # the label's or the resource's
    unit: str = ""  # of sizes that have none


def plain(title: str) -> str:
    """`Memory (GB)` is memory_gb, and `gpuIds` gpu_ids."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", title)
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


class Titles:
    """`renamed` is the user's word on titles that are not ours."""

    def __init__(self, renamed: Mapping[str, str]) -> None:
        self._renamed = {plain(title): meaning for title, meaning in renamed.items()}
        self._known: dict[str, Column] = {}

    def read(self, title: str) -> Column:
        if title not in self._known:
            self._known[title] = _column(self._renamed.get(plain(title), title))
        return self._known[title]

    def is_known(self, title: str) -> bool:
        field = self.read(title).field
        return field in (*FIELDS, "label", "resource", IGNORED) or any(field in each for each in FIELDS.values())

    def is_foreign(self, title: str, kind: Kind) -> bool:
        """Whether it is nothing like any of ours, as `Guest OS` is, and `Power status` and `Memroy` are not."""
        ours = [*FIELDS[kind], *_MEANINGS]
        words = (plain(title), *plain(title).split("_"))
        return not self.is_known(title) and not any(get_close_matches(word, ours, 1, 0.8) for word in words)

    def kind_of(self, titles: Iterable[str]) -> Kind:
        """Instances have a name and a host. A list with one name a row is of hosts."""
        fields = {self.read(title).field for title in titles}
        if "instance" in fields or {"id", "host"} <= fields:
            return "instance"
        return "volume" if "volume" in fields else "host"

    def meaning(self, title: str, kind: Kind) -> Column:
        """Raises ValueError if it has none for this kind."""
        column = self.read(title)
        if column.field == kind:
            return Column("id")
        if column.field == "volume":
            column = Column("volumes")
        if column.field in (*FIELDS[kind], IGNORED) or (column.key and kind != "volume"):
            return column
        if kind == "host" and column.field in FIELDS["instance"]:
            raise ValueError("this is for instances, and a list of those needs both a name and a host column")
        meanings = [_MEANINGS.get(word, word) for word in plain(title).split("_")]
        likely = get_close_matches(column.field, FIELDS[kind], 1) or [each for each in meanings if each in FIELDS[kind]]
        near = "".join(f"did you mean {each}? Then --column '{title}={each}' says so; " for each in likely[:1])
        fix = f"--column '{title}=label:{column.field}' keeps it as a label, and --column '{title}=ignore' drops it"
        raise ValueError(f"this means nothing for {kind}s; {near}{fix}")


def _column(title: str) -> Column:
    if match := _PREFIXED.fullmatch(title.strip()):
        return Column(match[1].lower(), match[2])
    name = plain(title)
    if (match := _WITH_UNIT.fullmatch(name)) and (field := _MEANINGS.get(match[1], match[1])) in _SIZED:
        return Column(field, unit=match[2])
    return Column("label", name) if name in _LABELS else Column(_MEANINGS.get(name, name))
