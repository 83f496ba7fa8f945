"""Reads the classic netCDF formats. netCDF-4 files are HDF5, and `hdf5.py` reads those."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import compress
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import netCDF4
import numpy as np

from zarrbase.errors import InvalidError
from zarrbase.formats.metadata.portable import FILL_VALUE
from zarrbase.transfer.data_files.access import DataFile
from zarrbase.transfer.data_files.nodes import FileNode, Variable
from zarrbase.transfer.data_files.ranges import Contiguous, codecs_for
from zarrbase.transfer.report import Report
from zarrbase.transfer.v2_to_v3.arrays import Region
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array

_ITEM_BYTES = {3: 2, 4: 4, 5: 4, 6: 8, 8: 2, 9: 4, 10: 8, 11: 8}  # By type code. Others take 1.
_library = threading.Lock()  # The netCDF library is not thread-safe.


def walk(file: DataFile, report: Report, exits: ExitStack) -> Iterator[FileNode]:
    path = Path(file.location) if file.is_local else _download(file, exits)
    dataset = exits.enter_context(netCDF4.Dataset(path))
    dataset.set_auto_maskandscale(False)
    dataset.set_auto_chartostring(False)
    blocks = _blocks(path, dataset)
    # The library would silently read zeros past the end of a truncated file.
    ends = (offsets[-1] + size for offsets, size in blocks if offsets)
    if (missing := max(ends, default=0) - file.size) > 0:
        raise InvalidError(
            f"{file.location} is cut short: it lacks {missing:,} bytes of its variables"
        )
    yield FileNode("", _attributes(dataset))
    for (name, variable), block in zip(dataset.variables.items(), blocks, strict=True):
        attributes = _attributes(variable)
        locate = partial(_locate, file, variable.shape, variable.dtype, *block)
        yield FileNode(name, attributes, _variable(variable, attributes.get(FILL_VALUE), locate))


def text_of(data: bytes) -> str | bytes:
    """Decode UTF-8, or return the bytes if that fails. netCDF text has no declared encoding."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def default_fill(dtype: DType) -> Any:
    """Return the value that the netCDF library reads where nothing was written."""
    return dtype.type(netCDF4.default_fillvals.get(dtype.str[1:], 0))


def _download(file: DataFile, exits: ExitStack) -> Path:
    """Copy an object to a temporary file, since the library reads only those."""
    path = Path(exits.enter_context(TemporaryDirectory(prefix="zarrbase-")), "file.nc")
    with path.open("wb") as copy:
        copy.writelines(file.source.pieces(file.value("", 0, file.size)))
    return path


def _blocks(file: Path, dataset: Any) -> list[tuple[range, int]]:
    """Return, for each variable, the offsets of the blocks that hold its values, and their size.

    Variables that have an unlimited dimension are interleaved, with a block for each record.
    """
    variables = list(dataset.variables.values())
    are_records = [v.ndim > 0 and v.get_dims()[0].isunlimited() for v in variables]
    sizes = [
        prod(v.shape[is_record:]) * v.dtype.itemsize
        for v, is_record in zip(variables, are_records, strict=True)
    ]
    records = list(compress(sizes, are_records))
    step = sum(size + -size % 4 * (len(records) > 1) for size in records) or 1
    return [
        (range(begin, begin + step * (len(v) if is_record else 1), step), size)
        for v, is_record, size, begin in zip(
            variables, are_records, sizes, _begins(file), strict=True
        )
    ]


def _locate(
    file: DataFile, shape: tuple[int, ...], dtype: DType, offsets: range, size: int
) -> Contiguous:
    starts = np.array([0, offsets[0]])
    if len(offsets) > 1 and offsets.step != size:
        starts = np.column_stack([np.zeros(len(offsets), int), offsets])
    return Contiguous(shape, dtype.itemsize, codecs_for(dtype.newbyteorder(">")), [file], starts)


def _begins(file: Path) -> Iterator[int]:
    """Yield each variable's offset, parsed from the header since the library does not expose it."""
    with file.open("rb") as header:
        version = header.read(4)[3]

        def number(width: int = 8 if version == 5 else 4) -> int:
            return int.from_bytes(header.read(width))

        def skip(item_bytes: int = 1) -> None:
            length = number() * item_bytes
            header.seek(length + -length % 4, os.SEEK_CUR)

        def named() -> Iterator[None]:
            number(4)  # The tag that says what the list holds.
            for _ in range(number()):
                skip()
                yield

        def skip_attributes() -> None:
            for _ in named():
                skip(_ITEM_BYTES.get(number(4), 1))

        number()  # The number of records.
        for _ in named():
            number()  # A dimension's length.
        skip_attributes()
        for _ in named():
            skip(8 if version == 5 else 4)  # Its dimensions.
            skip_attributes()
            number(4), number()  # Its type and size.
            yield number(4 if version == 1 else 8)


def _attributes(owner: Any) -> dict[str, Any]:
    # Latin-1 preserves the raw bytes, which are then decoded as UTF-8 if possible.
    found = {name: owner.getncattr(name, encoding="latin-1") for name in owner.ncattrs()}
    return {n: text_of(v.encode("latin-1")) if isinstance(v, str) else v for n, v in found.items()}


def _variable(variable: Any, fill: Any, locate: Callable[[], Contiguous]) -> Variable:
    def read(region: Region) -> Array:
        with _library:
            return np.asarray(variable[region or ...], variable.dtype)

    fill = fill if isinstance(fill, variable.dtype.type) else np.zeros((), variable.dtype)[()]
    shape, names = variable.shape, variable.dimensions
    return Variable(shape, variable.dtype, None, fill, read, None, names, None, locate)
