"""Converts the groups and variables of an HDF5 or netCDF file to a Zarr v3 tree."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from zarrbase import limits
from zarrbase.errors import InvalidError, SetupError
from zarrbase.formats import keys
from zarrbase.formats.checksums import stamp_of
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.portable import FILL_VALUE, MISSING_VALUE, float_for_xarray
from zarrbase.transfer.report import Report, UnsupportedError, brief
from zarrbase.transfer.sources.file_nodes import FileNode, Variable
from zarrbase.transfer.sources.files import signature_of
from zarrbase.transfer.trees import Tree, Value
from zarrbase.transfer.v2_to_v3 import arrays, v2types
from zarrbase.transfer.v2_to_v3.arrays import Coder, Encoded, Position
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array
from zarrbase.values.typed import Attributes

_CHUNK_BYTES = limits.MIB  # A smaller chunk is doubled until it has this size.


def read_file(file: Path, report: Report, exits: ExitStack) -> Tree:
    """Return the file as a tree. Raises InvalidError if it is neither HDF5 nor netCDF."""
    try:
        if signature_of(file).startswith(b"CDF"):
            from zarrbase.transfer.sources.netcdf import walk
        else:
            from zarrbase.transfer.sources.hdf5 import walk
    except ImportError:
        raise SetupError(
            f"{file} is not a folder or a zip file. For HDF5 and netCDF, install zarrbase[hdf5]"
        ) from None
    tree, chunks_of = Tree(stamp_of(file.stat())), {}
    for node in walk(file, report, exits):
        try:
            key = keys.check_key(keys.join(node.path, keys.ZARR_JSON))
            content: dict[str, Any] = {"zarr_format": 3, "node_type": "group"}
            if node.variable:
                content, chunks_of[node.path] = _array(node.path, node.variable)
                _mend_fill_value(node, node.variable.dtype, report)
            tree.documents[key] = Document(key, "", content).replacing(_attributes(node, report))
        except (UnsupportedError, InvalidError) as error:
            chunks_of.pop(node.path, None)
            report.leave_out(node.path, str(error))
    tree.values = lambda: chain.from_iterable(
        chunks_of[p]() for p in sorted(chunks_of, key=keys.prefix_of)
    )
    return tree


def _attributes(node: FileNode, report: Report) -> Attributes:
    found = Attributes({})
    for name, value in node.attributes.items():
        try:
            one = Attributes.of({name: value})
        except InvalidError as error:
            report.leave_out(f"{node.path}@{name}", str(error).partition(": ")[2])
        else:
            found.plain.update(one.plain)
            found.types.update(one.types)
    return found


def _mend_fill_value(node: FileNode, dtype: DType, report: Report) -> None:
    """Convert or rename a `_FillValue` attribute that xarray would refuse.

    In v3, xarray refuses a whole group if one array's `_FillValue` does not fit its data type.
    """
    attributes = node.attributes
    if (fill := attributes.get(FILL_VALUE)) is None or dtype.kind not in "iufcS":
        return
    if dtype.kind == "S":
        if isinstance(fill, bytes) and fill.isascii():
            attributes[FILL_VALUE] = fill.rstrip(b"\0").decode()
        return
    kind, is_single = np.asarray(fill).dtype.kind, np.ndim(fill) == 0
    if is_single and dtype.kind == "c" and kind in "iufc":
        attributes[FILL_VALUE] = list(map(float_for_xarray, (np.real(fill), np.imag(fill))))
    elif not (is_single and kind in "biuf" and (dtype.kind == "f" or np.isfinite(fill))):
        masks = kind in "iuf" and np.size(fill) > 1 and MISSING_VALUE not in attributes
        name = MISSING_VALUE if masks else f"original{FILL_VALUE}"
        attributes[name] = attributes.pop(FILL_VALUE)
        report.note(f"{node.path}@{FILL_VALUE}", f"renamed {name}, as it is not one {dtype}")


def _array(path: str, variable: Variable) -> tuple[dict[str, Any], Callable[[], Iterator[Value]]]:
    shape, chunks = variable.shape, _chunk_shape(variable)
    content = arrays.structure(shape, chunks, variable.dtype, variable.objects, variable.fill)
    content |= {"dimension_names": list(variable.dimensions)} if any(variable.dimensions) else {}
    coder = Coder(content)

    def load(position: Position) -> Array:
        values = variable.read(coder.region(position))
        return values if variable.objects else values.astype(v2types.little(variable.dtype))

    def positions() -> Iterable[Position]:
        if variable.corners is None:
            return product(
                *(range(-(-end // step)) for end, step in zip(shape, chunks, strict=True))
            )
        inside = (c for c in variable.corners() if all(map(int.__lt__, c, shape, strict=False)))
        return {tuple(map(int.__floordiv__, corner, chunks, strict=False)) for corner in inside}

    try:
        # Read one chunk, to find a missing filter while the array can still be left out.
        for position in positions():
            load(position)
            break
    except (OSError, RuntimeError, ValueError) as error:
        raise UnsupportedError(f"it cannot be read: {brief(error)}") from None
    size = prod(chunks) * variable.dtype.itemsize
    return content, lambda: Encoded(path, coder, load, False).values(positions(), size)


def _chunk_shape(variable: Variable) -> list[int]:
    """Choose a multiple of the file's own chunk shape, so that each chunk is decoded once."""
    shape, item = variable.shape, 64 if variable.objects else variable.dtype.itemsize
    chunks = list(variable.chunks or [1] * len(shape))
    for axis in reversed(range(len(shape))):
        while prod(chunks) * item < _CHUNK_BYTES and chunks[axis] < shape[axis]:
            chunks[axis] *= 2
        chunks[axis] = max(min(chunks[axis], shape[axis]), 1)
    return chunks
