"""Gets and sets the part of an attribute that a field names."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from zarrbase.errors import InvalidError
from zarrbase.query.fields import Field
from zarrbase.sheets.cells import flat
from zarrbase.values.to_plain import Flat
from zarrbase.values.typed import Attributes


def is_top(field: Field) -> bool:
    return field.positions == ((),)


def steps_of(field: Field) -> tuple[str | int, ...]:
    return tuple(_steps_of(field.names, field.positions))


def get(attributes: Attributes, field: Field) -> Flat | None:
    """Return None if the part is absent. Raises InvalidError if it could not be set."""
    name = field.names[0]
    if is_top(field):
        return attributes.flat(name)
    value: Any = _typed(attributes, name)
    steps = _steps_of(field.names, field.positions)
    for count, step in enumerate(steps):
        is_list = type(value) is not dict and (
            isinstance(value, list | tuple) or np.ndim(value) > 0
        )
        if isinstance(step, int) and not (is_list and -len(value) <= step < len(value)):
            raise InvalidError(f"{steps[count - 1]} has no item [{step}]")
        if isinstance(step, str) and not isinstance(value, dict):
            what = "a list, so the column needs a position such as [0]" if is_list else "no object"
            raise InvalidError(f"{steps[count - 1]} is {what}")
        if isinstance(step, str) and step not in value:
            if any(isinstance(later, int) for later in steps[count:]):
                raise InvalidError(f"there is no list at {step}")
            return None
        value = value[step]
    return flat(value)


def put(attributes: Attributes, field: Field, new: Flat) -> None:
    """Change the attributes in place, but none of the values in them. `get` must have passed."""
    name = field.names[0]
    if not is_top(field):
        if new[1] or name in attributes.types:
            value = Attributes({"": new[0]}, {"": new[1]} if new[1] else {}).values()[""]
            new = flat(
                _with(_typed(attributes, name), _steps_of(field.names, field.positions), value)[
                    name
                ]
            )
        else:
            new = (
                _with(_typed(attributes, name), _steps_of(field.names, field.positions), new[0])[
                    name
                ],
                None,
            )
    attributes.plain[name] = new[0]
    if new[1] is None:
        attributes.types.pop(name, None)
    else:
        attributes.types[name] = new[1]


def _typed(attributes: Attributes, name: str) -> dict[str, Any]:
    """Return attributes in which this one has its types."""
    return attributes.only([name]).values() if name in attributes.types else attributes.plain


@lru_cache(maxsize=1024)
def _steps_of(names: tuple[str, ...], positions: tuple[tuple[int, ...], ...]) -> list[str | int]:
    steps: list[str | int] = []
    for name, own in zip(names, positions, strict=True):
        steps += [name, *own]
    return steps


def _with(outer: Any, steps: Sequence[str | int], value: Any) -> Any:
    if not steps:
        return value
    changed: Any = list(outer) if isinstance(outer, tuple) else outer.copy()
    inner = outer.get(steps[0], {}) if isinstance(outer, dict) else outer[steps[0]]
    item = _with(inner, steps[1:], value)
    if isinstance(outer, np.ndarray):
        changed = outer.astype(_type_with(outer.dtype, np.shape(inner), item))
    changed[steps[0]] = item
    return tuple(changed) if isinstance(outer, tuple) else changed


def _type_with(dtype: np.dtype[Any], shape: tuple[int, ...], item: Any) -> np.dtype[Any]:
    """Return the type of an array that takes an item, which numpy would cut or cast silently."""
    if isinstance(item, list | tuple) or np.shape(item) != shape:
        raise InvalidError(f"the value must have the array's type, and the shape {list(shape)}")
    own = np.asarray(item).dtype
    if dtype.kind + own.kind in ("UU", "SS", "TU"):
        return np.promote_types(dtype, own)
    if own.name != dtype.name:
        raise InvalidError(f"an array of {dtype.name} cannot hold {own.name}")
    return dtype
