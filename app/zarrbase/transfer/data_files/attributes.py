"""Converts the attributes of a data file's node to typed attributes that xarray accepts."""

from typing import Any

import numpy as np

from zarrbase.errors import InvalidError
from zarrbase.formats.metadata.portable import FILL_VALUE, MISSING_VALUE, float_for_xarray
from zarrbase.transfer.data_files.nodes import FileNode
from zarrbase.transfer.report import Report
from zarrbase.values.datatypes import DType
from zarrbase.values.typed import Attributes


def of(node: FileNode, report: Report) -> Attributes:
    """Return a node's attributes. Those that cannot be stored are left out, in the report."""
    given, found = dict(node.attributes), Attributes({})
    if node.variable:
        _mend_fill_value(node.path, given, node.variable.dtype, report)
    for name, value in given.items():
        try:
            one = Attributes.of({name: value})
        except InvalidError as error:
            report.leave_out(f"{node.path}@{name}", str(error).partition(": ")[2])
        else:
            found.plain.update(one.plain)
            found.types.update(one.types)
    return found


def _mend_fill_value(path: str, attributes: dict[str, Any], dtype: DType, report: Report) -> None:
    """Convert or rename a `_FillValue` attribute that xarray would refuse.

    In v3, xarray refuses a whole group if one array's `_FillValue` does not fit its data type.
    """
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
        report.note(f"{path}@{FILL_VALUE}", f"renamed {name}, as it is not one {dtype}")
