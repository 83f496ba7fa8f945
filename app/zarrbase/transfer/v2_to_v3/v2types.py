"""Parses a v2 array's data type and fill value, and translates them to v3."""

import base64
import warnings
from typing import Any

import numpy as np
from zarr.dtype import parse_dtype

from zarrbase.formats.metadata.portable import float_for_xarray
from zarrbase.transfer.report import UnsupportedError, brief
from zarrbase.values.datatypes import DType

# The first codec of a v2 object array determines its v3 data type.
OBJECT_TYPES = {"vlen-utf8": "string", "vlen-bytes": "bytes", "json2": "json", "msgpack2": "json"}
OBJECT_TYPES["categorize"] = "string"


def native(described: Any) -> DType:
    """Return the numpy dtype for the `dtype` member of a v2 document."""

    def fields(parts: Any) -> Any:
        if isinstance(parts, str):
            return parts
        return [(name, fields(part), *map(tuple, shape)) for name, part, *shape in parts]

    try:
        dtype: DType = np.dtype(fields(described))
    except TypeError, ValueError:
        raise UnsupportedError(f"its dtype {described!r} is not one that numpy knows") from None
    return dtype


def byte_orders(dtype: DType) -> set[str]:
    """Return the byte orders, `little` and `big`, that occur in `dtype` or in its fields."""
    if dtype.names is not None:
        return {order for name in dtype.names for order in byte_orders(dtype[name].base)}
    return {{"<": "little", ">": "big"}[dtype.str[0]]} if dtype.str[0] in "<>" else set()


def little(dtype: DType) -> DType:
    """Return `dtype` as v3 lays it out: little-endian, with no padding between fields."""
    if dtype.names is None:
        return dtype.newbyteorder("<") if dtype.str[0] == ">" else np.dtype(dtype.str)
    for name in dtype.names:
        if dtype[name].shape or dtype[name].hasobject:
            raise UnsupportedError(
                f"its field {name!r} is an array or has no fixed size, which v3 lacks"
            )
    return np.dtype([(name, little(dtype[name])) for name in dtype.names])


def in_v3(dtype: DType, fill: Any) -> tuple[Any, Any]:
    """Return the v3 JSON for a fixed-size data type and for its fill value."""
    try:
        with warnings.catch_warnings(action="ignore"):
            found = parse_dtype(little(dtype), zarr_format=3)
            value = np.array(fill, dtype).astype(little(dtype))[()]
            return found.to_json(zarr_format=3), found.to_json_scalar(value, zarr_format=3)
    except (TypeError, ValueError) as error:
        raise UnsupportedError(f"v3 has no data type for {dtype}: {brief(error)}") from None


def fill_of(spelled: Any, dtype: DType, objects: str | None) -> Any:
    """Return the value that zarr-python reads for a missing chunk, given the v2 `fill_value`.

    Old versions of zarr wrote 0 for any data type.
    """
    try:
        if objects == "json":
            return spelled
        if objects == "string":
            return "" if spelled is None else str(spelled)
        if objects == "bytes":
            return base64.b64decode(spelled or "", validate=True)
        return _scalar(spelled, dtype)
    except TypeError, ValueError, OverflowError:
        raise UnsupportedError(f"its fill_value {spelled!r} does not fit its dtype") from None


def _scalar(spelled: Any, dtype: DType) -> Any:
    if dtype.kind in "mM":
        count = np.iinfo(np.int64).min if spelled in (None, "NaT") else spelled
        return np.array(count, np.int64).view(dtype.newbyteorder("="))[()]
    if spelled is None or (spelled == 0 and dtype.kind in "SUV"):
        return np.zeros((), dtype)[()]
    if dtype.kind in "SV":
        data = base64.b64decode(spelled, validate=True).ljust(dtype.itemsize, b"\0")
        return np.frombuffer(data, dtype).reshape(())[()]
    if dtype.kind == "c" and isinstance(spelled, list):
        real, imaginary = map(float, spelled)
        return dtype.type(complex(real, imaginary))
    value = np.array(spelled, dtype).reshape(())[()]
    if dtype.kind in "biu" and value != (int(spelled) if isinstance(spelled, str) else spelled):
        raise ValueError(spelled)
    return value


def mask_for_xarray(fill: Any, dtype: DType, objects: str | None) -> Any:
    """Return the `_FillValue` that makes xarray mask `fill` in v3, or None if there is none."""
    if objects == "string" or dtype.kind == "U":
        return str(fill)
    if dtype.kind == "S":
        return fill.decode() if fill.isascii() else None
    if dtype.kind == "c":
        return [float_for_xarray(fill.real), float_for_xarray(fill.imag)]
    if dtype.kind == "f":
        return float_for_xarray(fill)
    return fill.item() if dtype.kind in "biu" else None
