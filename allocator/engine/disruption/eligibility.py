"""Whom one request may evict: by priority, by its owner's guarantee, and by theirs."""

from collections import Counter
from collections.abc import Iterable
from functools import cache

import numpy as np

from allocator.engine.disruption.eviction import held_members
from allocator.engine.scheduler.context import SchedulingContext
from allocator.engine.scheduler.jobs import job_of
from allocator.engine.scheduler.shares import is_within, names_any, unused_guarantee
from allocator.engine.scheduler.standing import standing_in
from allocator.engine.state import evictable
from allocator.engine.state.columns import Mask
from allocator.engine.state.store import State
from allocator.protocol.specs.instance import InstanceSpec

_PROTECTED, _BY_PRIORITY, _BORROWED = range(-1, 2)


class Eligibility:
    """Make it before anything is set aside. Work that was placed at the seq `spared` is safe."""

    def __init__(self, ctx: SchedulingContext, asked: Iterable[tuple[str, int]], spared: int | None) -> None:
        self._ctx, self._spared, state = ctx, spared, ctx.state
        self.reclaims = bool(state.policy.shares) and standing_in(ctx).within and not _could_overshoot(ctx, asked)
        self.barred: set[int] = set()  # jobs that were tried, and may not go after all
        self._held: dict[str, Counter[str]] = {}  # by other owners that have a guarantee, less what is under notice
        self._amounts = cache(self._amounts_of)
        state.work.spend(3 * len(state.policy.shares) + 3 * len(state.under_notice) * bool(state.policy.shares))
        for owner, share in state.policy.shares.items():
            if share.guarantee and owner != ctx.spec.owner:
                self._held[owner] = Counter(state.owners.held.get(owner, {}))
        for instance in map(state.instances.__getitem__, state.under_notice if self._held else ()):
            if instance.owner in self._held:
                self._held[instance.owner].subtract(state.owners.amounts_of(instance))
        self._within = {owner for owner, held in self._held.items() if is_within(state, owner, held)}

    def slots(self) -> Mask:
        """Of the table of evictable instances. A job is there whole, or not at all."""
        ctx, table = self._ctx, self._ctx.state.evictable.table
        jobs, notice, occupied = table[:, evictable.JOB], table[:, evictable.NOTICE], table[:, evictable.ROW] >= 0
        allowed: Mask = table[:, evictable.PRIORITY] < ctx.spec.priority
        barred = table[:, evictable.MIGRATING] > 0
        if self._spared is not None:
            barred |= table[:, evictable.PLACEMENT] == self._spared
        if not ctx.spec.wait or ctx.spec.gather:
            barred |= notice > 0
        if (self._within or self.reclaims) and len(ctx.state.evictable):
            kinds = ctx.state.evictable.by_kind(self._standing_of).take(table[:, evictable.KIND])
            is_going = notice == evictable.UNDER_NOTICE
            barred |= (kinds == _PROTECTED) & ~is_going
            if self.reclaims:
                allowed |= (kinds == _BORROWED) | ((kinds == _PROTECTED) & is_going)
        allowed &= occupied
        if (barred := barred & occupied).any() or self.barred:
            allowed &= ~barred
            shut = np.concatenate([jobs[barred], np.fromiter(self.barred, np.int64)])
            allowed[allowed] = ~np.isin(jobs[allowed], shut, kind="sort")
        return allowed

    def allows(self, jobs: Iterable[int]) -> bool:
        wanted = list(jobs)
        return not wanted or bool(np.isin(wanted, self._ctx.state.evictable.table[self.slots(), evictable.JOB]).all())

    def offenders(self, victims: list[int]) -> list[int]:
        """Those that would be taken from an owner who is within by then. The last in the list are blamed first."""
        if not self._held or len(victims) < 2:
            return []
        by_owner: dict[str, list[int]] = {}
        for job in victims:
            if (counted := self._amounts(job)) is not None:
                by_owner.setdefault(counted[0], []).append(job)
        return [job for owner, jobs in by_owner.items() for job in self._past_guarantee(owner, jobs)]

    def remember(self, jobs: Iterable[int]) -> None:
        """What these hold, before they are set aside."""
        for job in jobs:
            self._amounts(job)

    def _past_guarantee(self, owner: str, jobs: list[int]) -> list[int]:
        state, held, taken = self._ctx.state, self._held[owner].copy(), list[Counter[str]]()
        state.work.spend(8 * len(jobs))
        late = []
        for job in jobs:
            _, amounts = self._amounts(job) or ("", Counter[str]())
            if is_within(state, owner, held):
                late.append(job)
            held.subtract(amounts)
            taken.append(amounts)
        # Another order will do, if the owner is still borrowing before its last victim.
        return late if late and all(is_within(state, owner, held + amounts) for amounts in taken) else []

    def _amounts_of(self, job: int) -> tuple[str, Counter[str]] | None:
        """None if it may go however its owner stands."""
        state, members = self._ctx.state, held_members(self._ctx.state, job)
        if not members or (owner := members[0].owner) not in self._held or members[0].notice:
            return None
        guarantee = state.policy.share_of(owner).guarantee
        is_lesser = state.units[members[0].unit].spec.priority < self._ctx.spec.priority
        if is_lesser and not any(names_any(guarantee, member.spec) for member in members):
            return None
        return owner, amounts_of_job(state, job)

    def _standing_of(self, owner: str, spec: InstanceSpec) -> int:
        if owner in self._within:
            return _PROTECTED if names_any(self._ctx.state.policy.share_of(owner).guarantee, spec) else _BY_PRIORITY
        return _BY_PRIORITY if owner == self._ctx.spec.owner else _BORROWED


def _could_overshoot(ctx: SchedulingContext, asked: Iterable[tuple[str, int]]) -> bool:
    """Whether it could pass its guarantee, with its owner's nominated waiters: a guarantee is taken back only once."""
    state, spec = ctx.state, ctx.spec
    units = [state.units[number] for number in state.promises]
    jobs = {unit.job for unit in units if unit.spec.owner == spec.owner and unit.spec.priority >= spec.priority}
    wanted = Counter(dict(asked))
    for job in jobs - {ctx.job}:
        wanted.update(job_of(state, job).asked)
    unused = unused_guarantee(state, spec.owner)
    if spec.preemptible:  # nothing keeps its asks for any GPU off the models that the guarantee names
        of_any = wanted["gpus"] - sum([amount for name, amount in wanted.items() if name.startswith("gpus.")])
        wanted.update({name: of_any for name in unused if name.startswith("gpus.")})
    return any(wanted[name] > left for name, left in unused.items())


def amounts_of_job(state: State, job: int) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for member in held_members(state, job):
        state.work.spend(4)
        amounts.update(state.owners.amounts_of(member))
    return amounts


def put_back_order(state: State, jobs: Iterable[int]) -> list[int]:
    """Highest priority, then oldest."""
    return sorted(jobs, key=lambda job: (-state.first_unit(job).spec.priority, job))
