"""What the code that serves one partition works with. The simulation swaps the services for fakes."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from allocator.engine.pool import Pool
from allocator.ledger.ledger import Ledger
from allocator.services.topics import Topics
from allocator.worker.publisher import Publisher
from allocator.worker.reader import Reader


@dataclass(frozen=True)
class Tuning:
    """The defaults serve every size. Tests shrink them, to reach the edges with few events."""

    batch_records: int = 2_000
    batch_bytes: int = 4 * 1024 * 1024  # a batch closes on the event that passes this
    least_tail_bytes: int = 16 * 1024 * 1024  # no snapshot is taken of a shorter tail


@dataclass(frozen=True)
class Assignment:
    partition: int
    partitions: int
    topics: Topics
    ledger: Ledger
    connect: Callable[[], tuple[Reader, Publisher]]  # new clients, not yet started
    new_pool: Callable[[str], Pool] = Pool
    clock: Callable[[], float] = time.time
    tuning: Tuning = field(default_factory=Tuning)
