"""Builds the metadata of new v3 arrays, and encodes and decodes their chunks through zarr."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import zarr
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore, StorePath

from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.formats.metadata.chunk_keys import Layout
from zarrbase.transfer.report import brief
from zarrbase.transfer.trees import Source, Value
from zarrbase.transfer.v2_to_v3 import v2codecs, v2types
from zarrbase.transfer.v2_to_v3.v2codecs import Codec
from zarrbase.values import elements
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array

type Position = tuple[int, ...]
type Region = tuple[slice, ...]

_OBJECT_CODECS = {"string": "vlen-utf8", "bytes": "vlen-bytes", "json": "vlen-utf8"}


def structure(
    shape: Sequence[int],
    chunks: Sequence[int],
    dtype: DType,
    objects: str | None,
    fill: Any,
    codecs: list[Codec] | None = None,
    separator: str | None = None,
) -> dict[str, Any]:
    """Return the metadata of a v3 array, without attributes.

    `codecs` defaults to zstd, which most readers support. With a `separator`, the array uses the v2
    chunk key encoding, so that existing chunks keep their keys.
    """
    if objects:
        data_type, fill = objects, elements.to_base64(fill) if objects == "bytes" else fill
        first = {"name": _OBJECT_CODECS[objects], "configuration": {}}
    else:
        data_type, fill = v2types.in_v3(dtype, fill)
        first = v2codecs.bytes_codec("little" if v2types.byte_orders(dtype) else None)
    encoding = {"separator": separator or "/"}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
        "chunk_key_encoding": {"name": "v2" if separator else "default", "configuration": encoding},
        "fill_value": fill,
        "codecs": codecs
        or [first, {"name": "zstd", "configuration": {"level": 3, "checksum": False}}],
    }


class Coder:
    """Encodes and decodes single chunks through a zarr array in memory, as any reader would."""

    def __init__(self, content: dict[str, Any]) -> None:
        self._shape = content["shape"]
        self._chunks = content["chunk_grid"]["configuration"]["chunk_shape"]
        encoding = content["chunk_key_encoding"]
        prefix = "c" if encoding["name"] == "default" else ""
        self.layout = Layout(prefix, encoding["configuration"]["separator"], len(self._shape))
        self._held: dict[str, Any] = {}
        with warnings.catch_warnings(action="ignore"):
            place, config = StorePath(MemoryStore(self._held)), {"write_empty_chunks": True}
            self._array = zarr.Array(zarr.AsyncArray(content, place, config))  # type: ignore[call-overload]

    def region(self, position: Position) -> Region:
        """Return the part of the array that a chunk covers. It is empty for a chunk outside it."""
        parts = zip(position, self._chunks, self._shape, strict=True)
        return tuple(slice(min(n * step, end), min((n + 1) * step, end)) for n, step, end in parts)

    def decode(self, position: Position, data: bytes | None) -> Array:
        name = self.layout.name(position)
        if data is not None:
            self._held[name] = cpu.Buffer.from_bytes(data)
        try:
            region = self.region(position)
            found = self._array[region or ()]
            if not region:
                found, scalar = np.empty((), self._array.dtype), found
                found[()] = scalar
            return np.asarray(found)
        finally:
            self._held.pop(name, None)

    def encode(self, position: Position, values: Array) -> bytes:
        if values.dtype.kind == "U":  # numpy before 2.6 misreads big-endian text in a cast.
            values = values.astype(values.dtype.newbyteorder("="))
        self._array[self.region(position) or ()] = values
        data: bytes = self._held.pop(self.layout.name(position)).to_bytes()
        return data


class Encoded(Source):
    """A source that encodes an array's chunks on demand, from the values that `load` returns."""

    is_stored = False

    def __init__(
        self, path: str, coder: Coder, load: Callable[[Position], Array], is_checked: bool
    ):
        self._path, self._coder, self._load, self._is_checked = path, coder, load, is_checked

    def values(self, positions: Iterable[Position], size: int) -> Iterator[Value]:
        for name in sorted(map(self._coder.layout.name, positions)):
            yield Value(keys.join(self._path, name), size, "", name, self)

    def pieces(self, value: Value) -> Iterator[bytes]:
        position = self._coder.layout.position(value.name)
        try:
            data = self._coder.encode(position, values := self._load(position))
            if self._is_checked and not are_equal(values, self._coder.decode(position, data)):
                raise ValueError("its values would change")
        except ZarrbaseError:
            raise
        except Exception as error:
            raise InvalidError(f"cannot make the chunk {value.key}: {brief(error)}") from None
        yield data


def are_equal(old: Array, new: Array) -> bool:
    """Compare two arrays bit for bit, ignoring byte order and fixed or variable string length."""
    if old.shape != new.shape:
        return False
    if new.dtype.hasobject or new.dtype.kind == "T":
        return bool(old.tolist() == new.tolist())
    same = v2types.little(old.dtype)
    return (
        same == v2types.little(new.dtype)
        and old.astype(same).tobytes() == new.astype(same).tobytes()
    )
