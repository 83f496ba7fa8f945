"""The classic netCDF formats. netCDF-4 is HDF5."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from zarrbase.errors import InvalidError
from zarrbase.formats.portable import FILL_VALUE
from zarrbase.transfer.arrays import Region
from zarrbase.transfer.foreign import Node, Variable
from zarrbase.transfer.report import Report, brief
from zarrbase.values.elements import Array

_library = threading.Lock()  # It is not safe for threads.


def walk(file: Path, report: Report, exits: ExitStack) -> Iterator[Node]:
    try:
        dataset = exits.enter_context(netCDF4.Dataset(file))
    except OSError as error:
        raise InvalidError(f"cannot read {file} as netCDF: {brief(error)}") from None
    dataset.set_auto_maskandscale(False)
    dataset.set_auto_chartostring(False)
    # The library reads zeros past the end of a file.
    if (
        sum(int(v.size) * v.dtype.itemsize for v in dataset.variables.values())
        > file.stat().st_size
    ):
        raise InvalidError(f"{file} is cut short: it is smaller than its variables")
    yield Node("", _attributes(dataset))
    for name, variable in dataset.variables.items():
        attributes = _attributes(variable)
        yield Node(name, attributes, _variable(variable, attributes.get(FILL_VALUE)))


def text_of(data: bytes) -> str | bytes:
    """netCDF's text has no stated encoding. What is not UTF-8 stays bytes."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _attributes(holder: Any) -> dict[str, Any]:
    # Latin-1 gives the bytes back as they are.
    found = {name: holder.getncattr(name, encoding="latin-1") for name in holder.ncattrs()}
    return {n: text_of(v.encode("latin-1")) if isinstance(v, str) else v for n, v in found.items()}


def _variable(variable: Any, fill: Any) -> Variable:
    def read(region: Region) -> Array:
        with _library:
            return np.asarray(variable[region or ...], variable.dtype)

    fill = fill if isinstance(fill, variable.dtype.type) else np.zeros((), variable.dtype)[()]
    return Variable(variable.shape, variable.dtype, None, fill, read, None, variable.dimensions)
