"""A batch: all that some consecutive requests cause, for Redis to commit and Kafka to publish."""

from collections import defaultdict
from functools import lru_cache

from allocator.engine.pool import Outcome
from allocator.engine.views.reservations import reservations
from allocator.ledger.locks import LockChange, lock_changes
from allocator.ledger.positions import Restore
from allocator.protocol.parsing.parser import Invalid
from allocator.services import journal_topic, topics
from allocator.services.fetching import Record
from allocator.services.journal_topic import Headers
from allocator.worker.assignment import Assignment
from allocator.worker.publisher import Destination, Outgoing

CARRIED_HEADERS = ("correlation-id", "traceparent", "tracestate")
RECEIVED_HEADER = "allocator-received"  # on a forwarded event: when the broker first took it, in milliseconds
PARTITIONS_HEADER = "allocator-partitions"  # on the first journal record of each batch
CAUSE_HEADER = "allocator-error"
SOURCE_HEADER = "allocator-source"
TRUNCATED_HEADER = "allocator-truncated"

# A compressed record can be any size, and whatever we copy from it must fit in a record of ours.
MAX_CARRIED_BYTES = 64 * 1024
MAX_DEAD_LETTER_BYTES = 4_000_000
_HEADER_OVERHEAD = 10
_EXCERPT_BYTES = 64 * 1024

_REPEAT = (topics.REPEAT_HEADER, b"true")

home = lru_cache(maxsize=16_384)(topics.home)


class Batch:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self.last: Record | None = None  # the last request taken
        self.requests = 0
        self.has_ticked = False  # a tick is about as large as a transaction may be
        self.size = 0
        self.entries: list[bytes] = []  # those that Redis does not have yet
        self.locks: list[LockChange] = []
        self.records: defaultdict[Destination, list[Outgoing]] = defaultdict(list)
        self.outcomes: defaultdict[tuple[str, str | None], int] = defaultdict(int)
        self.restoring: dict[str, Restore] = {}
        self.relaxed = 0
        self.decide_seconds = 0.0
        self._results = self.records[assignment.topics.results, assignment.partition]
        self._reservations = self.records[assignment.topics.reservations, assignment.partition]
        self._journal = self.records[assignment.topics.journal, assignment.partition]

    def is_full(self) -> bool:
        tuning = self._assignment.tuning
        return self.has_ticked or self.requests >= tuning.batch_records or self.size >= tuning.batch_bytes

    def is_empty(self) -> bool:
        return not any(self.records.values())

    def commit(self, pool: str, outcome: Outcome) -> None:
        """Have Redis append a new entry and move its locks."""
        if outcome.entry is not None:
            self.entries.append(outcome.entry)
            if outcome.steps:
                self.locks += lock_changes(pool, outcome.steps)

    def answer(self, record: Record, pool: str, outcome: Outcome) -> None:
        key = pool.encode()
        headers = self._carry(record) if record.headers else ()
        is_repeat = outcome.entry is None and outcome.is_repeat
        self._results.append((key, outcome.reply, [*headers, _REPEAT] if is_repeat else headers))
        self.size += len(outcome.reply)
        if outcome.entry is not None:
            self.journal(pool, outcome.entry)
            if outcome.steps:
                for name, reservation in reservations(pool, outcome):
                    self._reservations.append((name, reservation, ()))
            self.relaxed += outcome.relaxed
            self._took(record, outcome.kind, outcome.reason)
        else:
            self._took(record, "Repeated" if is_repeat else outcome.kind)
        if outcome.kind == "InvalidEvent":
            self._dead_letter(record, pool, "the id was used before, for an event with other content")
        elif outcome.reason == "internal":
            self._dead_letter(record, pool, "internal: the engine failed on this event")

    def tick(self, pool: str, outcome: Outcome) -> None:
        """Publish one that no request asked for."""
        self._results.append((pool.encode(), outcome.reply, ()))
        self.journal(pool, outcome.entry or b"")
        self._reservations += [(name, reservation, ()) for name, reservation in reservations(pool, outcome)]
        self.has_ticked = True

    def journal(self, pool: str, line: bytes, headers: Headers = ()) -> None:
        if len(line) <= journal_topic.PART_BYTES:
            self._journal.append((pool.encode(), line, headers))
        else:
            self._journal += [(pool.encode(), value, [*part, *headers]) for value, part in journal_topic.split(line)]
        self.size += len(line)

    def reserve(self, key: bytes, reservation: bytes) -> None:
        self._reservations.append((key, reservation, ()))
        self.size += len(reservation)

    def answer_restore(self, record: Record, pool: str, reply: bytes) -> None:
        self._results.append((pool.encode(), reply, self._carry(record)))
        self._took(record, "Restored")

    def refuse(self, record: Record, invalid: Invalid) -> None:
        reply = (invalid.pool.encode(), invalid.reply, self._carry(record))
        self._send_home(self._assignment.topics.results, invalid.pool, reply)
        self._dead_letter(record, invalid.pool, invalid.message)
        self._took(record, "InvalidEvent")

    def forward(self, record: Record, pool: str) -> None:
        headers = [*self._carry(record), (RECEIVED_HEADER, b"%d" % received(record))]
        self._send_home(self._assignment.topics.requests, pool, (pool.encode(), record.value, headers))
        self._took(record, "Forwarded")

    def request(self, pool: str, event: bytes) -> None:
        """Send an event of our own."""
        self._send_home(self._assignment.topics.requests, pool, (pool.encode(), event, ()))

    def open_journal(self) -> None:
        """Note the partition count where it outlives Redis and offsets. Retention may make any batch the first."""
        if self._journal:
            key, value, headers = self._journal[0]
            self._journal[0] = (key, value, [*headers, (PARTITIONS_HEADER, b"%d" % self._assignment.partitions)])

    def _took(self, record: Record, kind: str, reason: str | None = None) -> None:
        self.last = record
        self.requests += 1
        self.outcomes[kind, reason] += 1

    def _carry(self, record: Record) -> Headers:
        """The headers that go on from a request to its reply."""
        carried = {}
        for name, value in record.headers:
            if name in CARRIED_HEADERS and (size := len(value or b"")) <= MAX_CARRIED_BYTES:
                carried[name] = value
                self.size += size
        return list(carried.items())

    def _dead_letter(self, record: Record, pool: str, cause: str) -> None:
        key, value, headers = record.key, record.value, record.headers
        size = len(key or b"") + len(value or b"") + _header_bytes(headers)
        if size > MAX_DEAD_LETTER_BYTES:
            key, value = key and key[:_EXCERPT_BYTES], value and value[:_EXCERPT_BYTES]
            headers = [*self._carry(record), (TRUNCATED_HEADER, b"%d" % size)]
        ours = [
            (CAUSE_HEADER, cause.encode(errors="backslashreplace")[:_EXCERPT_BYTES]),
            (SOURCE_HEADER, b"%d:%d" % (self._assignment.partition, record.offset)),
        ]
        self.size += _header_bytes(headers)
        self._send_home(self._assignment.topics.dead_letters, pool, (key, value, [*headers, *ours]))

    def _send_home(self, topic: str, pool: str, outgoing: Outgoing) -> None:
        self.records[topic, home(pool, self._assignment.partitions)].append(outgoing)
        self.size += len(outgoing[0] or b"") + len(outgoing[1] or b"")


def received(record: Record) -> int:
    """When Kafka first took the event. A sender who forges the header only makes its own event move no clock."""
    for name, value in record.headers:
        if name == RECEIVED_HEADER and value and len(value) < 20 and value.isdigit():
            return min(int(value), record.time)
    return record.time


def _header_bytes(headers: Headers) -> int:
    return sum([len(name.encode()) + len(value or b"") + _HEADER_OVERHEAD for name, value in headers])
