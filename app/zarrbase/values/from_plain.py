"""Restores a typed value from its plain JSON and its type. This is the inverse of `to_plain.py`."""

from typing import Any

import numpy as np

from zarrbase.values import datatypes, elements, numpy_scalars, python_scalars
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array
from zarrbase.values.to_plain import OBJECTS, TUPLE, Type, deeper
from zarrbase.values.validation import Budget, ValidationFailure, not_a, shown

_TYPE_MEMBERS = {"data_type", "shape", "endian", "exact", "members", "items", "each"}


def restore(plain: Any, described: Any, budget: Budget, depth: int = 0) -> Any:
    """Return the typed value for the JSON value `plain` and the type `described`.

    A bare data type is accepted as a type. For a fixed-size type, `plain` may be the raw bytes.
    Raises ValidationFailure if the type is malformed or the value does not fit it.
    """
    if described is None:
        return plain
    described = _as_type(described)
    if "members" in described:
        return _mapping(plain, described["members"], budget, deeper(depth))
    name = described.get("data_type")
    if type(name) is str and len(described) == 1:
        number = numpy_scalars.of_plain(plain, name)
        if number is not None:
            return number
    if not isinstance(name, str | dict | None):
        raise not_a("a data type", name)
    if name is None or name == TUPLE:
        items = _list(plain, described, budget, deeper(depth))
        return tuple(items) if name else items
    shape = datatypes.shape_of(described)
    if name == OBJECTS or (name == "string" and shape is not None):
        return _objects(plain, described, shape or (), budget, deeper(depth))
    if type(name) is str and (
        name in python_scalars.SCALARS_BY_NAME or name in python_scalars.NUMPY_DTYPES
    ):
        if shape is not None:
            raise ValidationFailure(
                f'{name} takes no shape; a list of them has the type {{"each": "{name}"}}'
            )
        if name in python_scalars.NUMPY_DTYPES:
            return _array(plain, described, (), python_scalars.NUMPY_DTYPES[name], budget).item()
        return python_scalars.SCALARS_BY_NAME[name].from_plain(plain)
    return _numpy(plain, described, shape, budget)


def _as_type(described: Any) -> Type:
    if type(described) is str or (type(described) is dict and "name" in described):
        return {"data_type": described}
    if type(described) is not dict or not described or not described.keys() <= _TYPE_MEMBERS:
        raise not_a("a type", described)
    if len(described) > 1 and (described.get("data_type") is None or "members" in described):
        raise not_a("a type", described)
    return described


def _mapping(plain: Any, members: Any, budget: Budget, depth: int) -> dict[str, Any]:
    if type(members) is not dict:
        raise not_a("an object of types", members)
    if type(plain) is not dict:
        raise not_a("an object", plain)
    value = dict(plain)
    for name, described in members.items():
        try:
            if name not in plain:
                raise ValidationFailure("it has a type but no value")
            value[name] = restore(plain[name], described, budget, depth)
        except ValidationFailure as failure:
            raise failure.inside(name) from None
    return value


def _list(plain: Any, described: Type, budget: Budget, depth: int) -> list[Any]:
    if type(plain) is not list:
        raise not_a("a list", plain)
    items = described.get("items", {})
    if type(items) is not dict or not items.keys() <= set(map(str, range(len(plain)))):
        raise not_a(f"an object of types by position, below {len(plain)}", items)
    value = []
    for index, item in enumerate(plain):
        try:
            value.append(restore(item, items.get(str(index), described.get("each")), budget, depth))
        except ValidationFailure as failure:
            raise failure.inside(index) from None
    return value


def _objects(
    plain: Any, described: Type, shape: tuple[int, ...], budget: Budget, depth: int
) -> Array:
    budget.spend(shape, 8)
    flat = elements.unnest(plain, shape)
    try:
        if described["data_type"] == OBJECTS:
            items = _list(flat, described, budget, depth)
            return np.fromiter(items, object, len(items)).reshape(shape)
        return np.array(flat, np.dtypes.StringDType(coerce=False)).astype("T").reshape(shape)
    except ValueError:
        raise not_a(f"a {described['data_type']} array of shape {list(shape)}", plain) from None


def _numpy(plain: Any, described: Type, shape: tuple[int, ...] | None, budget: Budget) -> Any:
    dtype = datatypes.dtype_of(described)
    if shape is None:
        shape = _shape_of_lists(plain, dtype)
    array = _array(plain, described, shape or (), dtype, budget)
    if shape is not None:
        return array
    # Build string scalars directly, since an array's elements lose their trailing NULs.
    if dtype.kind == "S":
        return np.bytes_(plain if type(plain) is bytes else elements.from_base64(plain))
    if dtype.kind == "U":
        return np.str_(plain if type(plain) is str else _text_of(array))
    return array[()]


def _text_of(array: Array) -> str:
    return str(elements.to_plain(array)).ljust(array.dtype.itemsize // 4, "\0")


def _shape_of_lists(plain: Any, dtype: DType) -> tuple[int, ...] | None:
    """Infer a shape from nested lists, since lists given with a scalar's type mean an array."""
    shape: list[int] = []
    while type(plain) is list and len(shape) < 32:
        shape.append(len(plain))
        plain = plain[0] if plain else None
    if dtype.kind == "c" and shape and shape[-1]:
        shape.pop()
    return tuple(shape) or None


def _array(
    plain: Any, described: Type, shape: tuple[int, ...], dtype: DType, budget: Budget
) -> Array:
    budget.spend(shape, dtype.itemsize)
    if type(plain) is bytes:
        return elements.from_bytes(plain, shape, dtype)
    try:
        array = elements.from_plain(plain, shape, dtype)
    except ValueError:
        raise not_a("a shape that numpy can hold", list(shape)) from None
    if "exact" not in described:
        return array
    exact = elements.from_bytes(elements.from_base64(described["exact"]), shape, dtype)
    rounded = elements.from_plain(elements.to_plain(exact), shape, dtype)
    if elements.to_bytes(rounded) != elements.to_bytes(array):
        raise ValidationFailure(f"{shown(plain)} differs from the `exact` bytes of its type")
    return exact
