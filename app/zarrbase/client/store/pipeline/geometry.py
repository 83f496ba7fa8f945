"""Locates chunks and selections in their array, and finds the inner chunks that a read needs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from zarr.codecs import BytesCodec, Crc32cCodec, ShardingCodec

from zarrbase.client.store.pipeline.slots import Item
from zarrbase.formats import shards
from zarrbase.formats.metadata.edges import Edges

_NUMBER = re.compile(r"[0-9]+")
_PLAIN_INDEX = BytesCodec(endian="little")
_CHECKSUM_BYTES = 4


def for_each_spec[T](items: Sequence[Item], function: Callable[[Any], T]) -> list[T]:
    """Apply `function` to each item's ArraySpec, only once if they share it in a regular grid."""
    first = items[0][1]
    shared = function(first)
    return [shared if item[1] is first else function(item[1]) for item in items]


class Grid:
    """The chunk grid and shape of one array, as its handle knows them."""

    def __init__(self, metadata: Any) -> None:
        is_v2 = metadata.zarr_format == 2
        self._steps = (
            metadata.chunks if is_v2 else getattr(metadata.chunk_grid, "chunk_shape", None)
        )
        self._has_usual_keys = is_v2 or metadata.chunk_key_encoding.name in ("default", "v2")
        self._names = metadata.encode_chunk_key((0,) * len(metadata.shape)).count("/") + 1
        self.resize(metadata.shape, metadata.chunk_grid.to_dict() if self._steps is None else None)

    def resize(self, shape: Sequence[int], chunk_grid: Any) -> None:
        self.shape, self._edges = tuple(shape), Edges.of(chunk_grid)
        self.signature = self._edges.signature if self._edges else None

    def array_path(self, key: str) -> str:
        return "/".join(key.split("/")[: -self._names])

    def reach(self, name: str, selection: Sequence[Any]) -> list[int]:
        """Return the smallest array shape that holds a selection in the chunk called `name`.

        If the chunk's position cannot be told from its name, return the array's own shape.
        """
        if self._has_usual_keys and len(selection) == len(self.shape):
            numbers = map(int, _NUMBER.findall(name))
            if self._steps is not None:
                places = zip(numbers, self._steps, selection, strict=False)
                return [number * step + _end(part, step) for number, step, part in places]
            if edges := self._edges:
                spans = ((edges.start(d, n), edges.start(d, n + 1)) for d, n in enumerate(numbers))
                return [
                    a + _end(part, b - a) for (a, b), part in zip(spans, selection, strict=False)
                ]
        return list(self.shape)

    def reach_of_all(self, items: Sequence[Item]) -> list[int]:
        skip = len(self.array_path(items[0][0].path))
        ends = (self.reach(item[0].path[skip:], item[2]) for item in items)
        return list(map(max, zip(*ends, strict=True)))


def _end(part: Any, length: int) -> int:
    """Return one past the last position that one dimension's selection takes."""
    if type(part) is slice and part.step == 1:
        return int(part.stop)
    if type(part) is int:
        return part + 1
    return int(_positions(part, length).max(initial=-1)) + 1


def _positions(part: Any, length: int) -> Any:
    if isinstance(part, slice):
        return np.arange(*part.indices(length))
    return np.flatnonzero(part) if (part := np.asarray(part)).dtype == bool else part


def is_box(selection: Sequence[Any]) -> bool:
    """Return whether the selection has an integer or a slice of step 1 in every dimension."""
    return all(part.step == 1 if type(part) is slice else type(part) is int for part in selection)


def shape_of(box: Sequence[Any]) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box if type(part) is slice)


def is_whole(item: Item) -> bool:
    """Return whether the selection takes every cell of the chunk, even any past the array's end."""
    _, spec, selection, _, is_complete = item
    ends = (_end(part, length) for part, length in zip(selection, spec.shape, strict=False))
    return is_complete and tuple(ends) == spec.shape


def ends_inside(spec: Any, selection: Sequence[Any], reach: list[int]) -> list[int]:
    """Return the array's end in each dimension where that is inside the chunk, and 0 elsewhere.

    The selection must run to the array's end.
    """
    places = zip(selection, spec.shape, reach, strict=False)
    return [end if _end(part, length) < length else 0 for part, length, end in places]


@dataclass(frozen=True, slots=True)
class ShardPart:
    """The part of a shard that a selection needs.

    `entries` are the numbers of its inner chunks, and `index` is the byte range of the shard's
    index. `is_most` means that it needs more than three quarters of the inner chunks.
    """

    entries: list[int]
    index: tuple[int, int | None]
    index_bytes: int
    is_most: bool


def has_usual_index(codec: Any) -> bool:
    """Return whether `codec` makes shards whose index is little-endian, with or without a CRC."""
    if type(codec) is not ShardingCodec:
        return False
    first, *others = codec.index_codecs
    return first == _PLAIN_INDEX and all(type(other) is Crc32cCodec for other in others)


def counts_of(codec: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the number of inner chunks along each dimension of a shard."""
    return tuple(length // step for length, step in zip(shape, codec.chunk_shape, strict=True))


def index_slice(codec: Any, counts: tuple[int, ...]) -> tuple[int, int | None]:
    size = prod(counts) * shards.ENTRY.size + len(codec.index_codecs[1:]) * _CHECKSUM_BYTES
    return (0, size) if codec.index_location == "start" else (-size, None)


def shard_part(codec: Any, shape: tuple[int, ...], selection: Sequence[Any]) -> ShardPart | None:
    """Return the part of a shard that a selection needs, or None without `has_usual_index`."""
    if not has_usual_index(codec) or len(selection) != len(shape) or not shape:
        return None
    counts = counts_of(codec, shape)
    places = [_inner(*each) for each in zip(selection, shape, codec.chunk_shape, strict=True)]
    # Integer arrays in every dimension select points or a mesh. Anything else is orthogonal.
    if all(isinstance(part, np.ndarray) and part.dtype != bool for part in selection):
        entries = np.unique(np.ravel_multi_index(tuple(places), counts)).tolist()
    else:
        entries = [0]
        for place, count in zip(places, counts, strict=True):
            numbers = place if isinstance(place, range) else np.unique(place).tolist()
            entries = [entry * count + number for entry in entries for number in numbers]
    index = index_slice(codec, counts)
    return ShardPart(entries, index, index[1] or -index[0], 4 * len(entries) > 3 * prod(counts))


def _inner(part: Any, length: int, step: int) -> Any:
    """Return the positions of the inner chunks that one dimension's selection touches."""
    if type(part) is slice and part.step == 1:
        return range(part.start // step, (part.stop - 1) // step + 1)
    return _positions(part, length) // step
