"""One event's changes. Each is applied as it is made, so later steps see it, and can be taken back."""

import traceback
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypedDict

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from allocator.engine.model.instance import Instance
from allocator.engine.model.policy import Demand, PoolRemoved
from allocator.engine.model.step import AnyRecord, Cause, Step
from allocator.engine.model.unit import Unit
from allocator.engine.state.store import State
from allocator.engine.state.work import TooMuchWork
from allocator.protocol.limits import MAX_GANG_VERDICTS

_CHANGE = 10  # steps of work, with what is later written of it

_encode = msgspec.json.Encoder().encode


class BrokenState(Exception):
    """A change was only partly applied, so the pool in memory cannot be trusted."""


class Envelope(TypedDict):
    """What every reply starts with."""

    request: str
    pool: str
    seq: int


class Recorded(NamedTuple):
    """Where an event ran out of work. That depends on what its pool had cached, so its entry says."""

    too_costly: bool
    paused_at: int | None


class VerdictCounts:
    """How many verdicts a gang's reply has, and lacks. A search may place a unit more than once."""

    def __init__(self) -> None:
        self.omitted: dict[int, int] = {}  # by the unit's place in its gang
        self._given: set[int] = set()
        self._total = 0

    def admit(self, place: int, count: int) -> bool:
        if place not in self._given:
            if self._total >= MAX_GANG_VERDICTS:
                self.omitted[place] = count
                return False
            self._given.add(place)
            self._total += count
        return True


class Transaction(Struct, eq=False):
    state: State
    envelope: Envelope
    seq: int
    now: int
    time: int  # the event's own, which may lie before the pool's clock
    observer: Callable[[Any], None] | None = None
    log: list[Step[AnyRecord]] = []
    final: list[Demand | PoolRemoved] = []  # these cannot be taken back, so they are applied at the end
    evicted: dict[int, str] = {}  # each unit, and the host that it may not go back to in this event
    relaxed: dict[int, list[str]] = {}  # by unit: the soft rules that its latest host fails
    shown: int = 0  # how much of the log `news` has given
    undone: list[Step[AnyRecord]] = []  # the reverse of steps that it gave, and that were then taken back
    waiter: int | None = None  # the job that a `Waiting` reply is about
    verdicts: VerdictCounts | None = None
    fault: str | None = None
    recorded: Recorded | None = None  # if the event is being decided again
    paused_at: int | None = None  # the length of the log, when it began to leave work for later ticks
    too_costly: bool = False
    _set_aside: bool = False

    @classmethod
    def scratch(cls, state: State, now: int) -> "Transaction":
        """For a trial that will be rolled back."""
        return cls(state, {"request": "", "pool": "", "seq": 0}, 0, now, now)

    def put(self, record: AnyRecord, cause: Cause | None = None) -> None:
        work = self.state.work
        work.spent += _CHANGE
        if work.spent > work.limit and self.seq:  # a scratch one's owner may not be ready to roll it back
            raise TooMuchWork
        try:
            self.log.append(Step(self.state.put(record), record, cause))
        except Exception as error:
            raise BrokenState(f"a change could not be applied: {error!r}") from error

    def drop(self, record: AnyRecord, cause: Cause | None = None) -> None:
        self.state.work.spend(_CHANGE // 2)
        try:
            self.state.drop(record)
        except Exception as error:
            raise BrokenState(f"a record could not be dropped: {error!r}") from error
        self.log.append(Step(record, None, cause))

    def set_aside(self, instances: Iterable[Instance]) -> None:
        """Free what instances hold, to see where they or others would fit.

        That is no change of its own, and has no cause. Each must be put again with one, or be rolled back.
        """
        self._set_aside = True
        for instance in instances:
            self.put(instance.unplaced())

    def forget(self, instances: Iterable[Instance], cause: Cause) -> None:
        """Drop instances. What is left of their units stays together."""
        numbers: dict[int, None] = {}
        for instance in instances:
            self.drop(instance, cause)
            numbers[instance.unit] = None
        for number in numbers:
            self.prune(self.state.units[number])

    def prune(self, unit: Unit) -> None:
        """Take out of a unit the members that it no longer has. An empty unit goes, and so does an empty gang."""
        state, known = self.state, self.state.instances
        if left := [id for id in unit.members if id in known and known[id].unit == unit.number]:
            if len(left) < len(unit.members):
                self.put(replace(unit, members=tuple(left)))
            return
        self.drop(unit)
        if unit.gang is not None and unit.gang not in state.gang_units:
            self.drop(state.gangs[unit.gang])

    def savepoint(self) -> int:
        return len(self.log)

    def rollback(self, savepoint: int) -> None:
        try:
            while len(self.log) > savepoint:
                step = self.log.pop()
                self.state.put(step.before) if step.before else self.state.drop(step.record)
                if len(self.log) < self.shown:
                    self.shown -= 1
                    self.undone.append(Step(step.after, step.before))
        except Exception as error:
            raise BrokenState(f"a change could not be taken back: {error!r}") from error

    def must_pause(self) -> bool:
        """Ask before each piece of work that a later tick could do instead, and never within a trial.

        Tries that fail change nothing, so the count of changes is enough for a replay to stop at the same point.
        """
        if self.paused_at is None:
            if self.recorded is None:
                if self.state.work.spent > self.state.work.budget:
                    self.pause()
            elif self.recorded.paused_at is not None and len(self.log) >= self.recorded.paused_at:
                self.pause()
        return self.paused_at is not None

    def pause(self) -> None:
        if self.paused_at is None:
            self.paused_at = len(self.log)

    def attempt(self, action: Callable[[], object]) -> bool:
        """Do one unit's share of what cannot be refused. False, with nothing changed, if there is no work left for it.

        Unless the event has then paused, the unit is too costly by itself, and counts as fitting nowhere.
        """
        if self.must_pause():
            return False
        work, savepoint = self.state.work, len(self.log)
        left, own = work.limit - work.spent, work.spent + work.budget
        work.allow(own if self.recorded else min(own, work.budget * 3 // 2))
        try:
            action()
        except TooMuchWork:
            self.rollback(savepoint)
            if work.limit < own:
                self.pause()
            return False
        finally:
            work.allow(work.spent + left)
        return True

    def news(self) -> list[Step[AnyRecord]]:
        """What has happened to the state since this was last asked."""
        steps = self.undone + self.log[self.shown :]
        self.shown, self.undone = len(self.log), []
        return steps

    def changes(self) -> list[Step[AnyRecord]]:
        """The log as the journal keeps it: an instance that was set aside goes straight to where it ended."""
        if not self._set_aside:
            return self.log
        changes: list[Step[AnyRecord]] = []
        aside: dict[str, AnyRecord | None] = {}
        for step in self.log:
            if type(record := step.record) is not Instance:
                changes.append(step)
            elif step.cause is None:
                aside.setdefault(record.id, step.before)
            else:
                changes.append(Step(aside.pop(record.id, step.before), step.after, step.cause))
        if aside:
            raise BrokenState(f"instance {min(aside)!r} was set aside and never put back")
        return changes

    def stored_bytes(self, since: int, enough: int) -> int:
        """About the size of the changes from a savepoint on, with their reservations. Counting stops past `enough`."""
        size = 0
        for step in self.log[since:]:
            after = step.after
            if type(after) is Instance:
                size += self._published_bytes(after) if step.cause else 0
            elif type(after) is Unit and type(step.before) is Unit and after.members != step.before.members:
                size += sum([self._published_bytes(self.state.instances.get(id)) for id in after.members])
            else:
                size += len(_encode(after))
            if size > enough:
                break
        return size

    def _published_bytes(self, instance: Instance | None) -> int:
        unit = instance and self.state.units.get(instance.unit)
        return len(_encode((instance, unit and unit.members)))

    def note_fault(self) -> None:
        """Keep the traceback of the exception in hand. It may quote a sender's text, so that is escaped."""
        lines = traceback.format_exc().split("\n")
        self.fault = "\n".join([line.encode("unicode_escape").decode() for line in lines])
