"""What the routes share: their parameters, and the way to a pool."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from fastapi import Path, Query, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect

from allocator.protocol.events.fields import POOL_PATTERN
from allocator.queries.paging import MAX_LIMIT
from allocator.server.access import Caller
from allocator.server.backend import Backend
from allocator.server.live import LivePool
from allocator.server.problems import Problem

JSON, NDJSON, EVENT_STREAM = "application/json", "application/x-ndjson", "text/event-stream"
SEQ_HEADER = "Allocator-Seq"
POOL = "/v1/pools/{pool}"

PoolName = Annotated[str, Path(description=f"It matches `{POOL_PATTERN}`.")]
Id = Annotated[str, Path(description="Percent-encoded, `/` included.")]
MinSeq = Annotated[int, Query(ge=0, description="Wait until the pool has this entry.")]
Limit = Annotated[int, Query(ge=1, le=MAX_LIMIT)]
After = Annotated[str | None, Query(description="The last page's `next`.")]


class _AnyText(PathConvertor):
    regex = "(?s:.+)"  # the path is decoded before it is matched, and an id may hold anything


register_url_convertor("text", _AnyText())


def backend_of(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


def caller_of(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def pool_for(request: Request, action: str, name: str, min_seq: int, removed: bool = False) -> LivePool:
    """`removed` is whether one that has been removed will do, as it does for a question about the past."""
    caller_of(request).check(action, name)
    live = await backend_of(request).pool(name, min_seq)
    if not (live.pool.seq if removed else live.exists):
        raise Problem(
            404,
            f"There is no pool {name}. A pool begins with its first event, such as a host.put.",
            seq_header(live.pool.seq),
        )
    return live


def seq_header(seq: int) -> dict[str, str]:
    return {SEQ_HEADER: str(seq)}


def answer(body: object, seq: int) -> Response:
    return Response(msgspec.json.encode(body), headers=seq_header(seq), media_type=JSON)


def missing(live: LivePool, kind: str, id: str) -> Problem:
    return Problem(404, f"Pool {live.pool.name} has no {kind} {id}.", seq_header(live.pool.seq))


async def read_body(request: Request, limits: Mapping[str, int]) -> tuple[str, bytes]:
    """Its media type and its bytes. `limits` has the types that will do, and the most bytes of each."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in limits:
        raise Problem(415, f"Give the header Content-Type: {' or '.join(limits)}.")
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Problem(415, "The body cannot be compressed.")
    limit, parts, size = limits[media_type], [], 0
    if int(request.headers.get("content-length", 0)) <= limit:
        try:
            async for part in request.stream():
                parts.append(part)
                if (size := size + len(part)) > limit:
                    break
            else:
                return media_type, b"".join(parts)
        except ClientDisconnect:
            raise Problem(400, "The body was cut off.") from None
    raise Problem(413, f"The body is over the limit of {limit} bytes for {media_type}.")
