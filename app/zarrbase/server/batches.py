"""Many reads, or many writes, in one request."""

from collections.abc import Buffer, Iterator
from functools import partial
from typing import Annotated, Any

import msgspec
from fastapi import Query, Request, Response

from zarrbase import limits
from zarrbase.blobs import direct
from zarrbase.blobs.packing import Location
from zarrbase.blobs.reading import Part, count_pieces
from zarrbase.blobs.storage import Remote
from zarrbase.catalog import linking, reading
from zarrbase.catalog.uploads import BatchUpload
from zarrbase.formats import batch, ranges
from zarrbase.server import calls, envelopes, replies, routing
from zarrbase.server.calls import Call

router = routing.router("Batches")

_FRAMED = {"content": {batch.MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}}


class Linking(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The absolute paths of files on the server's machine, by key."""

    files: dict[str, str]


def _read_request_schema() -> dict[str, Any]:
    definitions = msgspec.json.schema(batch.ReadRequest)["$defs"]
    definitions["ReadRequest"]["properties"]["reads"]["items"] = definitions["Read"]
    return {"content": {"application/json": {"schema": definitions["ReadRequest"]}}}


@router.post(
    "/batch/read",
    response_class=Response,
    responses={200: {"description": "A header, then the bytes in segments", **_FRAMED}},
    openapi_extra=routing.scoped({"requestBody": {"required": True, **_read_request_schema()}}),
)
async def read_batch(request: Request) -> Response:
    """Read keys, or ranges of them, as they all were at one moment."""
    work = partial(_read, request.state.remote)
    return await calls.run_with_body(
        request, "the batch", limits.BATCH_HEADER_BYTES, work, only="looks"
    )


@router.post(
    "/batch/write",
    response_model=replies.Committed,
    openapi_extra=routing.scoped({"requestBody": {"required": True, **_FRAMED}}, reads=False),
)
async def write_batch(request: Request) -> Response:
    """Set and delete keys as one revision: all of them, or none."""
    published = await calls.stream_into(request, BatchUpload(calls.catalog_of(request)))
    return replies.json_reply(batch.WriteReply(published.revision, published.joined))


@router.post(
    "/links",
    response_model=replies.Committed,
    openapi_extra=routing.scoped(envelopes.openapi(Linking), reads=False),
)
async def link_files(request: Request) -> Response:
    """Point keys at files under the server's link roots: all of them, or none."""
    return await envelopes.answer_body(
        request,
        Linking,
        lambda c, asked: replies.Committed(linking.link(c.catalog, c.origin, asked.files)),
    )


@router.post("/uploads", responses={200: {"content": {"application/json": {}}}})
async def offer_slots(
    request: Request, count: Annotated[int, Query(ge=1, le=1000)] = 1
) -> Response:
    """Give URLs at which to put large values straight in the bucket, for a batch write to name."""

    def work(call: Call) -> batch.Slots:
        call.rights.require_writer()
        remote = request.state.remote
        return batch.Slots(direct.for_writing(remote, count) if remote else [])

    return await envelopes.answer(request, work)


def _read(remote: Remote | None, call: Call, body: bytes) -> Response:
    asked = batch.parse(body, batch.ReadRequest)
    limits.check("the batch", len(asked.reads), limits.BATCH_KEYS, "keys")
    values = reading.find(call.database, call.scope, [read.key for read in asked.reads], asked.view)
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
            reading.check_documents(held := held + len(positions))
        if read.start or read.stop:
            facts = facts | {"revision": value.revision}
        if (
            remote
            and asked.direct
            and isinstance(value.content, Location)
            and (at := direct.for_reading(remote, value.content, positions))
        ):
            facts, positions = facts | {"direct": at}, range(0)
        found.append(batch.Found(value.size, len(positions), value.consolidated, **facts))
        wanted.append(part := value.part(positions))
        length += len(positions) + batch.LENGTH.size * count_pieces(part)
    header = batch.frame(batch.ReadReply(found))
    # With a length, the server need not copy each piece to frame it.
    headers = {"content-type": batch.MEDIA_TYPE, "content-length": str(len(header) + length)}
    rounds = _segments(header, reading.read(call.catalog, wanted))
    return replies.stream_reply(rounds, length, 200, headers, batch.error_segment)


def _segments(header: bytes, rounds: Iterator[list[memoryview]]) -> Iterator[list[Buffer]]:
    framed: list[Buffer] = [header]
    for pieces in rounds:
        for piece in pieces:
            framed += (batch.LENGTH.pack(len(piece)), piece)
        yield framed
        framed = []
