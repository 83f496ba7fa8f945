"""Converts the values of HDF5 attributes and datasets to types that Zarr can store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import Any

import h5py
import numpy as np

from zarrbase.transfer.data_files.netcdf import text_of
from zarrbase.transfer.report import UnsupportedError
from zarrbase.transfer.v2_to_v3.arrays import Position, Region
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array

# CF readers expect scalars for these attributes, but many writers store arrays of length 1.
_SINGLE = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "_Encoding"}
_SINGLE |= {"units", "calendar", "coordinates", "bounds", "grid_mapping"}


def attribute(name: str, value: Any, paths: Paths, is_netcdf: bool) -> Any:
    """Convert the value that h5py read for an attribute to one that the catalog can store.

    netCDF has no scalar attributes, so an array of length 1 becomes a scalar, as in its library.
    """
    if isinstance(value, h5py.Empty):
        is_text = h5py.check_string_dtype(value.dtype) is not None
        return "" if is_text else np.empty(0, value.dtype)
    if isinstance(value, np.ndarray) and value.size == 1 and (is_netcdf or name in _SINGLE):
        value = value.ravel()[0]
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO":
        items = [attribute("", item, paths, False) for item in value.ravel()]
        if is_netcdf:
            return items
        is_text = all(isinstance(item, str) for item in items)
        if value.dtype.kind == "S":
            return np.array(items, str).reshape(value.shape) if is_text else value
        return np.fromiter(items, object).reshape(value.shape)
    if isinstance(value, np.ndarray | np.void) and value.dtype.hasobject:
        whole = paths.resolved(np.asarray(value))
        return whole.astype(_fixed_size(whole.dtype, [whole]))[()]
    if isinstance(value, h5py.Reference):
        return paths.of(value)
    if isinstance(value, bytes) and isinstance(text := text_of(bytes(value)), str):
        return text
    return bytes(value) if is_netcdf and isinstance(value, bytes) else value


@dataclass(frozen=True, slots=True)
class Paths:
    """Resolves HDF5 references to their targets' paths. A null reference becomes empty text."""

    file: Any
    by_address: dict[int, str]  # A cache, since HDF5 would search the whole file for each name.

    def of(self, reference: Any) -> str:
        if not reference:
            return ""
        target = h5py.h5r.dereference(reference, self.file.id)
        if target is None or (path := self.by_address.get(address_of(target))) is None:
            raise UnsupportedError("it holds a reference to something that has been deleted")
        if not isinstance(reference, h5py.RegionReference):
            return path
        region = h5py.h5r.get_region(reference, target)
        box = [(first, last + 1) for first, last in zip(*region.get_select_bounds(), strict=True)]
        if np.prod([stop - start for start, stop in box]) != region.get_select_npoints():
            raise UnsupportedError("it holds a reference to a region that is not one block")
        return f"{path}[{', '.join(f'{start}:{stop}' for start, stop in box)}]"

    def resolved(self, values: Array) -> Array:
        """Return the values with text in place of each reference and variable-length string."""
        if not values.dtype.hasobject:
            return values
        if values.dtype.names is None:
            texts = (self._text(item) for item in values.ravel())
            return np.fromiter(texts, object).reshape(values.shape)
        copy = values.copy()
        for name in values.dtype.names:
            copy[name] = self.resolved(values[name])
        return copy

    def _text(self, item: Any) -> str:
        text = self.of(item) if isinstance(item, h5py.Reference) else item
        if not isinstance(text := text_of(text) if isinstance(text, bytes) else text, str):
            raise UnsupportedError("one of its fields holds lists, or text that is not UTF-8")
        return text


class DatasetValues:
    """Reads a dataset as `dtype`. `objects` is the Zarr data type if elements vary in length."""

    def __init__(self, dataset: Any, paths: Paths) -> None:
        self._dataset, self._paths, self.stored_dtype = dataset, paths, dataset.dtype
        self.dtype = self.stored_dtype.base
        self.objects: str | None = None
        self._is_text = h5py.check_string_dtype(self.dtype) is not None and self.dtype.kind == "O"
        if self._is_text:
            # Whatever encoding a file states, its text may be any bytes.
            texts = (text_of(b" ".join(block.ravel())) for block in self._blocks())
            self.objects = "string" if all(isinstance(text, str) for text in texts) else "bytes"
        elif self.dtype.kind == "O" and not h5py.check_ref_dtype(self.dtype):
            raise UnsupportedError("it holds lists of varying length, which Zarr lacks")
        elif self.dtype.hasobject:
            self.objects = None if self.dtype.names else "string"
            fixed = _fixed_size(self.dtype, map(paths.resolved, self._blocks()))
            self.dtype = self.dtype if self.objects else fixed

    def fill(self) -> Any:
        if self._is_text:
            data = self._dataset.fillvalue or b""
            return data.decode(errors="replace") if self.objects == "string" else data
        if self.stored_dtype.shape or self.stored_dtype.hasobject:
            return "" if self.objects else np.zeros((), self.dtype)[()]
        return self._dataset.fillvalue

    def corners(self) -> list[Position]:
        """Return the first cell of each stored chunk."""
        found, inner = list[Position](), [0] * len(self.stored_dtype.shape)
        self._dataset.id.chunk_iter(lambda info: found.append((*info.chunk_offset, *inner)))
        return found

    def read(self, fill: Any, region: Region) -> Array:
        """Read a region. Cells past the end of the dataset get the value `fill`."""
        held = np.empty([part.stop - part.start for part in region], self.dtype)
        held[...] = fill
        for part in self._stored_parts(region):
            found = self._raw(part)
            place = (
                slice(p.start - r.start, p.stop - r.start)
                for p, r in zip(part, region, strict=False)
            )
            index: Any = (*place, ...)
            held[index] = found if self.objects == "bytes" else self._paths.resolved(found)
        return held

    def _raw(self, part: Region) -> Array:
        return np.asarray(self._dataset[part], self.stored_dtype.base)

    def _stored_parts(self, region: Region) -> Iterator[Region]:
        """Yield the parts of a region that can be read from the dataset.

        Unwritten chunks of text are skipped, since HDF5 cannot read them if there is a fill value.
        """
        dataset = self._dataset
        own = tuple(
            slice(p.start, min(p.stop, end)) for p, end in zip(region, dataset.shape, strict=False)
        )
        if not all(part.start < part.stop for part in own):
            return
        if not (self._is_text and dataset.chunks) or self._is_complete:
            yield own
            return
        for part in dataset.iter_chunks(own):
            corner = (p.start - p.start % n for p, n in zip(part, dataset.chunks, strict=True))
            if tuple(corner) in self._written:
                yield part

    @cached_property
    def _written(self) -> set[Position]:
        return {corner[: self._dataset.ndim] for corner in self.corners()}

    @cached_property
    def _is_complete(self) -> bool:
        sizes = zip(self._dataset.shape, self._dataset.chunks, strict=True)
        return len(self._written) == prod(-(-end // step) for end, step in sizes)

    def _blocks(self) -> Iterator[Array]:
        """Yield all the stored values, about 100,000 elements at a time."""
        shape = self._dataset.shape
        step = max(1, 100_000 // max(prod(shape[1:]), 1))
        rest = [slice(0, end) for end in shape[1:]]
        regions = [(slice(n, n + step), *rest) for n in range(0, shape[0], step)] if shape else [()]
        return (self._raw(part) for region in regions for part in self._stored_parts(region))


def _fixed_size(dtype: DType, blocks: Iterable[Array]) -> DType:
    """Return `dtype` with each text field as wide as its longest value in the resolved `blocks`."""

    def of(part: DType, values: Array) -> DType:
        if part.names is not None:
            return np.dtype([(name, of(part[name], values[name])) for name in part.names])
        if part.kind != "O":
            return part
        return np.dtype((str, max(map(len, values.ravel()), default=0) or 1))

    return reduce(np.promote_types, (of(dtype, b) for b in blocks), of(dtype, np.empty(0, dtype)))


def address_of(identifier: Any) -> int:
    return int(h5py.h5o.get_info(identifier).addr)
