"""Reads the groups and datasets of an HDF5 file, including netCDF-4's conventions."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  # It registers LZ4, bitshuffle and the other common filters.
import numpy as np

from zarrbase.formats import keys
from zarrbase.formats.metadata.portable import FILL_VALUE
from zarrbase.transfer.data_files import hdf5_ranges
from zarrbase.transfer.data_files.access import DataFile
from zarrbase.transfer.data_files.dimensions import DimensionNames
from zarrbase.transfer.data_files.hdf5_values import DatasetValues, Paths, address_of, attribute
from zarrbase.transfer.data_files.netcdf import default_fill
from zarrbase.transfer.data_files.nodes import FileNode, Variable
from zarrbase.transfer.report import Report, UnsupportedError, brief

# These attributes name a dataset's dimensions. `dimension_names` replaces them.
_SCALES = {"DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS"}
_OF_A_SCALE = {"CLASS", "NAME"}
_NETCDF = {"_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict", "_NCProperties"}
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_SHADOWED = "_nc4_non_coord_"  # A variable that has a dimension's name, but is not its coordinate.
_ENUM, _LINK = "enum_labels", "hdf5_link"


def walk(file: DataFile, report: Report, exits: ExitStack) -> Iterator[FileNode]:
    opened = exits.enter_context(h5py.File(file.opened(), "r"))
    return _Walk(file, opened, report).group(opened, "", ())


class _Walk:
    def __init__(self, source: DataFile, file: Any, report: Report) -> None:
        self._source, self._report, self._names = source, report, DimensionNames()
        self._lengths: dict[str, int] = {}  # The length of each netCDF dimension, by its path.
        self._paths = Paths(file, {address_of(file["/"].id): "/"})
        datasets: list[Any] = []

        def visit(name: Any, item: Any) -> None:
            self._paths.by_address[address_of(item.id)] = f"/{name}"
            if isinstance(item, h5py.Dataset):
                datasets.append(item)

        file.visititems(visit)
        self._dimensions = {int(d.attrs["_Netcdf4Dimid"]): d for d in datasets if _is_dimension(d)}
        self._is_netcdf = any(
            not _NETCDF.isdisjoint(item.attrs) or _is_bare_dimension(item)
            for item in (file, *datasets)
        )
        for dataset in datasets if self._is_netcdf else ():
            for scale, length in zip(self._scales(dataset), dataset.shape or (), strict=True):
                if scale is not None:
                    self._lengths[scale.name] = max(self._lengths.get(scale.name, 0), length)

    def group(self, group: Any, path: str, above: tuple[Any, ...]) -> Iterator[FileNode]:
        yield FileNode(path, self._attributes(group, path))
        for name in group:
            inner = keys.join(path, str(name).removeprefix(_SHADOWED * self._is_netcdf))
            try:
                item = self._member(group, name, inner, (*above, group))
                if isinstance(item, h5py.SoftLink):
                    target = posixpath.normpath(posixpath.join(group.name, item.path))
                    yield _soft_link(target, inner)
                elif isinstance(item, h5py.Group):
                    yield from self.group(item, inner, (*above, group))
                elif item is not None:
                    yield self._dataset(item, inner)
            except UnsupportedError as error:
                self._report.leave_out(inner, str(error))
            except (OSError, TypeError, KeyError, ValueError, RuntimeError) as error:
                self._report.leave_out(inner, f"it cannot be read: {brief(error)}")

    def _member(self, group: Any, name: Any, path: str, above: tuple[Any, ...]) -> Any:
        if not isinstance(name, str) or keys.is_metadata_key(name):
            raise UnsupportedError("its name is not valid for a Zarr node")
        if isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
            raise UnsupportedError(f"it is an external link to {link.path} in {link.filename}")
        if isinstance(link, h5py.SoftLink):
            return link
        if (item := group[name]) in above:
            raise UnsupportedError("it is a hard link to a group that contains it")
        if isinstance(item, h5py.Datatype):
            self._report.note(path, "skipped: it is a named type, and holds no values")
            for own in item.attrs:
                self._report.leave_out(f"{path}@{own}", "it belongs to a named type")
            return None
        return None if _is_bare_dimension(item) else item

    def _dataset(self, dataset: Any, path: str) -> FileNode:
        if dataset.shape is None:
            self._report.note(path, "it has a null dataspace, and becomes an array of length 0")
            dtype = np.dtype("u1") if dataset.dtype.hasobject else dataset.dtype.base
            own, fill = self._names.complete(path, [None], [0]), np.zeros((), dtype)[()]
            empty = Variable([0], dtype, None, fill, lambda _: np.empty(0, dtype), None, own)
            return FileNode(path, self._attributes(dataset, path), empty)
        if dataset.is_virtual or dataset.external:
            raise UnsupportedError("its values are stored in other files or datasets")
        values = DatasetValues(dataset, self._paths)
        dtype, objects = values.dtype, values.objects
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
        fill = values.fill()
        is_padded = tuple(shape) != dataset.shape
        if is_padded and dtype.kind in "iuf" and FILL_VALUE not in dataset.attrs:
            fill = default_fill(dtype)

        attributes = self._attributes(dataset, path)
        if (labels := h5py.check_enum_dtype(dtype)) and _ENUM not in attributes:
            attributes[_ENUM] = {str(name): int(number) for name, number in labels.items()}
        is_unwritten = not dataset.chunks and not dataset.id.get_storage_size()
        read = partial(values.read, fill)
        stored = values.corners if dataset.chunks else list if is_unwritten else None
        chunks = (*(dataset.chunks or [1] * dataset.ndim), *inner)
        shape, names = [*shape, *inner], [*names, *[None] * len(inner)]
        dimensions = self._names.complete(path, names, shape)
        locate = None if is_unwritten else partial(hdf5_ranges.locate, dataset, self._source, shape)
        variable = Variable(shape, dtype, objects, fill, read, chunks, dimensions, stored, locate)
        return FileNode(path, attributes, variable)

    def _scales(self, dataset: Any) -> list[Any]:
        """Return the dimension scale of each axis, or None for an axis that has none."""
        if "_Netcdf4Coordinates" in dataset.attrs and dataset.is_scale:
            return [self._dimensions.get(int(n)) for n in dataset.attrs["_Netcdf4Coordinates"]]
        if dataset.is_scale and dataset.ndim == 1:
            return [dataset]
        return list(map(_first_scale, dataset.dims)) if dataset.shape else []

    def _attributes(self, owner: Any, path: str) -> dict[str, Any]:
        found = {}
        hidden = _SCALES | _NETCDF if self._is_netcdf else _SCALES
        if self._is_netcdf and _is_scale(owner):
            hidden = hidden | _OF_A_SCALE
        for name in (name for name in owner.attrs if name not in hidden):
            try:
                if labels := h5py.check_enum_dtype(owner.attrs.get_id(name).dtype):
                    named = ", ".join(f"{n} is {label}" for label, n in labels.items())
                    self._report.note(f"{path}@{name}", f"kept as its number, where {named}")
                found[name] = attribute(name, owner.attrs[name], self._paths, self._is_netcdf)
            except (UnsupportedError, OSError, TypeError, ValueError) as error:
                self._report.leave_out(f"{path}@{name}", brief(error))
        return found


def _soft_link(target: str, path: str) -> FileNode:
    text = Variable([], np.dtype(object), "string", "", lambda _: np.array(target, object))
    return FileNode(path, {_LINK: "soft"}, text)


def _is_bare_dimension(item: Any) -> bool:
    title = item.attrs.get("NAME") if _is_scale(item) else None
    return isinstance(title, bytes) and title.startswith(_BARE_DIMENSION)


def _is_dimension(dataset: Any) -> bool:
    return "_Netcdf4Dimid" in dataset.attrs and bool(dataset.is_scale)


def _is_scale(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and bool(item.is_scale)


def _first_scale(dimension: Any) -> Any:
    with suppress(RuntimeError):  # Its scale has been deleted.
        return dimension[0] if len(dimension) else None
    return None
