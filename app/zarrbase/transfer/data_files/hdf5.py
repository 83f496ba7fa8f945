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
from zarrbase.transfer.data_files.netcdf import default_fill, text_of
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
    found = _Walk(file, opened, report)
    return found.group(found.root, "", ())


class _Object:
    """A group, a dataset or a named type. h5py is slow, so each fact is asked of it only once."""

    def __init__(self, path: str, item: Any) -> None:
        self.path, self.item, self.names = path, item, list(item.attrs)
        self.is_dataset = isinstance(item, h5py.Dataset)
        self.is_scale = self.is_dataset and "CLASS" in self.names and bool(item.is_scale)
        is_empty = self.is_scale and "NAME" in self.names and not item.id.get_storage_size()
        title = item.attrs["NAME"] if is_empty else None
        self.is_bare_dimension = isinstance(title, bytes) and title.startswith(_BARE_DIMENSION)
        self.scales: list[_Object | None] = []  # The dimension scale of each axis that has one.
        self.longest = 0  # For a netCDF dimension, the length of its longest variable.

    def integers(self, name: str) -> list[int]:
        """Read an attribute of integers, in a third of the time that `attrs` takes."""
        found = h5py.h5a.open(self.item.id, name.encode())
        found.read(values := np.empty(found.shape, np.int64), h5py.h5t.NATIVE_INT64)
        return [*map(int, values.flat)]


class _Walk:
    def __init__(self, source: DataFile, file: Any, report: Report) -> None:
        self._source, self._report, self._names = source, report, DimensionNames()
        self.root = _Object("/", file["/"])
        self._objects = {address_of(self.root.item.id): self.root}

        def visit(name: bytes, found: Any) -> None:
            is_dataset = found.type == h5py.h5o.TYPE_DATASET
            item = (
                h5py.Dataset(h5py.h5d.open(file.id, name), readonly=True)
                if is_dataset
                else file[name]
            )
            self._objects[found.addr] = _Object(f"/{text_of(name)!s}", item)

        h5py.h5o.visit(file.id, visit, info=True)
        self._paths = Paths(file, {address: one.path for address, one in self._objects.items()})
        datasets = [one for one in self._objects.values() if one.is_dataset]
        self._dimensions = {
            one.integers("_Netcdf4Dimid")[0]: one
            for one in datasets
            if one.is_scale and "_Netcdf4Dimid" in one.names
        }
        self._is_netcdf = any(
            not _NETCDF.isdisjoint(one.names) or one.is_bare_dimension
            for one in (self.root, *datasets)
        )
        for dataset in datasets:
            dataset.scales = self._scales(dataset)
            for scale, length in zip(dataset.scales, dataset.item.shape or (), strict=True):
                if scale is not None and self._is_netcdf:
                    scale.longest = max(scale.longest, length)

    def group(self, own: _Object, path: str, above: tuple[_Object, ...]) -> Iterator[FileNode]:
        yield FileNode(path, self._attributes(own, path))
        for name in own.item:
            inner = keys.join(path, str(name).removeprefix(_SHADOWED * self._is_netcdf))
            try:
                found = self._member(own.item, name, inner, (*above, own))
                if isinstance(found, str):
                    yield _soft_link(posixpath.normpath(posixpath.join("/", path, found)), inner)
                elif found is not None and found.is_dataset:
                    yield self._dataset(found, inner)
                elif found is not None:
                    yield from self.group(found, inner, (*above, own))
            except UnsupportedError as error:
                self._report.leave_out(inner, str(error))
            except (OSError, TypeError, KeyError, ValueError, RuntimeError) as error:
                self._report.leave_out(inner, f"it cannot be read: {brief(error)}")

    def _member(
        self, group: Any, name: Any, path: str, above: tuple[_Object, ...]
    ) -> _Object | str | None:
        """Return a group's member, the target of a soft link, or None if it is to be skipped."""
        if not isinstance(name, str) or keys.is_metadata_key(name):
            raise UnsupportedError("its name is not valid for a Zarr node")
        if (found := group.id.links.get_info(name.encode())).type != h5py.h5l.TYPE_HARD:
            if isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
                raise UnsupportedError(f"it is an external link to {link.path} in {link.filename}")
            return str(link.path)
        if (member := self._objects[found.u]) in above:
            raise UnsupportedError("it is a hard link to a group that contains it")
        if isinstance(member.item, h5py.Datatype):
            self._report.note(path, "skipped: it is a named type, and holds no values")
            for own in member.names:
                self._report.leave_out(f"{path}@{own}", "it belongs to a named type")
            return None
        return None if member.is_bare_dimension else member

    def _dataset(self, own: _Object, path: str) -> FileNode:
        if (dataset := own.item).shape is None:
            self._report.note(path, "it has a null dataspace, and becomes an array of length 0")
            dtype = np.dtype("u1") if dataset.dtype.hasobject else dataset.dtype.base
            axes, fill = self._names.complete(path, [None], [0]), np.zeros((), dtype)[()]
            empty = Variable([0], dtype, None, fill, lambda _: np.empty(0, dtype), None, axes)
            return FileNode(path, self._attributes(own, path), empty)
        if dataset.is_virtual or dataset.external:
            raise UnsupportedError("its values are stored in other files or datasets")
        values = DatasetValues(dataset, self._paths)
        dtype, objects = values.dtype, values.objects
        scales, inner = own.scales, values.stored_dtype.shape
        # A netCDF variable is as long as its unlimited dimension, whatever has been written to it.
        shape = [
            end if scale is None else scale.longest or end
            for scale, end in zip(scales, dataset.shape, strict=True)
        ]
        names = [keys.name_of(scale.path) if scale else None for scale in scales]
        if "DIMENSION_LABELS" in own.names:
            names = [axis.label or name for axis, name in zip(dataset.dims, names, strict=True)]
        fill = values.fill()
        is_padded = tuple(shape) != dataset.shape
        if is_padded and dtype.kind in "iuf" and FILL_VALUE not in own.names:
            fill = default_fill(dtype)

        attributes, own_chunks = self._attributes(own, path), dataset.chunks
        if (labels := h5py.check_enum_dtype(dtype)) and _ENUM not in attributes:
            attributes[_ENUM] = {str(name): int(number) for name, number in labels.items()}
        is_unwritten = not own_chunks and not dataset.id.get_storage_size()
        read = partial(values.read, fill)
        stored = values.corners if own_chunks else list if is_unwritten else None
        chunks = (*(own_chunks or [1] * dataset.ndim), *inner)
        shape, names = [*shape, *inner], [*names, *[None] * len(inner)]
        dimensions = self._names.complete(path, names, shape)
        locate = None if is_unwritten else partial(hdf5_ranges.locate, dataset, self._source, shape)
        variable = Variable(shape, dtype, objects, fill, read, chunks, dimensions, stored, locate)
        return FileNode(path, attributes, variable)

    def _scales(self, own: _Object) -> list[_Object | None]:
        dataset, count = own.item, len(own.item.shape or ())
        if own.is_scale and count == 1:
            return [own]
        if "_Netcdf4Coordinates" in own.names:
            found = [self._dimensions.get(n) for n in own.integers("_Netcdf4Coordinates")]
            if own.is_scale or (len(found) == count and all(found)):
                return found
        if "DIMENSION_LIST" not in own.names or not count:
            return [None] * count
        return [self._objects.get(_first_scale(dataset, axis)) for axis in range(count)]

    def _attributes(self, own: _Object, path: str) -> dict[str, Any]:
        found, given = {}, own.item.attrs
        hidden = _SCALES | _NETCDF if self._is_netcdf else _SCALES
        if self._is_netcdf and own.is_scale:
            hidden = hidden | _OF_A_SCALE
        for name in (name for name in own.names if name not in hidden):
            try:
                is_integer = getattr(value := given[name], "dtype", np.dtype("f4")).kind in "iu"
                if is_integer and (labels := h5py.check_enum_dtype(given.get_id(name).dtype)):
                    named = ", ".join(f"{n} is {label}" for label, n in labels.items())
                    self._report.note(f"{path}@{name}", f"kept as its number, where {named}")
                found[name] = attribute(name, value, self._paths, self._is_netcdf)
            except (UnsupportedError, OSError, TypeError, ValueError) as error:
                self._report.leave_out(f"{path}@{name}", brief(error))
        return found


def _soft_link(target: str, path: str) -> FileNode:
    text = Variable([], np.dtype(object), "string", "", lambda _: np.array(target, object))
    return FileNode(path, {_LINK: "soft"}, text)


def _first_scale(dataset: Any, axis: int) -> int:
    """Return the address of an axis's first dimension scale, or 0 if it has none."""
    with suppress(RuntimeError):  # Its scale has been deleted.
        if h5py.h5ds.get_num_scales(dataset.id, axis):
            return int(h5py.h5ds.iterate(dataset.id, axis, address_of))
    return 0
