"""Finds the first assignment of one host's GPUs that serves a whole unit.

This is bin packing, so it backtracks. Three things keep it short: positions that differ only in the order of
like devices are tried once, a branch ends as soon as too few devices are left, and there is a limit on steps.
"""

from collections.abc import Sequence

from allocator.protocol.limits import MAX_GPU_SEARCH_STEPS
from allocator.protocol.quantities import ONE
from allocator.protocol.records import GpuAsk

Taken = list[tuple[int, int]]  # position, share


def search(
    members: Sequence[tuple[GpuAsk, ...]], models: list[str], free: list[int], order: list[int] | None = None
) -> list[Taken] | None:
    """What each member takes. Devices are tried fullest first, or in `order`."""
    attempt = _Search(members, models, free, order)
    if attempt.fill(0):
        return attempt.taken
    return search(members, models, free) if order and attempt.steps > MAX_GPU_SEARCH_STEPS else None


class _Search:
    def __init__(
        self, members: Sequence[tuple[GpuAsk, ...]], models: list[str], free: list[int], order: list[int] | None
    ) -> None:
        self.taken: list[Taken] = [[] for _ in members]
        self.steps = 0
        self._free = list(free)
        self._rank = None if order is None else {position: place for place, position in enumerate(order)}
        accepted = {
            want.models: frozenset(at for at, model in enumerate(models) if not want.models or model in want.models)
            for wants in members
            for want in wants
        }
        self._slots = [
            (member, want.share, accepted[want.models])
            for member, wants in enumerate(members)
            for want in wants
            for _ in range(want.count)
        ]
        self._accepted = list(accepted.values())
        self._dead_ends: set[object] = set()

    def fill(self, index: int) -> bool:
        if index == len(self._slots):
            return True
        self.steps += 1
        if self.steps > MAX_GPU_SEARCH_STEPS:
            return False
        # Nearly every search succeeds at once, so the pruning starts only after a first dead end.
        if self._dead_ends and (self._standing(index) in self._dead_ends or not self._may_fit(index)):
            return False
        member, share, accepted = self._slots[index]
        free, taken, rank = self._free, self.taken[member], self._rank
        own = {position for position, _ in taken}
        options = [position for position in accepted if free[position] >= share and position not in own]
        options.sort(key=lambda position: (rank.get(position, len(free)) if rank else 0, free[position], position))
        tried = set()
        for position in options:
            if (like := (free[position], self._kind(position))) not in tried:
                tried.add(like)
                free[position] -= share
                taken.append((position, share))
                if self.fill(index + 1):
                    return True
                taken.pop()
                free[position] += share
        self._dead_ends.add(self._standing(index))
        return False

    def _kind(self, position: int) -> tuple[bool, ...]:
        return tuple([position in accepted for accepted in self._accepted])

    def _standing(self, index: int) -> object:
        own = {position for position, _ in self.taken[self._slots[index][0]]}
        devices = [(amount, self._kind(at), at in own) for at, amount in enumerate(self._free) if amount > 0]
        return index, tuple(sorted(devices))

    def _may_fit(self, index: int) -> bool:
        """Whether each set of devices has enough left for the asks that can use no others."""
        rest = self._slots[index:]
        for devices in (*self._accepted, frozenset().union(*self._accepted)):
            within = {accepted for accepted in self._accepted if accepted <= devices}
            shares = [share for _, share, accepted in rest if accepted in within]
            free = [self._free[position] for position in devices]
            whole = shares.count(ONE)
            if whole > free.count(ONE) or sum(shares) > sum(amount for amount in free if amount > 0):
                return False
            parts = [share for share in shares if share < ONE]
            if parts and max(parts) > max(sorted(free, reverse=True)[whole:], default=0):
                return False
        return True
