"""Extracts the value of a field from a search result, for display."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from zarrbase.errors import QueryError
from zarrbase.formats import keys
from zarrbase.query import parser
from zarrbase.query.fields import Field
from zarrbase.query.index_rows import as_meant
from zarrbase.values.typed import Attributes

_parse = lru_cache(maxsize=256)(parser.parse_field)


def pick(node: dict[str, Any], name: str) -> Any:
    """Return a field's plain value: a list if the field passes through one, or "" if absent.

    `name` is an attribute's literal name, or a field. Raises QueryError.
    """
    attributes = Attributes(node["attributes"], node["types"])
    field = Field(name, None, (name,)) if name in attributes.plain else _field(name)
    if field.names:
        values = [as_printed(attributes.only([field.names[0]]))]
    else:
        shape = node.get("shape")
        derived = {
            "name": keys.name_of(node["path"]),
            "ndim": None if shape is None else len(shape),
        }
        values = [{k: v for k, v in (node | derived).items() if v is not None}]
    names = field.names or (field.key[1:],)
    places = field.place.split("/") if field.place else [""] * len(names)
    is_several = False
    for step, place in zip(names, places, strict=True):
        is_several |= any(isinstance(value, list) for value in values)
        values = [v[step] for v in _flat(values) if isinstance(v, dict) and step in v]
        for index in map(int, re.findall(r"\d+", place)):
            values = [v[index] for v in values if isinstance(v, list) and index < len(v)]
    return "" if not values else values if is_several else values[0]


def _field(name: str) -> Field:
    """Parse a field. Text that does not parse, such as `beam energy`, is an attribute's name."""
    try:
        return _parse(name)
    except QueryError:
        if name.startswith("@"):
            raise
        return Field(name, None, (name,))


def _flat(values: list[Any]) -> list[Any]:
    return [item for v in values for item in (_flat(v) if isinstance(v, list) else [v])]


def as_printed(attributes: Attributes) -> Any:
    """Return the plain values, with short floats as they print: a float32 0.1 becomes 0.1."""

    def printed(plain: Any, value: Any) -> Any:
        if isinstance(value, np.float16 | np.float32):
            return as_meant(value)
        if isinstance(value, float):
            return float(value)
        if isinstance(value, dict):
            return {name: printed(plain[name], member) for name, member in value.items()}
        if (
            isinstance(plain, list)
            and isinstance(value, list | tuple | np.ndarray)
            and np.iterable(value)
        ):
            return list(map(printed, plain, value, strict=False))
        return plain

    return printed(attributes.plain, attributes.values())
