"""Snapshots bound the tail in Redis, and the time that a new owner takes to load.

One is written in chunks beside the batch loop, and takes effect in one step at the end. Only published state is
written, so a snapshot never holds an event that Kafka will deliver again.
"""

import secrets
import zlib
from collections.abc import Iterator

import msgspec

from allocator.ledger.ledger import Ledger
from allocator.ledger.marks import Manifest, Mark
from allocator.worker.books import Books

_CHUNK_BYTES = 512 * 1024

# A stored chunk is a MessagePack list of [pool, one of that pool's own chunks], so small pools share a round trip.
_pieces = msgspec.msgpack.Decoder(list[tuple[str, bytes]])


def is_due(books: Books, least_tail_bytes: int) -> bool:
    """Waiting until the tail is as large as the snapshot keeps the cost per event the same for any size of state."""
    return books.tail_bytes >= max(least_tail_bytes, books.snapshot_bytes)


class Snapshot:
    """The books as they stand when this is made. They may change while it is written."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._pools = [(name, pool.snapshot()) for name, pool in books.pools.items()]
        books.tail_bytes = 0

    async def write(self, ledger: Ledger, published: Mark) -> Manifest:
        token = secrets.token_hex(8)
        count = size = checksum = 0
        for chunk in self._chunks():
            await ledger.write_chunk(token, count, chunk)
            count, size, checksum = count + 1, size + len(chunk), zlib.crc32(chunk, checksum)
        manifest = Manifest(mark=published, chunks=count, size=size, checksum=checksum)
        await ledger.seal(token, manifest)
        self._books.snapshot_bytes = size
        return manifest

    def _chunks(self) -> Iterator[bytes]:
        pieces, size = [], 0
        for name, chunks in self._pools:
            for chunk in chunks:
                pieces.append((name, chunk))
                size += len(chunk)
                if size >= _CHUNK_BYTES:
                    yield msgspec.msgpack.encode(pieces)
                    pieces, size = [], 0
        if pieces:
            yield msgspec.msgpack.encode(pieces)


async def restore(books: Books, ledger: Ledger, manifest: Manifest) -> None:
    checksum = 0
    for index in range(manifest.chunks):
        chunk = await ledger.read_chunk(index) or b""
        checksum = zlib.crc32(chunk, checksum)
        try:
            pieces = _pieces.decode(chunk)
        except msgspec.DecodeError:
            raise ledger.damaged(f"chunk {index} of its snapshot is missing or unreadable") from None
        for name, piece in pieces:
            books.pool(name).restore(piece)
    if checksum != manifest.checksum:
        raise ledger.damaged("its snapshot has a wrong checksum")
    books.head, books.snapshot_bytes = manifest.mark.head, manifest.size
