"""Reads request bodies within their limits: whole, or streamed into the chunk storage."""

import asyncio
import gzip
import zlib
from collections.abc import Sequence
from io import BytesIO
from typing import Protocol

from fastapi import Request
from starlette.types import Receive

from zarrbase import limits
from zarrbase.catalog import large_documents
from zarrbase.catalog.auth import authentication
from zarrbase.catalog.write.revisions import Origin
from zarrbase.catalog.write.writer import Published
from zarrbase.errors import InvalidError, LimitError, MediaTypeError
from zarrbase.server.http.context import Context, authenticate, in_thread

# This much of a body is read before its token is checked, so a short one takes one thread hop.
_FIRST_BYTES = 256 << 10
_ROUND_BYTES = 4 * limits.MIB


class Upload(Protocol):
    def feed(self, pieces: Sequence[bytes]) -> None: ...
    def publish(self, origin: Origin) -> Published: ...
    def abandon(self) -> None: ...


def announced_length(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


async def read(request: Request, limit: int, what: str = "the body") -> bytes:
    """Return the whole body. Raises LimitError if it is longer than `limit` bytes."""
    limits.check(what, announced_length(request), limit)
    pieces, more = await next_pieces(request.receive, _FIRST_BYTES)
    if more:
        await in_thread(authenticate, request)
        large_documents.check(announced_length(request))
    size = sum(map(len, pieces))
    while more:
        rest, more = await next_pieces(request.receive, limits.MIB)
        pieces += rest
        size += sum(map(len, rest))
        limits.check(what, size, limit)
        large_documents.check(size)
    return b"".join(pieces)


def decompressed(request: Request, data: bytes) -> bytes:
    """Undo the body's Content-Encoding, within the limit for metadata."""
    coding = request.headers.get("content-encoding", "identity").lower()
    if coding == "identity":
        return data
    if coding != "gzip":
        raise MediaTypeError("the Content-Encoding must be gzip, or absent")
    try:
        file = gzip.GzipFile(fileobj=BytesIO(data))
        large_documents.check(len(start := file.read(limits.LARGE_DOCUMENT_BYTES + 1)))
        rest = file.read(limits.METADATA_BYTES + 1 - len(start))
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidError(f"the body is not valid gzip: {error}") from None
    limits.check("the decompressed body", len(start) + len(rest), limits.METADATA_BYTES)
    return start + rest


async def stream_into(request: Request, upload: Upload) -> Published:
    """Feed the body to `upload` a few megabytes at a time, and then publish it."""
    if "content-range" in request.headers:
        raise InvalidError("a value is written whole, so the request cannot have a Content-Range")
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise MediaTypeError("bytes are stored as they are, so they take no Content-Encoding")
    caller: Context | None = None

    def take(pieces: list[bytes], more: bool) -> Published | None:
        nonlocal caller
        caller = caller or authenticate(request, authentication.authenticate_writer)
        upload.feed(pieces)
        return None if more else upload.publish(caller.origin)

    try:
        while True:
            received = await next_pieces(request.receive, _ROUND_BYTES if caller else _FIRST_BYTES)
            if published := await in_thread(take, *received):
                return published
    except Exception:
        await in_thread(upload.abandon)
        raise


async def next_pieces(receive: Receive, enough: int) -> tuple[list[bytes], bool]:
    """Return at least `enough` bytes of the body, or all that is left, and whether more follow."""
    pieces, total = [], 0
    while True:
        try:
            async with asyncio.timeout(limits.SILENT_SECONDS):
                message = await receive()
        except TimeoutError:
            limit = f"{limits.SILENT_SECONDS} seconds"
            raise LimitError(f"a pause in the body is over the limit of {limit}") from None
        if message["type"] == "http.disconnect":
            raise InvalidError("the client disconnected before it had sent the whole body")
        pieces.append(message["body"])
        total += len(message["body"])
        if total >= enough or not message["more_body"]:
            return pieces, message["more_body"]
