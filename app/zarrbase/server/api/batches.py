"""Many reads, or many writes, in one request."""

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
from zarrbase.catalog.write import linked_files
from zarrbase.catalog.write.uploads import BatchUpload
from zarrbase.formats import shards
from zarrbase.formats.wire import batch, ranges
from zarrbase.server.http import context, envelopes, responses, routes
from zarrbase.server.http.context import Call

router = routes.router("Batches")

_FRAMED = {"content": {batch.MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}}


class Linking(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The absolute paths of files on the server's machine, by key."""

    files: dict[str, str]


def _read_request_schema() -> dict[str, Any]:
    definitions = msgspec.json.schema(batch.ReadRequest)["$defs"]
    for member, item in (("reads", "Read"), ("arrays", "Array")):
        definitions["ReadRequest"]["properties"][member]["items"] = definitions[item]
    return {"content": {"application/json": {"schema": definitions["ReadRequest"]}}}


@router.post(
    "/batch/read",
    response_class=Response,
    responses={200: {"description": "A header, then the bytes in segments", **_FRAMED}},
    openapi_extra=routes.scoped({"requestBody": {"required": True, **_read_request_schema()}}),
)
async def read_batch(request: Request) -> Response:
    """Read keys, or ranges of them, as they all were at one moment."""
    work = partial(_read, request.state.remote)
    return await context.run_with_body(
        request, "the batch", limits.BATCH_HEADER_BYTES, work, only="looks"
    )


@router.post(
    "/batch/write",
    response_model=responses.Committed,
    openapi_extra=routes.scoped({"requestBody": {"required": True, **_FRAMED}}, reads=False),
)
async def write_batch(request: Request) -> Response:
    """Set and delete keys as one revision: all of them, or none."""
    published = await context.stream_into(request, BatchUpload(context.catalog_of(request)))
    return responses.json_reply(batch.WriteReply(published.revision, published.joined))


@router.post(
    "/links",
    response_model=responses.Committed,
    openapi_extra=routes.scoped(envelopes.openapi(Linking), reads=False),
)
async def link_files(request: Request) -> Response:
    """Point keys at files under the server's link roots: all of them, or none."""
    return await envelopes.answer_body(
        request,
        Linking,
        lambda c, asked: responses.Committed(linked_files.link(c.catalog, c.origin, asked.files)),
    )


@router.post("/uploads", responses={200: {"content": {"application/json": {}}}})
async def offer_slots(
    request: Request, count: Annotated[int, Query(ge=1, le=1000)] = 1
) -> Response:
    """Give URLs at which to put large values straight in the bucket, for a batch write to name."""

    def work(call: Call) -> batch.Slots:
        call.rights.require_writer()
        remote = request.state.remote
        return batch.Slots(presigned.for_writing(remote, count) if remote else [])

    return await envelopes.answer(request, work)


def _read(remote: Remote | None, call: Call, body: bytes) -> Response:
    asked = batch.parse(body, batch.ReadRequest)
    limits.check("the batch", len(asked.reads) + len(asked.arrays), limits.BATCH_KEYS, "keys")
    names = [read.key for read in asked.reads]
    values, gone = key_values.find_within(
        call.database, call.scope, names, asked.view, asked.arrays
    )
    indexes = _shard_indexes(call, asked.reads, values)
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
    rounds = _segments(header, key_values.read(call.catalog, wanted))
    return responses.stream_reply(rounds, length, 200, headers, batch.error_segment)


def _direct(remote: Remote, value: key_values.Value, spans: list[range]) -> batch.Direct | None:
    """Where in the bucket to fetch all the spans at once, unless they are small or far apart."""
    if not spans or not isinstance(value.content, Location):
        return None
    whole = range(spans[0].start, spans[-1].stop)
    is_dense = 2 * sum(map(len, spans)) >= len(whole)
    return presigned.for_reading(remote, value.content, whole) if is_dense else None


def _shard_indexes(
    call: Call, reads: list[batch.Read], values: dict[str, key_values.Value]
) -> Iterator[bytes]:
    """The index for each read that has entries and whose shard exists. They are read together."""
    asked = [(r, values[r.key]) for r in reads if r.entries is not None and r.key in values]
    places = [(value, ranges.clamp(read.start, read.stop, value.size)) for read, value in asked]
    key_values.check_documents(sum(len(positions) for _, positions in places))
    parts = [value.part(positions) for value, positions in places]
    pieces = chain.from_iterable(key_values.read(call.catalog, parts))
    for part in parts:
        yield b"".join(islice(pieces, count_pieces(part)))


def _segments(header: bytes, rounds: Iterator[list[memoryview]]) -> Iterator[list[Buffer]]:
    framed: list[Buffer] = [header]
    for pieces in rounds:
        for piece in pieces:
            framed += (batch.LENGTH.pack(len(piece)), piece)
        yield framed
        framed = []
