"""Routes that read or write many keys in one request."""

from collections.abc import Buffer, Iterator
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

import msgspec
from fastapi import Query, Request, Response

from zarrbase import limits
from zarrbase.blobs import presigned
from zarrbase.blobs.packer import Location
from zarrbase.blobs.reader import Part, count_pieces
from zarrbase.blobs.storage import Remote
from zarrbase.catalog.read import key_values
from zarrbase.catalog.write.uploads import BatchUpload
from zarrbase.formats import shards
from zarrbase.formats.wire import batch, ranges
from zarrbase.server.http import bodies, context, plain_routes, responses, routes, streams
from zarrbase.server.http.context import Caller, Context

router = routes.router("Batches")

_FRAMED = {"content": {batch.MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}}


def _read_request_schema() -> dict[str, Any]:
    definitions = msgspec.json.schema(batch.ReadRequest)["$defs"]
    for member, item in (("reads", "Read"), ("arrays", "Array")):
        definitions["ReadRequest"]["properties"][member]["items"] = definitions[item]
    return {"content": {"application/json": {"schema": definitions["ReadRequest"]}}}


@router.post(
    "/batch/read",
    response_class=Response,
    responses={200: {"description": "A header, then the bytes in segments", **_FRAMED}},
    openapi_extra=plain_routes.scoped(
        {"requestBody": {"required": True, **_read_request_schema()}}
    ),
)
async def read_batch(request: Request) -> Response:
    """Read keys, or ranges of them, all from one version."""
    body = await bodies.read(request, limits.BATCH_HEADER_BYTES, "the batch")
    read = partial(_read, request.app.state.remote, body)
    return await context.in_thread(context.read_as_caller, request, read)


@router.post(
    "/batch/write",
    response_model=responses.Committed,
    openapi_extra=plain_routes.scoped({"requestBody": {"required": True, **_FRAMED}}, reads=False),
)
async def write_batch(request: Request) -> Response:
    """Set and delete keys as one revision: all of them, or none."""
    published = await bodies.stream_into(request, BatchUpload(context.catalog_of(request)))
    return _json(batch.WriteReply(published.revision, published.joined))


@router.post("/uploads")
def offer_slots(
    request: Request, caller: Caller, count: Annotated[int, Query(ge=1, le=1000)] = 1
) -> Response:
    """Give URLs at which to put large values straight in the bucket, for a batch write to name."""
    caller.rights.require_writer()
    remote = request.app.state.remote
    return _json(batch.Slots(presigned.for_writing(remote, count) if remote else []))


def _json(message: msgspec.Struct) -> Response:
    return Response(msgspec.json.encode(message), media_type="application/json")


def _read(remote: Remote | None, body: bytes, caller: Context) -> Response:
    asked = batch.parse(body, batch.ReadRequest)
    limits.check("the batch", len(asked.reads) + len(asked.arrays), limits.BATCH_KEYS, "keys")
    names = [read.key for read in asked.reads]
    values, gone = key_values.find_within(
        caller.database, caller.scope, names, asked.view, asked.arrays
    )
    indexes = _shard_indexes(caller, asked.reads, values)
    found: list[batch.Found | None] = []
    wanted: list[Part | bytes] = []
    length = held = 0
    for read in asked.reads:
        if (value := values.get(read.key)) is None:
            found.append(None)
            continue
        positions = ranges.clamp(read.start, read.stop, value.size)
        facts = value.facts or {}
        if isinstance(value.content, bytes) and len(asked.reads) > 1:
            key_values.check_documents(
                held := held + (value.size if read.entries else len(positions))
            )
        if read.start or read.stop:
            facts = facts | {"revision": value.revision}
        index = b"" if read.entries is None else next(indexes)
        spans = (
            [positions]
            if read.entries is None
            else shards.spans_of(index, read.entries, value.size)
        )
        at = _direct(remote, value, spans) if remote and asked.direct else None
        if read.entries is not None:
            chosen = [range(at.start, at.stop)] if at else spans
            facts = facts | {"spans": [(span.start, span.stop) for span in chosen]}
        size = len(index) + (0 if at else sum(map(len, spans)))
        found.append(batch.Found(value.size, size, value.consolidated, direct=at, **facts))
        for part in (index, *(() if at else map(value.part, spans))):
            wanted.append(part)
            length += batch.LENGTH.size * count_pieces(part)
        length += size
    header = batch.frame(batch.ReadReply(found, gone))
    # With a length, the server need not copy each piece to frame it.
    headers = {"content-type": batch.MEDIA_TYPE, "content-length": str(len(header) + length)}
    rounds = _segments(header, key_values.read(caller.catalog, wanted))
    return streams.response(rounds, length, 200, headers, batch.error_segment)


def _direct(remote: Remote, value: key_values.Value, spans: list[range]) -> batch.Direct | None:
    """Return a signed URL that covers all the spans, unless they are small or far apart."""
    if not spans or not isinstance(value.content, Location):
        return None
    whole = range(spans[0].start, spans[-1].stop)
    is_dense = 2 * sum(map(len, spans)) >= len(whole)
    return presigned.for_reading(remote, value.content, whole) if is_dense else None


def _shard_indexes(
    caller: Context, reads: list[batch.Read], values: dict[str, key_values.Value]
) -> Iterator[bytes]:
    """Yield the shard index for each read that names inner chunks of a shard that exists."""
    asked = [(r, values[r.key]) for r in reads if r.entries is not None and r.key in values]
    places = [(value, ranges.clamp(read.start, read.stop, value.size)) for read, value in asked]
    key_values.check_documents(sum(len(positions) for _, positions in places))
    parts = [value.part(positions) for value, positions in places]
    pieces = chain.from_iterable(key_values.read(caller.catalog, parts))
    for part in parts:
        yield b"".join(islice(pieces, count_pieces(part)))


def _segments(header: bytes, rounds: Iterator[list[memoryview]]) -> Iterator[list[Buffer]]:
    framed: list[Buffer] = [header]
    for pieces in rounds:
        for piece in pieces:
            framed += (batch.LENGTH.pack(len(piece)), piece)
        yield framed
        framed = []
