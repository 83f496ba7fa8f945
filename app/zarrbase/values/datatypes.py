"""Converts between numpy's fixed-size dtypes and Zarr v3 data types."""

from typing import Any

import numpy as np

from zarrbase.values.validation import ValidationFailure, not_a, shown

type DType = np.dtype[Any]

_NUMBERS = {
    name: np.dtype(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}
_NUMBER_NAMES = {dtype: name for name, dtype in _NUMBERS.items()}
# Zarr has no names for these two. Their format depends on the processor.
_LONG = {"numpy.longdouble": np.dtype("g"), "numpy.clongdouble": np.dtype("G")}
_LONG_FORMAT = {"mantissa_bits": int(np.finfo(np.longdouble).nmant)}
_SIZED = {"U": "fixed_length_utf32", "S": "null_terminated_bytes", "V": "raw_bytes"}
_TIMES = {"M": "numpy.datetime64", "m": "numpy.timedelta64"}
_KINDS = {name: kind for kind, name in (_SIZED | _TIMES).items()}
_DEEPEST_STRUCT = 16


def describe(dtype: DType, depth: int = 0) -> dict[str, Any]:
    """Return the type of `dtype`: its `data_type`, and `endian` if it is big-endian."""
    if dtype.byteorder == ">":
        return {**describe(dtype.newbyteorder("<")), "endian": "big"}
    if dtype in _NUMBER_NAMES:
        return {"data_type": _NUMBER_NAMES[dtype]}
    configuration: dict[str, Any]
    if dtype.names is not None:
        name, configuration = "struct", _describe_struct(dtype, depth)
    elif dtype.kind in _SIZED:
        name, configuration = _SIZED[dtype.kind], {"length_bytes": dtype.itemsize}
    elif dtype.kind in _TIMES:
        unit, scale = np.datetime_data(dtype)
        name, configuration = _TIMES[dtype.kind], {"unit": unit, "scale_factor": scale}
    elif dtype.char in "gG":
        name, configuration = f"numpy.{dtype.type.__name__}", dict(_LONG_FORMAT)
    else:
        raise ValidationFailure(f"the dtype {dtype} has no fixed-size Zarr data type")
    return {"data_type": {"name": name, "configuration": configuration}}


def _describe_struct(dtype: DType, depth: int) -> dict[str, Any]:
    if depth > _DEEPEST_STRUCT:
        raise ValidationFailure(f"structs are nested over the limit of {_DEEPEST_STRUCT} levels")
    layout: Any = dtype.fields
    fields, end = [], 0
    for name in dtype.names or ():
        part, offset, *title = layout[name]
        if title or offset < end:
            raise ValidationFailure(
                f"the field {name!r} has a title, or is out of order in its struct"
            )
        field = {"name": name, **describe(part.base, depth + 1)}
        fields.append(
            field
            | ({"shape": list(part.shape)} if part.shape else {})
            | ({"offset": offset} if offset != end else {})
        )
        end = offset + part.itemsize
    return {"fields": fields} | ({"length_bytes": dtype.itemsize} if dtype.itemsize != end else {})


def dtype_of(described: dict[str, Any]) -> DType:
    """Return the numpy dtype of a type. This is the inverse of `describe`."""
    try:
        return _dtype_of(described, 0)
    except TypeError, ValueError, KeyError, AttributeError, OverflowError:
        raise not_a("a known data type", described.get("data_type")) from None


def _dtype_of(described: dict[str, Any], depth: int) -> DType:
    data_type = described["data_type"]
    name = data_type if isinstance(data_type, str) else data_type["name"]
    configuration = {} if isinstance(data_type, str) else data_type.get("configuration", {})
    order = {"little": "<", "big": ">"}[described.get("endian", "little")]
    kind = _KINDS.get(name, "")
    if name == "struct" and depth <= _DEEPEST_STRUCT:
        return _struct_of(configuration, depth)
    if kind in _TIMES:
        unit, scale = configuration["unit"], _count(configuration.get("scale_factor", 1), 1)
        if not unit.isalpha():
            raise ValueError(unit)
        return np.dtype(f"{order}{kind}8" + ("" if unit == "generic" else f"[{scale}{unit}]"))
    if kind:
        length, rest = divmod(_count(configuration["length_bytes"]), 4 if kind == "U" else 1)
        if rest:
            raise ValueError(rest)
        return np.dtype(f"{order}{kind}{length}")
    if name in _LONG and configuration not in ({}, _LONG_FORMAT):
        raise ValidationFailure(
            f"this machine's {name} has {_LONG_FORMAT}, not {shown(configuration)}"
        )
    dtype = _LONG[name] if name in _LONG else _NUMBERS[name]
    return dtype.newbyteorder(">") if order == ">" else dtype


def _struct_of(configuration: dict[str, Any], depth: int) -> DType:
    layout: Any = {"names": [], "formats": [], "offsets": []}
    end = 0
    for field in configuration["fields"]:
        part = _dtype_of(field, depth + 1)
        if shape := shape_of(field):
            part = np.dtype((part, shape))
        offset = _count(field.get("offset", end), end)
        layout["names"].append(field["name"])
        layout["formats"].append(part)
        layout["offsets"].append(offset)
        end = offset + part.itemsize
    dtype: DType = np.dtype(layout | {"itemsize": _count(configuration.get("length_bytes", end))})
    return dtype


def shape_of(described: dict[str, Any]) -> tuple[int, ...] | None:
    """Return the validated `shape` of a type, or None for a scalar."""
    if (shape := described.get("shape")) is None:
        return None
    is_list = type(shape) is list and len(shape) <= 32
    if not is_list or not all(type(n) is int and 0 <= n < 1 << 62 for n in shape):
        raise not_a("a shape", shape)
    return tuple(shape)


def _count(value: object, least: int = 0) -> int:
    if type(value) is not int or value < least:
        raise ValueError(value)
    return value
