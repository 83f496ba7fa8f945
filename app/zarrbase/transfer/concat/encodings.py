"""Gives the pieces of one variable the same data type, packing, fill values and time units.

Where they differ, the values are decoded by xarray, so they equal those that it reads from the
files.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from zarrbase import limits
from zarrbase.errors import InvalidError, SetupError
from zarrbase.formats.metadata.portable import FILL_VALUE, MISSING_VALUE
from zarrbase.transfer.data_files.nodes import FileNode, Variable
from zarrbase.transfer.report import brief
from zarrbase.transfer.v2_to_v3 import v2types
from zarrbase.transfer.v2_to_v3.arrays import Region
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array

type Nodes = Mapping[str, FileNode]  # The pieces of a variable, by the names of their files.

_PACKING = FILL_VALUE, MISSING_VALUE, "scale_factor", "add_offset", "_Unsigned"
_TIME = "units", "calendar"
_DURATIONS = "days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds"
_USUAL_CALENDARS = "standard", "gregorian", "proleptic_gregorian"
_NOT_A_TIME = np.iinfo(np.int64).min


def harmonized(nodes: Nodes, has_gaps: bool) -> dict[str, FileNode]:
    """Return the nodes with one encoding. A node whose values keep theirs is returned as it is.

    With `has_gaps`, the encoding must have an `absent` value. Raises InvalidError if there is none.
    """
    first = next(iter(nodes.values()))
    _check_alike(nodes)
    if len({repr(time_encoding(node)) for node in nodes.values()}) > 1:
        return _with_one_time_unit(nodes)
    is_same = len(set(map(_signature, nodes.values()))) == 1
    if is_same and not (has_gaps and absent(first) is None):
        return dict(nodes)
    if _variable(first).dtype.kind not in "biufc":
        dtypes = [_variable(node).dtype for node in nodes.values()]
        try:
            dtype = np.result_type(*dtypes)
        except TypeError:
            raise InvalidError(f"{first.path} has different fields in the files") from None
        return {name: _converted(node, dtype, ()) for name, node in nodes.items()}
    kinds = {_signature(node): node for node in nodes.values()}.values()
    dtypes = [_decoded(node, np.zeros((), _variable(node).dtype)).dtype for node in kinds]
    dtype = np.result_type(*dtypes, *([np.float32] if has_gaps else []))
    return {name: _converted(_as_numbers(node), dtype, _PACKING) for name, node in nodes.items()}


def absent(node: FileNode) -> Any:
    """Return the stored value that xarray reads as missing, or None if there is none."""
    variable = _variable(node)
    if variable.dtype.kind not in "biufc":
        return variable.fill
    for name in (FILL_VALUE, MISSING_VALUE):
        given = np.ravel(node.attributes.get(name, []))[:1]
        with np.errstate(all="ignore"):
            if given.size and given.dtype.kind in "iuf":
                [value] = given.astype(variable.dtype)
                if value == given[0] or value != value:
                    return value
    if variable.dtype.kind in "fc":
        return variable.dtype.type(np.nan)
    return _NOT_A_TIME if time_encoding(node) and variable.dtype.str[1:] == "i8" else None


def time_encoding(node: FileNode) -> dict[str, str]:
    """Return the `units` and any `calendar` of a CF time, or nothing for another variable."""
    if not isinstance(units := node.attributes.get("units"), str) or " since " not in units:
        return {}
    return {name: node.attributes[name] for name in _TIME if name in node.attributes}


def label(node: FileNode, value: Any) -> str:
    """Return a value of a coordinate as a person would write it."""
    if encoding := time_encoding(node):
        try:
            import cftime

            return str(
                cftime.num2date(value, encoding["units"], encoding.get("calendar", "standard"))
            )
        except ValueError, OverflowError, ImportError:
            return f"{value} {encoding['units']}"
    return str(value)


def meaning(node: FileNode) -> list[object]:
    """Return what decides, apart from its stored numbers, which values xarray reads from a node."""
    given = node.attributes
    found = [np.asarray(given.get(n)).tolist() for n in ("scale_factor", "add_offset", "_Unsigned")]
    if encoding := time_encoding(node):
        calendar = str(encoding.get("calendar", "standard")).lower()
        return [*found, label(node, 0), label(node, 1), calendar in _USUAL_CALENDARS or calendar]
    return [*found, units] if (units := str(given.get("units"))) in _DURATIONS else found


def comparable(node: FileNode, values: Array) -> Array:
    """Return numbers in a form that does not depend on their type or on their fill value."""
    if values.dtype.kind not in "iuf":
        return values
    is_missing = values != values
    for name in (FILL_VALUE, MISSING_VALUE):
        if (given := np.ravel(node.attributes.get(name, []))).dtype.kind in "iuf":
            is_missing = is_missing | np.isin(values, given)
    if values.dtype.kind != "f" and (abs(values[~is_missing].astype(float)) >= 2**53).any():
        return np.asarray(values, v2types.little(values.dtype))
    numbers = values.astype(float) + 0.0  # The sum makes -0.0 into 0.0.
    return np.asarray(np.where(is_missing, np.nan, numbers), "<f8")


def _as_numbers(node: FileNode) -> FileNode:
    """Drop the attribute by which xarray reads numbers as booleans, since NaN would be True."""
    if str(node.attributes.get("dtype")) != "bool":
        return node
    return replace(node, attributes={n: v for n, v in node.attributes.items() if n != "dtype"})


def _check_alike(nodes: Nodes) -> None:
    """Raise InvalidError for differences that no conversion of the encoding can settle."""

    def kind(node: FileNode) -> str:
        variable = _variable(node)
        is_number = variable.dtype.kind in "biufc"
        name = variable.objects or ("numbers" if is_number else variable.dtype.kind)
        return "times" if time_encoding(node) else {"S": "text", "V": "records"}.get(name, name)

    def units(node: FileNode) -> str | None:
        given = node.attributes.get("units")
        return None if given is None or time_encoding(node) else f"the units {str(given).strip()!r}"

    for describe in (kind, units):
        found = {describe(node): name for name, node in reversed(list(nodes.items()))}
        if len(differing := [(k, name) for k, name in found.items() if k]) > 1:
            both = ", but ".join(f"{what} in {name}" for what, name in differing[:2])
            raise InvalidError(f"{next(iter(nodes.values())).path} has {both}")


def _signature(node: FileNode) -> str:
    packing = [np.asarray(node.attributes[n]) if n in node.attributes else None for n in _PACKING]
    # The type of `scale_factor` decides the type that xarray decodes to.
    values = [p if p is None else p.ravel().tolist() for p in packing]
    types = [None if p is None else p.dtype.str[1:] for p in packing[2:]]
    variable = _variable(node)
    return repr([variable.objects or v2types.little(variable.dtype), values, types])


def _converted(node: FileNode, dtype: DType, dropped: tuple[str, ...]) -> FileNode:
    old = _variable(node)
    is_plain = not any(name in node.attributes for name in dropped)
    if is_plain and (old.objects or v2types.little(old.dtype) == v2types.little(dtype)):
        return node

    def read(region: Region) -> Array:
        return (old.read(region) if is_plain else _decoded(node, old.read(region))).astype(dtype)

    attributes = {name: value for name, value in node.attributes.items() if name not in dropped}
    return FileNode(node.path, attributes, _recoded(old, dtype, read))


def _recoded(old: Variable, dtype: DType, read: Any) -> Variable:
    return replace(old, dtype=dtype, fill=np.zeros((), dtype)[()], read=read, locate=None)


def _decoded(node: FileNode, values: Array, times: Any = False) -> Array:
    """Mask and scale values as xarray does, and with a coder for `times` decode those too."""
    names = (*_PACKING, *_TIME) if times else _PACKING
    if not (attributes := {n: node.attributes[n] for n in names if n in node.attributes}):
        return values
    xarray = _xarray()
    variable = xarray.Variable(["n"], values.ravel(), attributes)
    with warnings.catch_warnings(action="ignore"):
        if times and attributes.keys() <= set(_TIME):
            found = times.decode(variable)  # This saves most of the time for each file.
        else:
            dataset = xarray.Dataset({"v": variable})
            found = xarray.decode_cf(dataset, decode_times=times, decode_timedelta=False)["v"]
        return np.asarray(found.values).reshape(values.shape)


def _with_one_time_unit(nodes: Nodes) -> dict[str, FileNode]:
    """Decode all the times, and encode them as integers: in the first file's units, if those do."""
    xarray, first = _xarray(), next(iter(nodes.values()))
    size = sum(prod(_variable(node).shape) * 8 for node in nodes.values())
    limits.check(f"{first.path}, whose time units differ,", size, limits.CONVERTED_TIME_BYTES)
    for use_cftime in (None, True):
        coder = xarray.coders.CFDatetimeCoder(use_cftime=use_cftime)
        times = {name: _times(name, node, coder) for name, node in nodes.items()}
        kinds = {type(t.flat[0]): name for name, t in reversed(list(times.items())) if t.size}
        if len(kinds) <= 1:
            break
    else:
        both = " and ".join(list(kinds.values())[:2])
        raise InvalidError(f"{first.path} has different calendars in {both}")
    joined = np.concatenate([t.ravel() for t in times.values() if t.size] or [np.empty(0, "M8[s]")])
    encoding = {"calendar": "standard"} | time_encoding(first) | {"dtype": np.dtype("i8")}
    with warnings.catch_warnings(action="ignore"):
        encoded = coder.encode(xarray.Variable(["n"], joined, encoding=encoding))
    numbers, found, start = np.asarray(encoded.values, "i8"), {}, 0
    for name, node in nodes.items():
        own = numbers[start : (start := start + times[name].size)].reshape(times[name].shape)
        attributes = {n: v for n, v in node.attributes.items() if n not in _PACKING}
        variable = _recoded(_variable(node), own.dtype, partial(np.ndarray.__getitem__, own))
        found[name] = FileNode(node.path, attributes | encoded.attrs, variable)
        if _signature(node) == _signature(found[name]) and time_encoding(node) == encoded.attrs:
            found[name] = node
    return found


def _times(name: str, node: FileNode, coder: Any) -> Array:
    variable = _variable(node)
    try:
        return _decoded(node, variable.read(tuple(slice(0, n) for n in variable.shape)), coder)
    except (ValueError, OverflowError) as error:
        raise InvalidError(f"cannot decode {node.path} in {name}: {brief(error)}") from None


def _variable(node: FileNode) -> Variable:
    assert node.variable is not None
    return node.variable


@cache
def _xarray() -> Any:
    try:
        import xarray
    except ImportError:
        raise SetupError(
            "the files differ in their packing or their time units; to join them, install "
            "zarrbase[xarray]"
        ) from None
    return xarray
