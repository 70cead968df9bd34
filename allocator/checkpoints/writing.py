"""Writing a checkpoint to its topic."""

from collections.abc import Callable

from msgspec.structs import replace

from allocator.checkpoints import chunks, manifest
from allocator.checkpoints.manifest import CHUNK_KEY, MANIFEST_KEY, Checkpoint, Chunk, PoolHead
from allocator.checkpoints.pools import Pools, pool_of
from allocator.checkpoints.reading import Checkpoints
from allocator.ledger.positions import Watermark
from allocator.services.checkpoint_topic import CheckpointClient
from allocator.services.topics import Topics


class Capture:
    """The pools as they stand when this is made. They may change while it is written."""

    def __init__(
        self, pools: Pools, plugins: dict[str, dict[str, int]], time: float, is_gentle: Callable[[], bool] | None = None
    ) -> None:
        self.heads = {name: PoolHead(pool.seq, pool.hash, pool.clock) for name, pool in pools.pools.items()}
        self.chunks = chunks.Packer(pools.pieces(), is_gentle)
        self.plugins, self.time = dict(plugins), time
        self.size = 0  # once it is written


class Writer(Checkpoints):
    def __init__(self, client: CheckpointClient, topics: Topics, partition: int) -> None:
        super().__init__(client, topics, partition)
        self._client = client

    async def write(self, capture: Capture, published: Watermark) -> Checkpoint:
        """`published` is where the pools stood. So a checkpoint holds nothing that Kafka could deliver again."""
        anchor = manifest.digest(await self.value_at(self._topics.journal, published.journal_offset - 1))
        written: list[Chunk] = []
        spans: dict[str, tuple[int, int]] = {}
        async for pieces, chunk in capture.chunks:
            for name in map(pool_of, pieces):
                spans[name] = spans.get(name, (len(written),))[0], len(written)
            capture.size += len(chunk)
            written.append(await self._append_chunk(chunk))
        checkpoint = Checkpoint(
            time=capture.time,
            mark=published,
            anchor=anchor,
            pools=capture.heads,
            spans=spans,
            chunks=written,
            plugins=capture.plugins,
        )
        return await self._seal(checkpoint)

    async def copy(self, checkpoint: Checkpoint) -> Checkpoint:
        """Write it again at the topic's end."""
        written = [await self._append_chunk(await self.read_chunk(chunk)) for chunk in checkpoint.chunks]
        return await self._seal(replace(checkpoint, chunks=written))

    async def read_back(self, checkpoint: Checkpoint) -> None:
        """Raise JournalError unless Kafka has the bytes that were written."""
        await self.check_anchor(checkpoint)
        for chunk in checkpoint.chunks:
            await self.read_chunk(chunk)

    async def extent(self) -> range:
        return await self._client.extent(self._topics.checkpoints, self._partition)

    async def drop_checkpoints(self, before: int) -> None:
        await self._client.delete_before(self._topics.checkpoints, self._partition, before)

    async def drop_journal(self, before: int) -> None:
        await self._client.delete_before(self._topics.journal, self._partition, before)

    async def _append_chunk(self, chunk: bytes) -> Chunk:
        return Chunk(await self._client.append(self._partition, CHUNK_KEY, chunk), manifest.digest(chunk))

    async def _seal(self, checkpoint: Checkpoint) -> Checkpoint:
        await self._client.append(self._partition, MANIFEST_KEY, manifest.encode(checkpoint))
        return checkpoint
