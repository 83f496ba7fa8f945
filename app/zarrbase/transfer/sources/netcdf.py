"""Reads the classic netCDF formats. netCDF-4 files are HDF5, and `hdf5.py` reads those."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from zarrbase.errors import InvalidError
from zarrbase.formats.metadata.portable import FILL_VALUE
from zarrbase.transfer.report import Report, brief
from zarrbase.transfer.sources.file_nodes import FileNode, Variable
from zarrbase.transfer.v2_to_v3.arrays import Region
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array

_ITEM_BYTES = {3: 2, 4: 4, 5: 4, 6: 8, 8: 2, 9: 4, 10: 8, 11: 8}  # By type code. Others take 1.
_library = threading.Lock()  # The netCDF library is not thread-safe.


def walk(file: Path, report: Report, exits: ExitStack) -> Iterator[FileNode]:
    try:
        dataset = exits.enter_context(netCDF4.Dataset(file))
    except OSError as error:
        raise InvalidError(f"cannot read {file} as netCDF: {brief(error)}") from None
    dataset.set_auto_maskandscale(False)
    dataset.set_auto_chartostring(False)
    # The library would silently read zeros past the end of a truncated file.
    if (missing := _length(file, dataset) - file.stat().st_size) > 0:
        raise InvalidError(f"{file} is cut short: it lacks {missing:,} bytes of its variables")
    yield FileNode("", _attributes(dataset))
    for name, variable in dataset.variables.items():
        attributes = _attributes(variable)
        yield FileNode(name, attributes, _variable(variable, attributes.get(FILL_VALUE)))


def text_of(data: bytes) -> str | bytes:
    """Decode UTF-8, or return the bytes if that fails. netCDF text has no declared encoding."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def default_fill(dtype: DType) -> Any:
    """Return the value that the netCDF library reads where nothing was written."""
    return dtype.type(netCDF4.default_fillvals.get(dtype.str[1:], 0))


def _length(file: Path, dataset: Any) -> int:
    """Return the file size that the header implies: the offset at which the last value ends.

    Variables that have an unlimited dimension are interleaved, one record at a time.
    """
    fixed, records = [0], []
    for variable, begin in zip(dataset.variables.values(), _begins(file), strict=True):
        is_record = variable.ndim > 0 and variable.get_dims()[0].isunlimited()
        size = prod(variable.shape[is_record:]) * variable.dtype.itemsize
        if not is_record:
            fixed.append(begin + size)
        elif len(variable):
            records.append((begin, size, len(variable)))
    step = sum(size + -size % 4 * (len(records) > 1) for _, size, _ in records)
    return max(fixed + [begin + (count - 1) * step + size for begin, size, count in records])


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


def _variable(variable: Any, fill: Any) -> Variable:
    def read(region: Region) -> Array:
        with _library:
            return np.asarray(variable[region or ...], variable.dtype)

    fill = fill if isinstance(fill, variable.dtype.type) else np.zeros((), variable.dtype)[()]
    return Variable(variable.shape, variable.dtype, None, fill, read, None, variable.dimensions)
