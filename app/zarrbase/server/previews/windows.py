"""Chooses which part of an array to show, so that the work is bounded however large it is."""

from collections.abc import Sequence
from math import prod

from zarrbase import limits

_SIDE, _POINTS, _ROWS, _COLUMNS, _CHANNELS = 4096, 1 << 20, 50, 10, 4
_CLOSEST = 16  # Zooming in stops at about this many values across.

type Lengths = dict[int, int]  # How many positions to show of each axis that is drawn.


def for_numbers(shape: Sequence[int], is_bytes: bool) -> Lengths:
    """Return the most to show of each drawn axis: a line, a plane, or a plane and its colours."""
    long = _long(shape)
    if len(long) > 2 and shape[long[-1]] <= _CHANNELS < min(shape[n] for n in long[-3:-1]):
        colours = {long[-1]: 3} if is_bytes and shape[long[-1]] >= 3 else {}
        return for_plane(shape, *long[-3:-1]) | colours
    sizes = sorted((shape[n], n) for n in long[-2:])
    if len(long) == 1 or (long and sizes[0][0] <= _CHANNELS and sizes[1][0] > _ROWS):
        return {sizes[-1][1]: _POINTS}  # A few columns or rows are shown one at a time.
    return for_plane(shape, *long[-2:]) if long else {}


def for_plane(shape: Sequence[int], down: int, across: int) -> Lengths:
    """Return the most to show of two axes. The narrower a plane is, the longer it may be."""
    pairs = (down, across), (across, down)
    return {n: min(_SIDE**2 // min(shape[other], _SIDE), _POINTS) for n, other in pairs}


def for_table(shape: Sequence[int], has_fields: bool) -> Lengths:
    """Return the most to show of each axis in a table. A struct's fields are the columns."""
    return dict(zip(_long(shape)[-1 if has_fields else -2 :], (_ROWS, _COLUMNS), strict=False))


def fit(shape: Sequence[int], chunks: Sequence[int], item: int, most: Lengths) -> list[int]:
    """Return the window's length on each axis. If the limits shorten it, it is whole chunks."""
    lengths = [min(size, most.get(n, 1)) for n, size in enumerate(shape)]
    counts = [-(-length // chunk) for length, chunk in zip(lengths, chunks, strict=True)]
    while prod(counts) > _room(chunks, item):
        longest = max((n for n in most if counts[n] > 1), key=lengths.__getitem__)
        counts[longest] = -(-counts[longest] // 2)
        lengths[longest] = counts[longest] * chunks[longest]
    return lengths


def most_zoom(longest: int) -> int:
    return max((longest // _CLOSEST).bit_length() - 1, 0)


def around(
    shape: Sequence[int], chunks: Sequence[int], item: int, lengths: list[int], at: Sequence[int]
) -> list[range]:
    """Return the window that is centred on `at`, as nearly as the array and the limits allow."""
    spans, counts, snapped = [], [], []
    for size, chunk, length, index in zip(shape, chunks, lengths, at, strict=True):
        start = min(max(index - length // 2, 0), size - length)
        spans.append(range(start, start + length))
        counts.append((start + length - 1) // chunk - start // chunk + 1)
        fewest = -(-length // chunk)
        low = max(index // chunk - (fewest - 1) // 2, 0) * chunk
        low = min(low, (-(-size // chunk) - fewest) * chunk)
        start = min(max(start, low), low + fewest * chunk - length)
        snapped.append(range(start, min(start + length, size)))
    return spans if prod(counts) <= _room(chunks, item) else snapped


def page(shape: Sequence[int], lengths: list[int], at: Sequence[int]) -> list[range]:
    """Return the page of a table that holds the position `at`."""
    starts = (index // length * length for index, length in zip(at, lengths, strict=True))
    return [range(a, min(a + n, size)) for a, n, size in zip(starts, lengths, shape, strict=True)]


def _room(chunks: Sequence[int], item: int) -> int:
    """Return how many chunks one picture may read."""
    return max(min(limits.PREVIEW_CHUNKS, limits.PREVIEW_BYTES // (prod(chunks) * item)), 1)


def _long(shape: Sequence[int]) -> list[int]:
    return [n for n, size in enumerate(shape) if size > 1]
