"""Sends a request's body in pieces of bounded size."""

import asyncio
from collections.abc import AsyncIterator, Buffer, Callable, Iterator, Sequence
from dataclasses import dataclass

PIECE_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Stream:
    """A part of a body that is too large to hold in memory. Each attempt calls `open` again."""

    nbytes: int
    open: Callable[[], Iterator[Buffer]]

    @staticmethod
    def of(data: memoryview) -> Stream:
        return Stream(len(data), lambda: _cut(data))


async def pieces_of(
    parts: Sequence[Buffer], stream: Stream | None, on_piece: Callable[[], None]
) -> AsyncIterator[memoryview]:
    """Yield `parts` and then `stream` in pieces, calling `on_piece` after each is consumed."""
    for piece in _even_pieces(parts):
        yield piece
        on_piece()
    rest = stream and stream.open()
    while rest and (more := await asyncio.to_thread(next, rest, None)) is not None:
        for piece in _cut(memoryview(more)):
            yield piece
            on_piece()


def _even_pieces(parts: Sequence[Buffer]) -> Iterator[memoryview]:
    """Split long parts and join short ones, so that the pieces are of about the same size."""
    short = bytearray()
    for part in (memoryview(part) for part in parts):
        is_short = len(part) < PIECE_BYTES // 16
        if is_short:
            short += part
        if short and (not is_short or len(short) >= PIECE_BYTES):
            yield memoryview(short)
            short = bytearray()
        yield from () if is_short else _cut(part)
    yield memoryview(short)


def _cut(data: memoryview) -> Iterator[memoryview]:
    return (data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES))
