"""Reading a topic to its end once the partition's last owner is fenced."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from allocator.services.errors import Unreachable
from allocator.services.fetching import Record
from allocator.services.reader import Reader

OPEN_SECONDS = 10.0  # fencing settles the last owner's transaction, so one that stays open this long is hanging


async def fetches(reader: Reader, topic: str, partition: int, offsets: range) -> AsyncIterator[Iterator[Record]]:
    """The committed records, a fetch at a time."""
    now = asyncio.get_running_loop().time
    offset, since = offsets.start, now()
    while offset < offsets.stop:
        fetched = await reader.fetch(topic, partition, offset)
        if fetched.next_offset > offset:
            yield fetched.records
            offset, since = fetched.next_offset, now()
        elif now() - since >= OPEN_SECONDS:
            raise Unreachable(
                f"a transaction stays open at offset {offset} of topic {topic}, partition {partition}, "
                "and hides what follows: look for it with `kafka-transactions.sh describe-producers`"
            )
