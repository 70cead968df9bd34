"""Pools' snapshots, packed into chunks for Redis or Kafka.

A chunk is a MessagePack list of [name, piece], so small pools share a round trip. It is compressed with Zstandard,
since one instance is much like the next.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable

import cramjam
import msgspec

from allocator.engine.pool import JournalError

Piece = tuple[str, bytes]

_CHUNK_BYTES = 512 * 1024
_REST = 2  # times as long as a piece took to encode, before the next
_SHORT = 0.0005  # seconds, which call for no rest
_pieces = msgspec.msgpack.Decoder(list[Piece])


class Packer:
    """Encodes pieces into chunks as they are read.

    While `is_gentle`, it rests after each piece: a transaction is many small steps, and each would wait for a chunk.
    """

    def __init__(self, pieces: Iterable[Piece], is_gentle: Callable[[], bool] | None = None) -> None:
        self._pieces, self._is_gentle = pieces, is_gentle
        self.seconds = 0.0  # that encoding has taken

    async def __aiter__(self) -> AsyncIterator[tuple[list[Piece], bytes]]:
        """Each chunk, after its pieces."""
        now = asyncio.get_running_loop().time
        group, size, resumed = [], 0, now()
        for piece in self._pieces:
            group.append(piece)
            size += len(piece[1])
            chunk = pack(group) if size >= _CHUNK_BYTES else None
            self.seconds += (took := now() - resumed)
            if chunk:
                yield group, chunk
                group, size = [], 0
            elif took > _SHORT and self._is_gentle and self._is_gentle():
                await asyncio.sleep(_REST * took)
            resumed = now()
        if group:
            yield group, pack(group)


def pack(pieces: list[Piece]) -> bytes:
    return compress(msgspec.msgpack.encode(pieces))


def unpack(chunk: bytes) -> list[Piece]:
    try:
        return _pieces.decode(decompress(chunk))
    except msgspec.DecodeError as error:
        raise JournalError(f"a chunk is unreadable ({error})") from None


def compress(data: bytes) -> bytes:
    return bytes(cramjam.zstd.compress(data, level=1))


def decompress(data: bytes) -> bytes:
    try:
        return bytes(cramjam.zstd.decompress(data))
    except cramjam.DecompressionError as error:
        raise JournalError(f"a chunk is unreadable ({error})") from None
