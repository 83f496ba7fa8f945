"""HDF5 files, and netCDF-4's conventions within them."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  # It registers LZ4, bitshuffle and the other common filters.
import numpy as np

from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.portable import FILL_VALUE
from zarrbase.transfer.arrays import Position, Region
from zarrbase.transfer.foreign import Node, Variable
from zarrbase.transfer.netcdf import default_fill, text_of
from zarrbase.transfer.report import Report, Unfit, brief
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array

# These say which dimensions a dataset has, which `dimension_names` takes over.
_SCALES = {"DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS"}
_OF_A_SCALE = {"CLASS", "NAME"}
_NETCDF = {"_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict", "_NCProperties"}
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_SHADOWED = "_nc4_non_coord_"  # A variable that has a dimension's name, but is not its coordinate.
_ENUM = "enum_labels"


def walk(file: Path, report: Report, exits: ExitStack) -> Iterator[Node]:
    try:
        opened = exits.enter_context(h5py.File(file, "r"))
    except OSError as error:
        if not h5py.is_hdf5(file):
            raise InvalidError(f"{file} is no folder, zip file, HDF5 file or netCDF file") from None
        raise InvalidError(f"cannot read {file} as HDF5: {brief(error)}") from None
    yield from _Walk(opened, file.suffix.lower() in (".nc", ".nc4"), report).group(opened, "", ())


class _Walk:
    def __init__(self, file: Any, is_netcdf: bool, report: Report) -> None:
        self._report, self._is_netcdf = report, is_netcdf or "_NCProperties" in file.attrs
        self._lengths: dict[str, int] = {}  # Of netCDF's dimensions, by their paths.
        datasets: list[Any] = []
        file.visititems(
            lambda _, item: datasets.append(item) if isinstance(item, h5py.Dataset) else None
        )
        self._dimensions = {int(d.attrs["_Netcdf4Dimid"]): d for d in datasets if _is_dimension(d)}
        self._is_netcdf |= bool(self._dimensions)
        for dataset in datasets if self._is_netcdf else ():
            for scale, length in zip(self._scales(dataset), dataset.shape or (), strict=True):
                if scale is not None:
                    self._lengths[scale.name] = max(self._lengths.get(scale.name, 0), length)

    def group(self, group: Any, path: str, above: tuple[Any, ...]) -> Iterator[Node]:
        yield Node(path, self._attributes(group, path))
        for name in group:
            inner = keys.join(path, str(name).removeprefix(_SHADOWED * self._is_netcdf))
            try:
                item = self._member(group, name, inner, (*above, group))
                if isinstance(item, h5py.Group):
                    yield from self.group(item, inner, (*above, group))
                elif item is not None:
                    yield self._dataset(item, inner)
            except Unfit as error:
                self._report.leave_out(inner, str(error))
            except (OSError, TypeError, KeyError, ValueError, RuntimeError) as error:
                self._report.leave_out(inner, f"it cannot be read: {brief(error)}")

    def _member(self, group: Any, name: Any, path: str, above: tuple[Any, ...]) -> Any:
        if not isinstance(name, str) or keys.is_metadata_key(name):
            raise Unfit("its name cannot be a node's")
        if isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
            raise Unfit(f"it is a link to {link.path} in another file, {link.filename}")
        if isinstance(link, h5py.SoftLink):
            raise Unfit(f"it is a link to {link.path}, and Zarr has no links")
        if (item := group[name]) in above:
            raise Unfit("it is a link to a group that it lies in")
        if isinstance(item, h5py.Datatype):
            self._report.note(path, "skipped: it is a named type, and holds no values")
            for attribute in item.attrs:
                self._report.leave_out(f"{path}@{attribute}", "it belongs to a named type")
            return None
        title = item.attrs.get("NAME") if self._is_netcdf and _is_scale(item) else None
        return None if isinstance(title, bytes) and title.startswith(_BARE_DIMENSION) else item

    def _dataset(self, dataset: Any, path: str) -> Node:
        if dataset.shape is None:
            raise Unfit("it has a null dataspace, which Zarr lacks")
        if dataset.is_virtual or dataset.external:
            raise Unfit("its values lie in other files or datasets")
        dtype, objects = dataset.dtype.base, _objects(dataset)
        scales, inner = self._scales(dataset), dataset.dtype.shape
        # A netCDF variable is as long as its unlimited dimension, whatever has been written to it.
        shape = [
            self._lengths.get(scale.name, end) if scale is not None else end
            for scale, end in zip(scales, dataset.shape, strict=True)
        ]
        names = [
            dimension.label or (None if scale is None else keys.name_of(scale.name))
            for dimension, scale in zip(dataset.dims, scales, strict=True)
        ]
        fill = _fill(dataset, objects)
        if (
            tuple(shape) != dataset.shape
            and dtype.kind in "iuf"
            and FILL_VALUE not in dataset.attrs
        ):
            fill = default_fill(dtype)

        attributes = self._attributes(dataset, path)
        if (labels := h5py.check_enum_dtype(dtype)) and _ENUM not in attributes:
            attributes[_ENUM] = {str(name): int(number) for name, number in labels.items()}
        is_unwritten = not dataset.chunks and not dataset.id.get_storage_size()
        read = partial(_read, dataset, objects, fill)
        stored = partial(_corners, dataset) if dataset.chunks else list if is_unwritten else None
        chunks = (*(dataset.chunks or [1] * dataset.ndim), *inner)
        dimensions = [*names, *[None] * len(inner)]
        variable = Variable(
            [*shape, *inner], dtype, objects, fill, read, chunks, dimensions, stored
        )
        return Node(path, attributes, variable)

    def _scales(self, dataset: Any) -> list[Any]:
        """The dataset that stands for each of its dimensions, or None."""
        if "_Netcdf4Coordinates" in dataset.attrs and dataset.is_scale:
            return [self._dimensions.get(int(n)) for n in dataset.attrs["_Netcdf4Coordinates"]]
        if dataset.is_scale and dataset.ndim == 1:
            return [dataset]
        return list(map(_first_scale, dataset.dims)) if dataset.shape else []

    def _attributes(self, holder: Any, path: str) -> dict[str, Any]:
        found = {}
        hidden = _SCALES | _NETCDF if self._is_netcdf else _SCALES
        if self._is_netcdf and _is_scale(holder):
            hidden = hidden | _OF_A_SCALE
        for name in (name for name in holder.attrs if name not in hidden):
            try:
                if _has_references(dtype := holder.attrs.get_id(name).dtype):
                    raise Unfit("it holds references, which Zarr lacks")
                if labels := h5py.check_enum_dtype(dtype):
                    named = ", ".join(f"{n} is {label}" for label, n in labels.items())
                    self._report.note(f"{path}@{name}", f"kept as its number, where {named}")
                value = holder.attrs[name]
                if isinstance(value, h5py.Empty):
                    value = b"" if value.dtype.kind == "S" else np.empty(0, value.dtype)
                found[name] = _as_netcdf(value) if self._is_netcdf else value
            except (Unfit, OSError, TypeError, ValueError) as error:
                self._report.leave_out(f"{path}@{name}", brief(error))
        return found


def _read(dataset: Any, objects: str | None, fill: Any, region: Region) -> Array:
    """The region may reach past what the dataset holds."""
    held = np.empty([part.stop - part.start for part in region], dataset.dtype.base)
    held[...] = fill
    own = tuple(
        slice(p.start, min(p.stop, end)) for p, end in zip(region, dataset.shape, strict=False)
    )
    if all(part.start < part.stop for part in own):
        found = (dataset.asstr("utf-8") if objects == "string" else dataset)[own]
        held[tuple(slice(0, part.stop - part.start) for part in own)] = found
    return held


def _corners(dataset: Any) -> list[Position]:
    found, inner = list[Position](), [0] * len(dataset.dtype.shape)
    dataset.id.chunk_iter(lambda info: found.append((*info.chunk_offset, *inner)))
    return found


def _is_dimension(dataset: Any) -> bool:
    return "_Netcdf4Dimid" in dataset.attrs and bool(dataset.is_scale)


def _is_scale(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and bool(item.is_scale)


def _first_scale(dimension: Any) -> Any:
    with suppress(RuntimeError):  # Its scale has been deleted.
        return dimension[0] if len(dimension) else None
    return None


def _as_netcdf(value: Any) -> Any:
    """netCDF has no scalar attributes, and its library gives an array of one as one."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO" and value.size != 1:
        return [_as_netcdf(item) if isinstance(item, bytes) else item for item in value.ravel()]
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.ravel()[0]
    return text_of(bytes(value)) if isinstance(value, bytes) else value


def _has_references(dtype: DType) -> bool:
    inner = [dtype[name] for name in dtype.names or ()] or [h5py.check_vlen_dtype(dtype.base)]
    parts = (part for part in inner if isinstance(part, np.dtype))
    return bool(h5py.check_ref_dtype(dtype.base)) or any(map(_has_references, parts))


def _objects(dataset: Any) -> str | None:
    dtype = dataset.dtype.base
    if _has_references(dtype):
        raise Unfit("it holds references, which Zarr lacks")
    if dtype.kind != "O":
        return None
    if h5py.check_string_dtype(dtype) is None:
        raise Unfit("it holds lists of varying length, which Zarr lacks")
    # Whatever encoding a file states, its text may be any bytes.
    step = max(1, 100_000 * len(dataset) // max(dataset.size, 1)) if dataset.shape else 1
    for start in range(0, len(dataset) if dataset.shape else 1, step):
        some = np.ravel(
            np.array(dataset[start : start + step] if dataset.shape else dataset[()], "O")
        )
        if isinstance(text_of(b" ".join(some)), bytes):
            return "bytes"
    return "string"


def _fill(dataset: Any, objects: str | None) -> Any:
    if objects is None:
        is_plain = not dataset.dtype.shape and not dataset.dtype.hasobject
        return dataset.fillvalue if is_plain else np.zeros((), dataset.dtype.base)[()]
    data = dataset.fillvalue or b""
    return data.decode(errors="replace") if objects == "string" else data
