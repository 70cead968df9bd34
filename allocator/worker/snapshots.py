"""Snapshots bound the tail in Redis, and the time that a new owner takes to load.

One is written in chunks beside the batch loop, and takes effect in one step at the end. Only published state is
written, so a snapshot never holds an event that Kafka will deliver again.
"""

import asyncio
import secrets
import zlib
from collections.abc import Callable

from allocator.checkpoints import chunks
from allocator.engine.pool import JournalError
from allocator.ledger.ledger import Ledger
from allocator.ledger.positions import Manifest, Watermark
from allocator.worker.partition_state import PartitionState

_REST = 10  # times as long as a snapshot took to encode, before the next


def is_due(state: PartitionState, least_tail_bytes: int) -> bool:
    """The tail stays as short as it can be while snapshots, of any size, take under a tenth of the time."""
    return state.tail_bytes >= least_tail_bytes and asyncio.get_running_loop().time() >= state.snapshot_after


class Snapshot:
    """The state as it stands when this is made. It may change while it is written."""

    def __init__(self, state: PartitionState, is_gentle: Callable[[], bool] | None = None) -> None:
        self._state = state
        self._chunks = chunks.Packer(state.pieces(), is_gentle)
        self._plugins = dict(state.plugins)
        state.tail_bytes = 0

    async def write(self, ledger: Ledger, published: Watermark) -> Manifest:
        token, manifest = await self.draft(ledger, published)
        await ledger.seal(token, manifest)
        return manifest

    async def draft(self, ledger: Ledger, published: Watermark) -> tuple[str, Manifest]:
        """Write the chunks. Gives the draft's token, and its manifest."""
        token = secrets.token_hex(8)
        count = size = checksum = 0
        async for _, chunk in self._chunks:
            await ledger.write_chunk(token, count, chunk)
            count, size, checksum = count + 1, size + len(chunk), zlib.crc32(chunk, checksum)
        self._state.snapshot_after = asyncio.get_running_loop().time() + _REST * self._chunks.seconds
        return token, Manifest(mark=published, chunks=count, size=size, checksum=checksum, plugins=self._plugins)


async def restore(state: PartitionState, ledger: Ledger, manifest: Manifest) -> None:
    checksum = 0
    for index in range(manifest.chunks):
        chunk = await ledger.read_chunk(index) or b""
        checksum = zlib.crc32(chunk, checksum)
        try:
            pieces = chunks.unpack(chunk)
        except JournalError:
            raise ledger.damaged(f"chunk {index} of its snapshot is missing or unreadable") from None
        for name, piece in pieces:
            state.restore(name, piece)
    if checksum != manifest.checksum:
        raise ledger.damaged("its snapshot has a wrong checksum")
    state.head, state.plugins = manifest.mark.head, dict(manifest.plugins)
