"""Replies: JSON, the one error shape, and bodies that stream from blobs."""

from collections.abc import AsyncIterator, Buffer, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from zarrbase import errors
from zarrbase.errors import ZarrbaseError
from zarrbase.server.http.context import in_thread
from zarrbase.server.http.telemetry import log, request_id

_JOIN_BELOW = 64 << 10


@dataclass(frozen=True, slots=True)
class Problem:
    code: str
    message: str
    position: int | None = None  # Where a query is wrong.
    # What a conflict is about, and with whom.
    path: str | None = None
    field: str | None = None
    author: str | None = None
    chunk: str | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    """The body of every error. `code` is stable; `message` is for people."""

    error: Problem


@dataclass(frozen=True, slots=True)
class Committed:
    """The write is durable, as this revision. Within a transaction it has none yet."""

    revision: int | None


FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "The request is refused"},
    "5XX": {"model": Failure, "description": "The server, its database or its storage failed"},
}


def json_reply(content: object) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")


def reported(error: ZarrbaseError) -> ZarrbaseError:
    """Log a failure of the server's. What a driver said of its hosts stays in the log."""
    if error.status >= 500:
        log.error("%s: %s", error.code, error)
    what, has_cause, _ = str(error).partition(" failed: ")
    if has_cause and isinstance(error, errors.UnavailableError):
        return errors.UnavailableError(_failed(what))
    return error


def _failed(what: str) -> str:
    return f"{what} failed; the server's log has the cause, at request {request_id.get()}"


def error_reply(error: ZarrbaseError, headers: Mapping[str, str] | None = None) -> Response:
    if isinstance(error, errors.AuthenticationError):
        headers = {"www-authenticate": "Bearer"}
    return Response(error.to_json(), error.status, headers, "application/json")


def stream_reply(
    rounds: Iterator[Sequence[Buffer]],
    length: int,
    status: int,
    headers: Mapping[str, str],
    on_error: Callable[[ZarrbaseError], bytes] | None = None,
) -> Response:
    """Send `rounds`, which hold about `length` bytes. Call it off the event loop.

    The first round is read here, so that most failures are ordinary error replies. After a later
    one, any bytes of `on_error` follow, and the connection is cut.
    """
    first = next(rounds)
    if length <= _JOIN_BELOW * 16:
        later = [piece for pieces in rounds for piece in pieces]
        return Response(b"".join([*first, *later]), status, headers)
    return StreamingResponse(_stream(first, rounds, on_error), status, headers)


async def _stream(
    pieces: Sequence[Buffer] | None,
    rounds: Iterator[Sequence[Buffer]],
    on_error: Callable[[ZarrbaseError], bytes] | None,
) -> AsyncIterator[bytes | memoryview]:
    try:
        while pieces is not None:
            ahead = in_thread(lambda: next(rounds, None))
            try:
                for piece in _joined(pieces):
                    yield piece
                pieces = await ahead
            finally:
                ahead.cancel()
    except ZarrbaseError as error:
        told = reported(error)
        if on_error is not None:
            yield on_error(told)
        raise


def _joined(pieces: Sequence[Buffer]) -> Iterator[bytes | memoryview]:
    """Long pieces as they are, and runs of short ones in one write."""
    short: list[Buffer] = []
    for piece in (memoryview(piece) for piece in pieces):
        if len(piece) < _JOIN_BELOW:
            short.append(piece)
        else:
            yield from (b"".join(short), piece) if short else (piece,)
            short = []
    if short:
        yield b"".join(short)


def error_of(request: Request, error: Exception) -> ZarrbaseError:
    """What to tell the caller of any failure."""
    if isinstance(error, ZarrbaseError):
        return error
    if isinstance(error, MemoryError):
        return errors.LimitError("the request is over the limit of the server's memory")
    if isinstance(error, HTTPException):
        kinds = {404: errors.RouteError, 405: errors.MethodError}
        kind = kinds.get(error.status_code, errors.InvalidError)
        return kind(f"{request.method} {request.url.path}: {error.detail}")
    return ZarrbaseError(_failed("the request"))
