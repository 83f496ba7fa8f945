"""Reads byte ranges of values from blobs, and verifies their checksums before returning them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from zarrbase import limits
from zarrbase.blobs.packer import Location
from zarrbase.blobs.storage import Span, Storage, merge
from zarrbase.errors import CorruptionError
from zarrbase.formats import checksums
from zarrbase.formats.checksums import BLOCK_BYTES

# The number of bytes that one reader holds in memory. It is a multiple of the block size.
ROUND_BYTES = 8 * limits.MIB


@dataclass(frozen=True, slots=True)
class Part:
    """The bytes at `positions` of the value of `key`."""

    key: str
    location: Location
    positions: range


type Locate = Callable[[list[Part]], list[Location]]
type ReadLinked = Callable[[list[Part]], list[memoryview]]


def read(
    storage: Storage,
    parts: Iterable[Part | bytes],
    locate: Locate | None = None,
    read_linked: ReadLinked | None = None,
) -> Iterator[list[memoryview]]:
    """Yield the bytes of `parts` in order, in rounds of bounded size.

    A part that is already `bytes` is passed through. No piece spans two parts. If a blob cannot be
    read, `locate` is asked where its values are now, since gc may have moved them. `read_linked`
    must be given if a part may lie in a linked file. Raises CorruptionError, naming the key.
    """
    pieces: list[Part | bytes] = []
    total = 0
    for part in parts:
        for piece in _split(part):
            if total >= ROUND_BYTES:
                yield _read_or_relocate(storage, pieces, locate, read_linked)
                pieces, total = [], 0
            pieces.append(piece)
            total += len(piece if isinstance(piece, bytes) else _blocks(piece))
    yield _read_or_relocate(storage, pieces, locate, read_linked)


def count_pieces(part: Part | bytes) -> int:
    """Return the number of pieces that `read` yields for `part`."""
    return bool(part) if isinstance(part, bytes) else -(-len(part.positions) // ROUND_BYTES)


def _split(part: Part | bytes) -> Iterator[Part | bytes]:
    if isinstance(part, bytes) or len(part.positions) <= ROUND_BYTES:
        if part if isinstance(part, bytes) else part.positions:
            yield part
        return
    for start in range(0, len(part.positions), ROUND_BYTES):
        yield Part(part.key, part.location, part.positions[start : start + ROUND_BYTES])


def _blocks(part: Part) -> range:
    return checksums.blocks_of(part.positions, part.location.size)


def _spans(part: Part) -> list[Span]:
    """Return two spans of the blob: the blocks of `part`, and their checksum table entries."""
    at, blocks = part.location, _blocks(part)
    both = blocks, checksums.entries_of(blocks, at.size)
    return [Span(at.blob, at.offset + some.start, len(some)) for some in both]


def _read_or_relocate(
    storage: Storage,
    pieces: list[Part | bytes],
    locate: Locate | None,
    read_linked: ReadLinked | None,
) -> list[memoryview]:
    """Read one round, and retry at the new locations if gc has moved its values."""
    while True:
        try:
            return _read_round(storage, pieces, read_linked)
        except CorruptionError:
            if locate is None:
                raise
            now = iter(locate([piece for piece in pieces if isinstance(piece, Part)]))
            moved = [replace(p, location=next(now)) if isinstance(p, Part) else p for p in pieces]
            if moved == pieces:
                raise
            pieces = moved


def _read_round(
    storage: Storage, pieces: list[Part | bytes], read_linked: ReadLinked | None
) -> list[memoryview]:
    parts = [piece for piece in pieces if isinstance(piece, Part)]
    linked = [part for part in parts if part.location.is_link]
    from_files = iter(read_linked(linked) if linked and read_linked else ())
    spans = [span for part in parts if not part.location.is_link for span in _spans(part)]
    from_blobs = iter(_read_merged(storage, spans))

    def bytes_of(part: Part) -> memoryview:
        if part.location.is_link:
            return next(from_files)
        return _verified(part, next(from_blobs), next(from_blobs))

    return [bytes_of(piece) if isinstance(piece, Part) else memoryview(piece) for piece in pieces]


def _read_merged(storage: Storage, spans: list[Span]) -> list[memoryview | None]:
    """Read spans with few reads. The result is None for a span that is missing or truncated."""
    merged, places = merge(spans, ROUND_BYTES)
    data = storage.read(merged)
    return [
        _cut(data[index], start, span.length)
        for span, (index, start) in zip(spans, places, strict=True)
    ]


def _cut(data: memoryview | None, start: int, length: int) -> memoryview | None:
    return None if data is None or len(data) < start + length else data[start : start + length]


def _verified(part: Part, blocks: memoryview | None, table: memoryview | None) -> memoryview:
    blob = part.location.blob
    if blocks is None or table is None:
        raise CorruptionError(f"{part.key} is damaged: its blob {blob} is missing or cut short")
    if not checksums.matches(blocks, table, part.location.checksum):
        raise CorruptionError(f"{part.key} is damaged: its bytes in blob {blob} fail the checksum")
    start = part.positions.start % BLOCK_BYTES
    return blocks[start : start + len(part.positions)]
