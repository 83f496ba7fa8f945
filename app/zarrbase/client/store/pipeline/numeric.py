"""A fast path for the usual codecs: numbers that are raw or zstd-compressed, sharded or not.

For a 32 KiB chunk, zarr's bookkeeping takes longer than zstd's decoding. This module gives the same
bytes and values as zarr, and leaves every unusual or damaged chunk to zarr.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any

import numpy as np
import zstandard
from numcodecs import CRC32C, Zstd
from zarr.codecs import BytesCodec, ZstdCodec
from zarr.core.buffer import NDBuffer, cpu

from zarrbase.client.store.pipeline import geometry
from zarrbase.client.store.pipeline.slots import Item

_ABSENT = (1 << 64) - 1  # Both numbers in the index entry of an absent chunk.
_UNKNOWN_SIZE = -1


class _Contexts(threading.local):
    """Each thread's zstd contexts, which cannot be shared and are costly to create."""

    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()
        self.compressor = lru_cache(1)(
            lambda level, checksum: zstandard.ZstdCompressor(level, write_checksum=checksum)
        )


_contexts = _Contexts()


@dataclass(frozen=True, slots=True)
class NumericCodecs:
    """Encodes and decodes the chunks of one numeric array.

    `zstd` is the level and the checksum flag, or None for raw bytes. `sharding` is zarr's sharding
    codec, if the array has one.
    """

    dtype: np.dtype[Any]
    zstd: tuple[int, bool] | None
    sharding: Any = None

    @staticmethod
    def of(metadata: Any) -> NumericCodecs | None:
        """Return the fast path for an array, or None if its data type or codecs are unusual."""
        dtype = metadata.dtype.to_native_dtype()
        if dtype.kind not in "iuf" or not dtype.isnative or not metadata.shape:
            return None
        sharding, compressors = None, list[Any]()
        if metadata.zarr_format == 2:
            is_usual = metadata.order == "C" and not metadata.filters
            compressors += filter(None, [metadata.compressor])
        else:
            first, *compressors = metadata.codecs
            if not compressors and geometry.has_usual_index(first):
                sharding, (first, *compressors) = first, first.codecs
            is_usual = type(first) is BytesCodec and first.endian in (None, sys.byteorder)
        if not is_usual or [type(each) for each in compressors] not in ([], [Zstd], [ZstdCodec]):
            return None
        zstd = next(((each.level, bool(each.checksum)) for each in compressors), None)
        return NumericCodecs(dtype, zstd, sharding)

    def decode(self, items: Sequence[Item], out: NDBuffer) -> list[bool]:
        """Copy each item's selection to `out` where possible, and return which were copied."""
        target = out.as_ndarray_like()
        if type(target) is not np.ndarray or target.dtype != self.dtype:
            return [False] * len(items)
        decompressor, done = _contexts.decompressor, []
        decode = self._decode_shard if self.sharding else self._decode_chunk
        for item in items:
            try:
                done.append(not item[0].is_absent and decode(item, target, decompressor))
            except ValueError, RuntimeError, zstandard.ZstdError:
                done.append(False)
        return done

    def encoder(self) -> Callable[[Item, NDBuffer], bool]:
        """Return a function, for this thread only, that encodes an item and says if it could."""
        compress: Callable[[Any], bytes | memoryview] = memoryview
        if self.zstd:
            compress = _contexts.compressor(*self.zstd).compress

        def encode(item: Item, value: NDBuffer) -> bool:
            slot, spec, selection, outer, _ = item
            source = value.as_ndarray_like()
            is_plain = type(source) is np.ndarray and source.dtype == self.dtype and source.ndim
            if not (is_plain and geometry.is_box(selection) and geometry.is_whole(item)):
                return False
            block = source[outer]
            if block.shape != geometry.shape_of(selection):
                return False  # zarr must broadcast the value.
            how = self._encode_shard if self.sharding else self._encode_chunk
            data = how(np.asarray(block).reshape(spec.shape), spec, compress)
            slot.value = None if data is None else spec.prototype.buffer.from_bytes(data)
            return True

        return encode

    def _decode_chunk(self, item: Item, target: Any, decompressor: Any) -> bool:
        slot, spec, selection, outer, _ = item
        if not geometry.is_box(selection):
            return False
        region = target[(*outer, ...)]
        if not self.zstd and region.size == prod(spec.shape) and region.flags.c_contiguous:
            slot.copy_to(region)
        else:
            region[...] = self._values(slot.part(0, None), spec.shape, decompressor)[selection]
        return True

    def _decode_shard(self, item: Item, target: Any, decompressor: Any) -> bool:
        slot, spec, selection, outer, _ = item
        if not geometry.is_box(selection):
            return False
        shape, counts = self.sharding.chunk_shape, geometry.counts_of(self.sharding, spec.shape)
        index = slot.part(*geometry.index_slice(self.sharding, counts))
        for _ in self.sharding.index_codecs[1:]:
            index = CRC32C().decode(index)
        entries = np.frombuffer(index, "<u8").reshape(*counts, 2)
        region = target[(*outer, ...)]
        for position, inner, place in _inner_chunks(selection, shape):
            start, length = entries[position].tolist()
            if start == length == _ABSENT:
                region[place] = spec.fill_value
            else:
                data = slot.part(start, start + length)
                region[place] = self._values(data, shape, decompressor)[inner]
        return True

    def _values(self, data: Any, shape: tuple[int, ...], decompressor: Any) -> Any:
        if self.zstd:
            size = prod(shape) * self.dtype.itemsize
            if zstandard.frame_content_size(data) not in (size, _UNKNOWN_SIZE):
                raise ValueError("the frame is not the size of a chunk")
            data = decompressor.decompress(data, size, allow_extra_data=False)
        return np.frombuffer(data, self.dtype).reshape(shape)

    def _encode_chunk(self, block: Any, spec: Any, compress: Callable[[Any], Any]) -> Any:
        """Return a chunk's bytes, or None if it holds only fill values and is not to be stored."""
        fill = self.dtype.type(0) if spec.fill_value is None else spec.fill_value
        first = block.flat[0]
        may_be_empty = not spec.config.write_empty_chunks and (first == fill or first != first)
        if may_be_empty and cpu.NDBuffer(block).all_equal(fill):
            return None
        return compress(np.ascontiguousarray(block).reshape(-1).view(np.uint8))

    def _encode_shard(self, block: Any, spec: Any, compress: Callable[[Any], Any]) -> Any:
        codec = self.sharding
        counts = geometry.counts_of(codec, spec.shape)
        entries, parts = np.full((*counts, 2), _ABSENT, "<u8"), []
        offset = geometry.index_slice(codec, counts)[1] or 0
        for position in _write_order(counts, codec.subchunk_write_order):
            steps = zip(position, codec.chunk_shape, strict=True)
            inner = block[tuple(slice(n * step, (n + 1) * step) for n, step in steps)]
            if (data := self._encode_chunk(inner, spec, compress)) is not None:
                entries[position] = offset, len(data)
                offset += len(data)
                parts.append(data)
        index: Any = entries.tobytes()
        for _ in codec.index_codecs[1:]:
            index = CRC32C().encode(index)
        whole = [index, *parts] if codec.index_location == "start" else [*parts, index]
        return b"".join(whole) if parts else None


def _inner_chunks(selection: Sequence[Any], shape: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    """Yield each selected inner chunk's position, the selection in it, and its output region."""

    def along(part: Any, step: int) -> Iterator[tuple[int, Any, tuple[slice, ...]]]:
        if not isinstance(part, slice):
            yield part // step, part % step, ()
            return
        for number in range(part.start // step, (part.stop - 1) // step + 1):
            start, stop = max(part.start, number * step), min(part.stop, (number + 1) * step)
            inner = slice(start - number * step, stop - number * step)
            yield number, inner, (slice(start - part.start, stop - part.start),)

    for each in product(*map(along, selection, shape, strict=False)):
        position, inner, places = zip(*each, strict=True)
        yield position, inner, sum(places, ())


@lru_cache(16)
def _write_order(counts: tuple[int, ...], name: str) -> list[tuple[int, ...]]:
    """Return the positions of a shard's inner chunks, in zarr's write order of this name."""
    places = np.indices(counts).reshape(len(counts), -1)
    if name == "morton":
        bits = range(max(counts).bit_length())
        places = places[:, np.lexsort([axis >> bit & 1 for bit in bits for axis in places])]
    elif name == "colexicographic":
        places = places[:, np.lexsort(places)]
    return list(map(tuple, places.T.tolist()))
