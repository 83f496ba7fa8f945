"""Says where in their files the chunks of a variable lie, so that they can be linked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import isqrt, prod
from typing import Self

import numpy as np

from zarrbase import limits
from zarrbase.transfer.data_files.access import DataFile
from zarrbase.transfer.report import UnsupportedError
from zarrbase.transfer.v2_to_v3 import v2codecs, v2types
from zarrbase.transfer.v2_to_v3.arrays import Position
from zarrbase.transfer.v2_to_v3.v2codecs import Codec
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array

COPY = -1  # The size of a chunk that is stored, but not as one range that the codecs can decode.
_CUT_BYTES = 4 * limits.MIB
_LEEWAY = 8  # A chunk may be this much smaller or larger, so that it divides its axis.


@dataclass(frozen=True, slots=True)
class Ranges:
    """The stored chunks of a variable, which have the shape `chunks` and Zarr v3 `codecs`.

    `table` has a row for each: its position, the index of its file, its offset and its size.
    """

    chunks: tuple[int, ...]
    codecs: list[Codec]
    files: Sequence[DataFile]
    table: Array

    def cut(self, chunks: Sequence[int]) -> Self | None:
        """Return the ranges of chunks of this shape, or None if there are none."""
        return self if tuple(chunks) == self.chunks else None

    def rows(self) -> Iterator[tuple[Position, DataFile, int, int]]:
        for start in range(0, len(self.table), 10_000):
            for *position, file, offset, size in self.table[start : start + 10_000].tolist():
                yield tuple(position), self.files[file], offset, size

    def with_first_axis(self) -> Ranges:
        """Return the ranges for the same values with a new first axis, of length 1."""
        return replace(self, chunks=(1, *self.chunks), table=np.insert(self.table, 0, 0, axis=1))


@dataclass(frozen=True, slots=True)
class Contiguous:
    """Uncompressed values in C order, which can be cut into chunks in many ways.

    They lie in blocks, such as netCDF's records, which the first axes select. `starts` has those
    axes and one more, for the index of each block's file and its offset there.
    """

    shape: tuple[int, ...]
    item_bytes: int
    codecs: list[Codec]
    files: Sequence[DataFile]
    starts: Array

    @property
    def chunks(self) -> tuple[int, ...]:
        """A chunk shape of about 4 MiB."""
        chunks, size = [1] * len(self.shape), self.item_bytes
        for axis in reversed(range(self.starts.ndim - 1, len(self.shape))):
            chunks[axis] = _divisor(self.shape[axis], max(_CUT_BYTES // size, 1))
            if chunks[axis] < self.shape[axis]:
                break
            size *= chunks[axis]
        return tuple(chunks)

    def cut(self, chunks: Sequence[int]) -> Ranges | None:
        """Return the ranges of chunks of this shape, or None if those would not be contiguous."""
        shape, outer = self.shape, self.starts.ndim - 1
        first = next((axis for axis, length in enumerate(chunks) if length > 1), len(chunks))
        if first < outer or tuple(chunks[first + 1 :]) != shape[first + 1 :]:
            return None
        grid = [-(-end // step) for end, step in zip(shape, chunks, strict=True)]
        positions = np.indices(grid).reshape(len(grid), prod(grid))
        corners = positions.T * np.array(chunks, int)
        strides = [prod(shape[axis + 1 :]) * self.item_bytes for axis in range(outer, len(shape))]
        starts = np.broadcast_to(self.starts[tuple(positions[:outer])], (prod(grid), 2))
        offsets = starts[:, 1] + corners[:, outer:] @ np.array(strides, int)
        is_short = (corners + np.array(chunks, int) > np.array(shape, int)).any(axis=1)
        sizes = np.where(is_short, COPY, prod(chunks) * self.item_bytes)
        table = np.column_stack([positions.T, starts[:, 0], offsets, sizes])
        return Ranges(tuple(chunks), self.codecs, self.files, table)


type Stored = Ranges | Contiguous


def as_ranges(stored: Stored) -> Ranges:
    """Return the ranges for the default chunk shape."""
    found = stored.cut(stored.chunks)
    assert found is not None
    return found


def codecs_for(dtype: DType, stages: Sequence[Codec] = ()) -> list[Codec]:
    """Return the v3 codecs for values of `dtype` that these numcodecs codecs have encoded.

    Raises UnsupportedError if Zarr would lay the values out otherwise.
    """
    if v2types.little(dtype) != dtype.newbyteorder("<"):
        raise UnsupportedError("its fields have padding between them")
    return v2codecs.chain(list(stages), dtype, None)


def _divisor(length: int, wanted: int) -> int:
    """Return a divisor of `length` near `wanted`, or `wanted` itself if there is none."""
    if length <= wanted:
        return max(length, 1)
    small = [n for n in range(1, isqrt(length) + 1) if length % n == 0]
    best = min(small + [length // n for n in small], key=lambda n: max(n / wanted, wanted / n))
    return best if wanted <= best * _LEEWAY <= wanted * _LEEWAY**2 else wanted
