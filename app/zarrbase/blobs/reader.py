"""Reading parts of values from blobs. No byte is handed on before its checksum has passed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from zarrbase import limits
from zarrbase.blobs.linked_files import LinkedFiles
from zarrbase.blobs.packer import Location
from zarrbase.blobs.storage import Span, Storage
from zarrbase.errors import CorruptionError
from zarrbase.formats import checksums
from zarrbase.formats.checksums import BLOCK_BYTES

# What one reader holds in memory. A multiple of the block size.
ROUND_BYTES = 8 * limits.MIB
# Reading through a gap this long is cheaper than another request.
_GAP_BYTES = 64 << 10
_NO_LINKED_FILES = LinkedFiles()


@dataclass(frozen=True, slots=True)
class Part:
    """The bytes at `positions` of the value of `key`."""

    key: str
    location: Location
    positions: range


type Locate = Callable[[list[Part]], list[Location]]


def read(
    storage: Storage,
    parts: Iterable[Part | bytes],
    locate: Locate | None = None,
    links: LinkedFiles = _NO_LINKED_FILES,
) -> Iterator[list[memoryview]]:
    """The bytes of `parts` in order, in rounds of bounded size. Literal bytes pass through.

    No piece spans two parts. If a blob fails, `locate` says where its values are now, since gc may
    have moved them. Raises CorruptionError, naming the key.
    """
    pieces: list[Part | bytes] = []
    total = 0
    for part in parts:
        for piece in _split(part):
            if total >= ROUND_BYTES:
                yield _read_following(storage, pieces, locate)
                pieces, total = [], 0
            if isinstance(piece, Part) and piece.location.is_link:
                piece = links.read(piece.key, piece.location, piece.positions)
            pieces.append(piece)
            total += len(piece if isinstance(piece, bytes) else _blocks(piece))
    yield _read_following(storage, pieces, locate)


def count_pieces(part: Part | bytes) -> int:
    """How many pieces `read` gives for it."""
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
    """Where the blocks of `part` lie in its blob, and where their table entries lie."""
    at, blocks = part.location, _blocks(part)
    both = blocks, checksums.entries_of(blocks, at.size)
    return [Span(at.blob, at.offset + some.start, len(some)) for some in both]


def _read_following(
    storage: Storage, pieces: list[Part | bytes], locate: Locate | None
) -> list[memoryview]:
    while True:
        try:
            return _read_round(storage, pieces)
        except CorruptionError:
            if locate is None:
                raise
            now = iter(locate([piece for piece in pieces if isinstance(piece, Part)]))
            moved = [replace(p, location=next(now)) if isinstance(p, Part) else p for p in pieces]
            if moved == pieces:
                raise
            pieces = moved


def _read_round(storage: Storage, pieces: list[Part | bytes]) -> list[memoryview]:
    spans = [span for piece in pieces if isinstance(piece, Part) for span in _spans(piece)]
    found = iter(_read_merged(storage, spans))
    return [
        _verified(piece, next(found), next(found)) if isinstance(piece, Part) else memoryview(piece)
        for piece in pieces
    ]


def _read_merged(storage: Storage, spans: list[Span]) -> list[memoryview | None]:
    """As `storage.read`, with one read for neighbours in a blob, and None for a short span."""
    merged: list[Span] = []
    homes = [0] * len(spans)
    spare = ROUND_BYTES
    for index in sorted(range(len(spans)), key=lambda i: (spans[i].name, spans[i].offset)):
        span = spans[index]
        last = merged[-1] if merged and merged[-1].name == span.name else None
        gap = max(span.offset - last.offset - last.length, 0) if last else 0
        if last and gap <= min(_GAP_BYTES, spare):
            length = max(last.length, span.offset + span.length - last.offset)
            merged[-1] = Span(last.name, last.offset, length)
            spare -= gap
        else:
            merged.append(span)
        homes[index] = len(merged) - 1
    data = storage.read(merged)
    return [
        _cut(data[home], span.offset - merged[home].offset, span.length)
        for span, home in zip(spans, homes, strict=True)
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
