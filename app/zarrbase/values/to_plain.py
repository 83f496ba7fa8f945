"""Splits a value into plain JSON and the type that JSON cannot express.

See docs/reference/encodings.md.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from zarrbase import limits
from zarrbase.values import datatypes, elements, numpy_scalars, python_scalars
from zarrbase.values.elements import Array
from zarrbase.values.validation import Budget, ValidationFailure, shown, too_deep

type Type = dict[str, Any]
type Flat = tuple[Any, Type | None]

TUPLE = "python.tuple"
OBJECTS = "python.object"
_STRINGS = np.dtypes.StringDType()


def flatten(value: Any, budget: Budget, depth: int = 0) -> Flat:
    """Return the plain value and its type, which is None if JSON represents the value exactly.

    NaN and the infinities stay floats, and get a type. Raises ValidationFailure for a value that
    cannot be stored.
    """
    kind = type(value)
    if kind is str:
        return elements.checked_text(value), None
    if value is None or kind is bool or (kind is float and math.isfinite(value)):
        return value, None
    if kind is int and abs(value) <= python_scalars.LARGEST_NUMBER:
        return value, None
    if kind is list:
        return _list(value, budget, deeper(depth))
    if kind is dict or isinstance(value, Mapping):
        return _mapping(value, budget, deeper(depth))
    if kind is tuple:
        return _container(list(value), {"data_type": TUPLE}, budget, depth)
    if scalar := python_scalars.SCALARS.get(kind):
        return scalar.to_plain(value), {"data_type": scalar.name}
    if kind in numpy_scalars.NAMES and math.isfinite(number := value.item()):
        return number, {"data_type": numpy_scalars.NAMES[kind]}
    if (fixed := as_fixed_size(value)) is not None:
        return _fixed_size(value, *fixed, budget)
    if kind is np.ndarray and value.dtype in (_STRINGS, object):
        budget.spend(value.shape, 1)
        outer: Type = {"data_type": "string" if value.dtype == _STRINGS else OBJECTS}
        outer |= {"shape": list(value.shape)}
        flat, described = _container(value.reshape(-1).tolist(), outer, budget, depth)
        return elements.nest(flat, value.shape), described
    if (native := python_scalars.from_pandas(value)) is not value:
        return flatten(native, budget, depth)
    name = f"array of {value.dtype}" if kind is np.ndarray else kind.__qualname__
    raise ValidationFailure(
        f"a value of type {name} cannot be stored; convert it to a Python or numpy value"
    )


def as_fixed_size(value: Any) -> tuple[Array, Type] | None:
    """Return `value` as an array with its type, or None if its elements have no fixed size."""
    kind = type(value)
    if kind in python_scalars.VIA_NUMPY:
        return np.array(value), {"data_type": python_scalars.VIA_NUMPY[kind]}
    is_scalar = isinstance(value, np.generic) and kind.__module__ == "numpy"
    if not (is_scalar or kind is np.ndarray) or value.dtype.kind in "OT":
        return None
    if is_scalar and value.dtype.itemsize == 0:
        return np.ndarray((), value.dtype, b""), datatypes.describe(value.dtype)
    described = datatypes.describe(value.dtype)
    return np.asarray(value), described if is_scalar else described | {"shape": list(value.shape)}


def check_name(name: Any) -> str:
    if not isinstance(name, str):
        raise ValidationFailure(f"the key {shown(name)} is not text")
    return elements.checked_text(str.__str__(name) if type(name) is not str else name)


def deeper(depth: int) -> int:
    if depth >= limits.NESTING_DEPTH + 2:  # A request's own envelope takes two levels.
        raise too_deep()
    return depth + 1


def _fixed_size(value: Any, array: Array, described: Type, budget: Budget) -> Flat:
    budget.spend(array.shape, array.dtype.itemsize)
    if array.ndim:
        parts = len(array.dtype.names or ()) or 2 * (array.dtype.kind == "c")
        lists = sum(math.prod(array.shape[:axis]) for axis in range(array.ndim))
        budget.count(array.size * (parts or 1), lists + array.size * bool(parts))
    # Convert string scalars directly, since an array's elements lose their trailing NULs.
    if type(value) is np.str_:
        return elements.checked_text(str.__str__(value)), described
    if type(value) is np.bytes_:
        return elements.to_base64(value), described
    if elements.needs_exact_bytes(array):
        described["exact"] = elements.to_base64(elements.to_bytes(array))
    return elements.to_plain(array), described


def _mapping(value: Mapping[Any, Any], budget: Budget, depth: int) -> Flat:
    plain, members = {}, {}
    for key, member in value.items():
        name = key if type(key) is str and key.isascii() else check_name(key)
        try:
            plain[name], described = flatten(member, budget, depth)
        except ValidationFailure as failure:
            raise failure.inside(name) from None
        if described:
            members[name] = described
    return plain, {"members": members} if members else None


def _list(value: list[Any], budget: Budget, depth: int) -> Flat:
    if len(value) > 8 and python_scalars.is_plain_list(value):
        return value, None
    plain, items = [], {}
    for index, item in enumerate(value):
        try:
            flat, described = flatten(item, budget, depth)
        except ValidationFailure as failure:
            raise failure.inside(index) from None
        plain.append(flat)
        if described:
            items[str(index)] = described
    if not items:
        return plain, None
    is_uniform = len(items) == len(value) and all(item == items["0"] for item in items.values())
    return plain, {"each": items["0"]} if is_uniform else {"items": items}


def _container(items: list[Any], outer: Type, budget: Budget, depth: int) -> Flat:
    plain, inner = _list(items, budget, deeper(depth))
    return plain, outer | (inner or {})
