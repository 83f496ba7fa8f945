"""Responses that stream from blobs, reading each round while the one before is sent."""

from collections.abc import AsyncIterator, Buffer, Callable, Iterator, Mapping, Sequence

from fastapi import Response
from fastapi.responses import StreamingResponse

from zarrbase.errors import ZarrbaseError
from zarrbase.server.http.context import in_thread
from zarrbase.server.http.errors import reported

_JOIN_BELOW = 64 << 10


def response(
    rounds: Iterator[Sequence[Buffer]],
    length: int,
    status: int,
    headers: Mapping[str, str],
    on_error: Callable[[ZarrbaseError], bytes] | None = None,
) -> Response:
    """Return a response that sends `rounds`, about `length` bytes. This blocks.

    The first round is read here, so that most failures are ordinary error responses. After a later
    failure, the bytes from `on_error` are sent and the connection is cut.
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
    """Yield long pieces as they are, and each run of short ones as one write."""
    short: list[Buffer] = []
    for piece in (memoryview(piece) for piece in pieces):
        if len(piece) < _JOIN_BELOW:
            short.append(piece)
        else:
            yield from (b"".join(short), piece) if short else (piece,)
            short = []
    if short:
        yield b"".join(short)
