"""What waits, is placed and is evicted as one: a unit, or all the units of a named gang."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from allocator.engine.model.unit import Unit
from allocator.engine.scheduler.context import Domain, SchedulingContext, Standing
from allocator.engine.scheduler.quotas import amounts_of, hardware_asked
from allocator.engine.state.columns import Column
from allocator.engine.state.store import State
from allocator.protocol.specs import constraints as kinds
from allocator.protocol.specs.instance import InstanceSpec
from allocator.protocol.specs.placement import Level
from allocator.protocol.specs.request import Request, RequestTemplate
from allocator.protocol.values.quantities import ONE


class Shape(NamedTuple):
    """Some of a job's units, which are alike but for ids, labels and annotations."""

    first: int  # its place in the job
    units: int
    need: dict[str, int]  # of each one, under the names that `Fleet.room_for` takes


class Job:
    def __init__(
        self, number: int, requests: Sequence[Request], units: Sequence[Unit] = (), within: tuple[Level, ...] = ()
    ) -> None:
        self.number = number  # its unit's, or its gang's
        self.requests = requests
        self.units = units  # none, if it is only asked about
        self.within = within
        self.spec = requests[0].template.spec  # good for the fields that a gang has one value of
        self.name = units[0].gang_name if units else None
        self.kept: tuple[object, dict[str, Column]] | None = None  # what `kept.needs_on` last gave, and for what

    def __len__(self) -> int:
        return len(self.requests)

    @cached_property
    def shape_of(self) -> list[Shape]:
        """For each unit."""
        firsts: list[int] = []
        for place, request in enumerate(self.requests):
            is_next = place and _are_alike(self.requests[place - 1].template, request.template)
            firsts.append(firsts[-1] if is_next else place)
        shapes = {at: Shape(at, units, need_of(self.requests[at].template)) for at, units in Counter(firsts).items()}
        return [shapes[first] for first in firsts]

    @cached_property
    def shapes(self) -> list[Shape]:
        return [shape for place, shape in enumerate(self.shape_of) if shape.first == place]

    @cached_property
    def asked(self) -> dict[str, int]:
        """In all, as quotas count it."""
        total: dict[str, int] = {}
        for shape in self.shapes:
            template = self.requests[shape.first].template
            for name, amount in (*amounts_of(template), *hardware_asked(template).items()):
                if amount:
                    total[name] = total.get(name, 0) + amount * shape.units
        return total

    def constraints(self, state: State) -> list[kinds.Constraint]:
        """Of all its units, and the policy's."""
        own = [each for shape in self.shapes for each in self.requests[shape.first].template.spec.constraints]
        return [*own, *state.policy.constraints]

    def is_simple(self, state: State) -> bool:
        """Whether its units are interchangeable, and each one changes nothing but its own host's room."""
        template = self.requests[0].template
        return (
            len(self.shapes) == 1
            and not (template.cells or template.volumes or self.spec.ranking)
            and all(ask.share == ONE for ask in template.gpus)
            and self.spec.owner not in state.affinity.topologies
            and not any(
                isinstance(each, kinds.Selector | kinds.Expression | kinds.Plugin) for each in self.constraints(state)
            )
        )

    def context(
        self,
        state: State,
        now: int,
        place: int,
        standing: Standing | None,
        domain: Domain = (),
        barred: str | None = None,
    ) -> SchedulingContext:
        rejected = self.units[place].rejected if self.units else ()
        ctx = SchedulingContext.of(
            state, now, self.requests[place], rejected=rejected if barred is None else (*rejected, (barred, now + 1))
        )
        ctx.unit = self.units[place].number if self.units else None
        ctx.job, ctx.standing, ctx.domain = self.number, standing, domain
        return ctx


def job_of(state: State, number: int) -> Job:
    """A stored one."""
    job: Job | None = state.jobs.get(number)
    if job is None:
        units, requests = state.job_units(number), list[Request]()
        for unit in units:
            members, last = (
                tuple([each.spec for each in state.members(unit)]),
                requests[-1].template if requests else None,
            )
            is_same = last is not None and last.spec == unit.spec and last.members == members
            requests.append(Request(unit.members, last if last and is_same else RequestTemplate(unit.spec, members)))
        job = Job(number, requests, units, state.gangs[number].within if units[0].gang_name is not None else ())
        if units[0].number in state.queued:
            state.jobs[number] = job
    return job


def need_of(template: RequestTemplate) -> dict[str, int]:
    need = {name: amount for name, amount in amounts_of(template) if amount}
    return need | {f"devices.{class_}": count * ONE for class_, count in template.devices.items()}


def counted_as(name: str, owner: str, spec: InstanceSpec) -> int:
    """The most that an instance holds under one of `need_of`'s names."""
    if name == "gpus":
        return sum([ask.count * (ONE if ask.memory else ask.share) for ask in spec.gpus])
    if name.startswith("devices.") and name not in spec.resources:
        return spec.device_classes().count(name.removeprefix("devices.")) * ONE
    return ONE if name == "instances" else spec.resources.get(name, 0)


def _are_alike(one: RequestTemplate, other: RequestTemplate) -> bool:
    if one is other:
        return True
    bare = [[replace(each, labels={}, annotations={}) for each in template.members] for template in (one, other)]
    return one.spec == other.spec and bare[0] == bare[1]
