"""A copy of a pool that decides events as the real one would, keeps no journal, and can take them back."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from allocator.engine.deciding import Decider
from allocator.engine.state.store import State
from allocator.engine.state.transaction import Transaction
from allocator.protocol.parsing.parser import Parsed
from allocator.protocol.structs import Decided


class Trial:
    def __init__(self, state: State, pool: str, seq: int, now: int) -> None:
        """It takes `state` for its own."""
        self.state, self.pool, self.seq, self.now = state, pool, seq, now
        self._decider = Decider()
        self._decided: list[Transaction] = []

    def decide(self, event: Parsed) -> Decided:
        seq = self.seq + 1
        txn = Transaction(self.state, {"request": event.id, "pool": self.pool, "seq": seq}, seq, self.now, self.now)
        reply = self._decider.decide(txn, event)
        for record in txn.final:
            self.state.put(record)
        self._decided.append(txn)
        self.seq += 1
        return reply

    def savepoint(self) -> int:
        return len(self._decided)

    def rollback(self, savepoint: int) -> None:
        """The GPU demand that reserves taught the pool stays; `undone` takes that back too."""
        while len(self._decided) > savepoint:
            txn = self._decided.pop()
            txn.rollback(0)
            self._decider.notice(txn)
            self.seq -= 1

    @contextmanager
    def undone(self) -> Iterator[None]:
        savepoint, demand = self.savepoint(), deepcopy(self.state.demand)
        try:
            yield
        finally:
            self.rollback(savepoint)
            self.state.demand = demand
