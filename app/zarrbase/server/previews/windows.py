"""Chooses which part of an array to show, so that the work is bounded however large it is."""

from collections.abc import Sequence
from math import prod

from zarrbase import limits
from zarrbase.server.previews.pictures import Axis

_SIDE, _POINTS, _ROWS, _COLUMNS, _CHANNELS = 4096, 1 << 20, 50, 10, 4


def for_numbers(shape: Sequence[int], is_bytes: bool) -> dict[int, int]:
    """Return the most to show of each drawn axis: a line, a plane, or a plane and its colours."""
    long = _long(shape)
    if len(long) > 2 and shape[long[-1]] <= _CHANNELS < min(shape[n] for n in long[-3:-1]):
        colours = {long[-1]: 3} if is_bytes and shape[long[-1]] >= 3 else {}
        return dict.fromkeys(long[-3:-1], _SIDE) | colours
    sizes = sorted((shape[n], n) for n in long[-2:])
    if len(long) > 1 and sizes[0][0] <= _CHANNELS and sizes[1][0] > _ROWS:
        return {sizes[1][1]: _POINTS}  # A few columns or rows, which are shown one at a time.
    return dict.fromkeys(long[-2:], _SIDE if len(long) > 1 else _POINTS)


def for_table(shape: Sequence[int], has_fields: bool) -> dict[int, int]:
    """Return the most to show of each axis in a table. A struct's fields are the columns."""
    return dict(zip(_long(shape)[-1 if has_fields else -2 :], (_ROWS, _COLUMNS), strict=False))


def fit(shape: Sequence[int], chunks: Sequence[int], item: int, most: dict[int, int]) -> list[int]:
    """Return the window's length on each axis. Over several chunks, it is whole chunks."""
    lengths = [min(size, most.get(n, 1)) for n, size in enumerate(shape)]
    counts = [-(-length // chunk) for length, chunk in zip(lengths, chunks, strict=True)]
    room = max(min(limits.PREVIEW_CHUNKS, limits.PREVIEW_BYTES // (prod(chunks) * item)), 1)
    while prod(counts) > room:
        longest = max((n for n in most if counts[n] > 1), key=lengths.__getitem__)
        counts[longest] = -(-counts[longest] // 2)
        lengths[longest] = counts[longest] * chunks[longest]
    return lengths


def place(
    names: Sequence[str], shape: Sequence[int], lengths: Sequence[int], at: Sequence[int]
) -> list[Axis]:
    """Return the window that holds the position `at`, or the nearest. By default, the first."""
    starts = [*at, *[0] * len(shape)]
    return [
        Axis(name, size, min(max(start, 0), size - 1) // length * length, length)
        for name, size, length, start in zip(names, shape, lengths, starts, strict=False)
    ]


def _long(shape: Sequence[int]) -> list[int]:
    return [n for n, size in enumerate(shape) if size > 1]
