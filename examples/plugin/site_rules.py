"""A site's own rules: the constraint kind `min_version` and the rank key `balanced`."""

import re
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from allocator.extend import Constraint, Hosts, Unit

DOTTED = r"^[0-9]{1,9}(\.[0-9]{1,9}){0,7}$"


class MinVersion(Constraint):
    """The host's label `key` is a dotted version, no older than `version`."""

    key: str
    version: str = Field(pattern=DOTTED)

    def passes(self, hosts: Hosts, unit: Unit) -> ArrayLike:
        least = _parts(self.version)
        return [_parts(text) >= least for text in hosts.label(self.key)]

    def why_not(self, hosts: Hosts, unit: Unit, row: int) -> str:
        return f"{self.key} {self.version} or newer is wanted but it has {hosts.label(self.key)[row] or 'none'}"


def balanced(hosts: Hosts, unit: Unit) -> ArrayLike:
    """First comes the host whose CPU and memory would be most equally full, so that neither is stranded."""
    with np.errstate(all="ignore"):
        cpu, memory = (
            (hosts.used(name) + unit.resources.get(name, 0)) / (hosts.used(name) + hosts.free(name))
            for name in ("cpu", "memory")
        )
        return abs(cpu - memory)


@lru_cache(maxsize=1024)
def _parts(text: str | None) -> tuple[int, ...]:
    """Padded, so that 12 equals 12.0. What is no version is older than any."""
    return (*map(int, text.split(".")), *[0] * 8)[:8] if text and re.fullmatch(DOTTED, text) else ()
