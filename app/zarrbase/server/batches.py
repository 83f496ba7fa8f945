"""Many reads, or many writes, in one request."""

from collections.abc import Buffer, Iterator
from typing import Any

import msgspec
from fastapi import Request, Response

from zarrbase import limits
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
    return await calls.run_with_body(request, "the batch", limits.BATCH_HEADER_BYTES, _read)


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


def _read(call: Call, body: bytes) -> Response:
    asked = batch.parse(body, batch.ReadRequest)
    limits.check("the batch", len(asked.reads), limits.BATCH_KEYS, "keys")
    values = reading.find(call.database, call.scope, [read.key for read in asked.reads], asked.view)
    found: list[batch.Found | None] = []
    wanted: list[tuple[reading.Value, range]] = []
    for read in asked.reads:
        if (value := values.get(read.key)) is None:
            found.append(None)
        else:
            positions = ranges.clamp(read.start, read.stop, value.size)
            facts = value.facts or {}
            if read.start or read.stop:
                facts = facts | {"revision": value.revision}
            found.append(batch.Found(value.size, len(positions), value.consolidated, **facts))
            wanted.append((value, positions))
    rounds = reading.read(call.catalog, (value.part(at) for value, at in wanted))
    return replies.stream_reply(
        _segments(batch.frame(batch.ReadReply(found)), rounds),
        sum(len(positions) for _, positions in wanted),
        200,
        {"content-type": batch.MEDIA_TYPE},
        batch.error_segment,
    )


def _segments(header: bytes, rounds: Iterator[list[memoryview]]) -> Iterator[list[Buffer]]:
    framed: list[Buffer] = [header]
    for pieces in rounds:
        for piece in pieces:
            framed += (batch.LENGTH.pack(len(piece)), piece)
        yield framed
        framed = []
