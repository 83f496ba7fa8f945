"""The `zarrs.vlen` codec, which stores an index of offsets apart from the elements' bytes.

docs/reference/special-cases.md has the layout.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec, ArrayBytesCodecPartialDecodeMixin, Codec
from zarr.abc.store import ByteGetter, ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.codecs import BytesCodec
from zarr.core.array_spec import ArrayConfig, ArraySpec
from zarr.core.buffer import Buffer, NDBuffer, default_buffer_prototype
from zarr.core.metadata.v3 import parse_codecs
from zarr.dtype import parse_dtype
from zarr.registry import get_pipeline_class

from zarrbase.errors import InvalidError, LimitError
from zarrbase.extensions import elements
from zarrbase.extensions.elements import Array, damaged

NAME = "zarrs.vlen"
_LENGTH_BYTES = 8
_GAP_BYTES = 16 << 10  # Reading through a gap this long is cheaper than another request.
_MOST_RANGES = 64


@dataclass(frozen=True)
class _Chain:
    """Codecs for a one-dimensional array of unsigned integers."""

    codecs: tuple[Codec, ...]
    data_type: str

    @property
    def is_plain(self) -> bool:
        return len(self.codecs) == 1 and isinstance(self.codecs[0], BytesCodec)

    async def encode(self, values: Array) -> Array:
        spec = self._spec(len(values))
        given = spec.prototype.nd_buffer.from_numpy_array(values.astype(self.data_type, copy=False))
        [encoded] = await self._pipeline(spec).encode([(given, spec)])
        found: Array = encoded.as_numpy_array()
        return found

    async def decode(self, data: Array, count: int, what: str) -> Array:
        spec = self._spec(count)
        try:
            [decoded] = await self._pipeline(spec).decode(
                [(spec.prototype.buffer.from_array_like(data), spec)]
            )
        except Exception as error:  # Each compressor has errors of its own.
            raise damaged(f"its {what} cannot be decoded as {count:,} items: {error}") from None
        found: Array = decoded.as_numpy_array()
        return found

    def check(self) -> None:
        self._pipeline(self._spec(1))

    def _spec(self, count: int) -> ArraySpec:
        config = ArrayConfig(order="C", write_empty_chunks=True)
        dtype = parse_dtype(self.data_type, zarr_format=3)
        return ArraySpec((count,), dtype, 0, config, default_buffer_prototype())

    def _pipeline(self, spec: ArraySpec) -> Any:
        return get_pipeline_class().from_codecs(self.codecs).evolve_from_array_spec(spec)


@dataclass(frozen=True)
class VLenUTF8Codec(ArrayBytesCodec, ArrayBytesCodecPartialDecodeMixin):
    """A serializer for `string`, `bytes` and `json` arrays that can read one element at a time.

    Pass `zarrbase.VlenCodec()` to `zarr.create_array` as its `serializer`. `index_codecs` and
    `data_codecs` encode a chunk's offsets and its bytes, and each list starts with `bytes`. Single
    elements can be read only while the data is not compressed. `index_data_type` is `uint32`, or
    `uint64` for chunks of 4 GiB or more, and `index_location` is `start` or `end`. Raises
    `InvalidError` for other settings.
    """

    index: _Chain
    data: _Chain
    index_location: str

    def __init__(
        self,
        *,
        index_codecs: Iterable[Any] = ({"name": "bytes", "configuration": {"endian": "little"}},),
        data_codecs: Iterable[Any] = ({"name": "bytes"},),
        index_data_type: str = "uint32",
        index_location: str = "start",
    ) -> None:
        if index_data_type not in ("uint32", "uint64") or index_location not in ("start", "end"):
            raise InvalidError(
                f"{NAME} takes an index_data_type of uint32 or uint64, and an index_location of "
                f"start or end, not {index_data_type!r} and {index_location!r}"
            )
        index = _Chain(parse_codecs(list(index_codecs)), index_data_type)
        data = _Chain(parse_codecs(list(data_codecs)), "uint8")
        for name, chain in (("index", index), ("data", data)):
            try:
                chain.check()
            except (TypeError, ValueError) as error:
                raise InvalidError(
                    f"{name}_codecs must start with `bytes`, as an array's do: {error}"
                ) from None
        vars(self).update(index=index, data=data, index_location=index_location)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        chains = {"index_codecs": self.index, "data_codecs": self.data}
        settings = {
            name: [codec.to_dict() for codec in chain.codecs] for name, chain in chains.items()
        }
        layout = {"index_data_type": self.index.data_type, "index_location": self.index_location}
        return {"name": NAME, "configuration": settings | layout}

    def validate(self, *, shape: Any, dtype: Any, chunk_grid: Any) -> None:
        elements.check_data_type(dtype, NAME)

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError

    async def _encode_single(self, chunk_array: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        offsets, data = elements.join(chunk_array.as_numpy_array(), chunk_spec.dtype)
        if len(data) > np.iinfo(self.index.data_type).max:
            raise LimitError(
                f"a chunk has {len(data):,} bytes, past what {self.index.data_type} offsets "
                'reach; use index_data_type="uint64", or smaller chunks'
            )
        index = await self.index.encode(offsets)
        data = await self.data.encode(data) if len(data) else data
        length = np.frombuffer(len(index).to_bytes(_LENGTH_BYTES, "little"), np.uint8)
        parts = (length, index, data) if self.index_location == "start" else (data, index, length)
        return chunk_spec.prototype.buffer.from_array_like(np.concatenate(parts))

    async def _decode_single(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        index, data = self._cut(chunk_bytes.as_numpy_array())
        offsets = await self._offsets(index, prod(chunk_spec.shape))
        if offsets[-1]:
            data = await self.data.decode(data, int(offsets[-1]), "data")
        elif len(data):
            raise damaged("it has data, and its index has none")
        values = elements.split(offsets, data, chunk_spec.dtype).reshape(chunk_spec.shape)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values)

    async def _decode_partial_single(
        self, byte_getter: ByteGetter, selection: Any, chunk_spec: ArraySpec
    ) -> NDBuffer | None:
        async def get(part: ByteRequest | None) -> Array | None:
            found = await byte_getter.get(chunk_spec.prototype, part)
            return None if found is None else found.as_numpy_array()

        count, shape = prod(chunk_spec.shape), chunk_spec.shape
        if not self.data.is_plain or 4 * np.broadcast_to(0, shape)[selection].size > count:
            whole = await byte_getter.get(chunk_spec.prototype)
            return (
                None if whole is None else (await self._decode_single(whole, chunk_spec))[selection]
            )
        # A plain index has a known length, so it comes with that length in one request.
        expected = (count + 1) * np.dtype(self.index.data_type).itemsize * self.index.is_plain
        if (edge := await get(self._edge(expected))) is not None and self._length(edge) > expected:
            edge = await get(self._edge(self._length(edge)))
        if edge is None:
            return None
        index, _ = self._cut(edge)
        offsets = await self._offsets(index, count)
        chosen = np.asarray(np.arange(count).reshape(shape)[selection])
        wanted, places = np.unique(chosen, return_inverse=True)
        first = _LENGTH_BYTES + len(index) if self.index_location == "start" else 0
        spans = _spans(offsets[wanted] + first, offsets[wanted + 1] + first)
        # Its last byte shows that the chunk is as long as its index says, so nothing has shifted.
        size = _LENGTH_BYTES + len(index) + int(offsets[-1])
        asked = [*spans, (size - 1, size + 1)]
        *parts, last = await asyncio.gather(*(get(RangeByteRequest(a, b)) for a, b in asked))
        if last is None or len(last) != 1:
            raise damaged("it is shorter or longer than its index says")
        ends = np.concatenate([[0], np.cumsum(offsets[wanted + 1] - offsets[wanted])])
        data = _gathered(spans, parts, offsets[wanted] + first, ends)
        values = elements.split(ends, data, chunk_spec.dtype)[places.ravel()].reshape(chosen.shape)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values)

    def _edge(self, index_bytes: int) -> ByteRequest:
        size = min(index_bytes + _LENGTH_BYTES, 1 << 62)
        return (
            RangeByteRequest(0, size) if self.index_location == "start" else SuffixByteRequest(size)
        )

    def _length(self, chunk: Array) -> int:
        if len(chunk) < _LENGTH_BYTES:
            raise damaged("it is too short to have an index")
        field = chunk[:_LENGTH_BYTES] if self.index_location == "start" else chunk[-_LENGTH_BYTES:]
        return int.from_bytes(field.tobytes(), "little")

    def _cut(self, chunk: Array) -> tuple[Array, Array]:
        """Split a chunk into its encoded index and its data."""
        if (rest := len(chunk) - _LENGTH_BYTES - self._length(chunk)) < 0:
            raise damaged(f"it is shorter than its index of {self._length(chunk):,} bytes")
        if self.index_location == "start":
            return chunk[_LENGTH_BYTES : len(chunk) - rest], chunk[len(chunk) - rest :]
        return chunk[rest:-_LENGTH_BYTES], chunk[:rest]

    async def _offsets(self, index: Array, count: int) -> Array:
        offsets = (await self.index.decode(index, count + 1, "index")).astype(np.int64)
        if offsets[0] or (offsets[1:] < offsets[:-1]).any():
            raise damaged("its offsets do not rise from 0")
        return offsets


VlenCodec = VLenUTF8Codec  # zarr accepts a codec for `string` only if its class has that name.


def _spans(starts: Array, ends: Array) -> list[tuple[int, int]]:
    """Return a few byte ranges that together cover the elements, which must be in order."""
    starts, ends = starts[starts < ends], ends[starts < ends]
    gaps = starts[1:] - ends[:-1]
    widest = np.argsort(gaps)[-_MOST_RANGES + 1 :]
    cuts = np.sort(widest[gaps[widest] > _GAP_BYTES])
    firsts, lasts = starts[np.r_[0, cuts + 1][: len(starts)]], ends[np.r_[cuts, -1][: len(starts)]]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


def _gathered(
    spans: list[tuple[int, int]], parts: list[Array | None], starts: Array, ends: Array
) -> Array:
    """Return the bytes of the elements that begin at `starts`, joined at the offsets `ends`."""
    found = [
        part
        for (a, b), part in zip(spans, parts, strict=True)
        if part is not None and len(part) == b - a
    ]
    if len(found) < len(spans):
        raise damaged("it is shorter than its index says")
    if not found:
        return np.empty(0, np.uint8)
    firsts, lengths = np.array([first for first, _ in spans]), np.diff(ends)
    span = np.maximum(np.searchsorted(firsts, starts, "right") - 1, 0)
    fetched = np.concatenate(found)
    places = np.cumsum([0, *map(len, found)])[span] + starts - firsts[span]
    # Marks where each element begins and ends, so that a running sum says which bytes are theirs.
    marks = np.zeros(len(fetched) + 1, np.int8)
    marks[places[lengths > 0]] = 1
    marks[(places + lengths)[lengths > 0]] -= 1
    kept: Array = fetched[np.cumsum(marks[:-1], dtype=np.int8).view(bool)]
    return kept
