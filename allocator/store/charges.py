"""The index of the amounts that each instance held, from when to when."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from allocator.engine.model.host import Host
from allocator.engine.model.instance import Instance
from allocator.engine.pool import Entry, Outcome, Pool, State
from allocator.protocol.values.quantities import ONE
from allocator.store.log import PoolLog, blaming_the_store

_STILL = 2**63 - 1  # the `until` of what is held now
_encode = msgspec.msgpack.Encoder(order="sorted").encode


class Charge(NamedTuple):
    owner: str
    labels: dict[str, str]
    amounts: dict[str, int]
    microseconds: float  # summed over the instances that are alike in the above


def amounts_held(state: State, instance: Instance) -> dict[str, int]:
    """As quotas count it, less its volumes."""
    resources = Counter(instance.spec.resources)
    if instance.migration:
        resources |= Counter(instance.migration.target.resources)
    return {**+resources, **state.owners.hardware_of(instance), "instances": ONE}


class Charges:
    def __init__(self, log: PoolLog) -> None:
        self._db, self._pool = log.db, log.pool
        self._clock = log.time_of(log.head.seq) if log.head.seq else 0

    def between(self, start: int, end: int, with_labels: bool) -> Iterator[Charge]:
        """What ended before `start` is not read."""
        query = """SELECT owner, iif(:with_labels, labels, NULL), amounts, total(min(until, :end) - max(since, :start))
            FROM charges INDEXED BY charges_by_end
            WHERE pool = :pool AND until > :start AND since < min(until, :end) GROUP BY 1, 2, 3"""
        values = {"pool": self._pool, "start": start, "end": end, "with_labels": with_labels}
        with blaming_the_store():
            for owner, labels, amounts, time in self._db.execute(query, values):
                decode = msgspec.msgpack.decode
                yield Charge(owner, decode(labels) if labels else {}, decode(amounts, type=dict[str, int]), time)

    def begin(self, pool: Pool) -> None:
        self._clock = pool.clock
        for id in pool.state.instances:
            self._note(pool.state, id)

    def add(self, entry: Entry, outcome: Outcome, pool: Pool) -> None:
        if entry.time < self._clock:  # a rewind: the later times were never true
            query = """UPDATE charges SET since = min(since, :time), until = iif(until = :still, until, :time)
                WHERE pool = :pool AND until > :time"""
            self._db.execute(query, {"pool": self._pool, "time": entry.time, "still": _STILL})
        self._clock = entry.time
        ids = {step.record.id: None for step in outcome.steps}
        for step in outcome.changes:  # a GPU that is held may now be of another model
            if type(was := step.before) is Host and type(now := step.after) is Host and was.gpus != now.gpus:
                ids |= dict.fromkeys(pool.state.residents.get(now.id, ()))
        for id in ids:
            self._note(pool.state, id)

    def _note(self, state: State, id: str) -> None:
        query = "SELECT rowid, owner, labels, amounts FROM charges INDEXED BY charges_open"
        query += f" WHERE pool = ? AND instance = ? AND until = {_STILL}"
        row = self._db.execute(query, (self._pool, id)).fetchone()
        held = None
        if (instance := state.instances.get(id)) and instance.held:
            held = instance.owner, _encode(instance.spec.labels), _encode(amounts_held(state, instance))
        if (row and row[1:]) == held:
            return
        if row:
            self._db.execute("UPDATE charges SET until = ? WHERE rowid = ?", (self._clock, row[0]))
        if held:
            values = self._pool, id, self._clock, _STILL, *held
            self._db.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?)", values)
