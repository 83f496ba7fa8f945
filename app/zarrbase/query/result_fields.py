"""Extracts the value of a field from a search result, for display."""

from functools import lru_cache
from typing import Any

import numpy as np

from zarrbase.errors import QueryError
from zarrbase.formats import keys
from zarrbase.query import parser
from zarrbase.query.fields import Field
from zarrbase.values.printing import as_printed
from zarrbase.values.typed import Attributes

STRUCTURE_COLUMNS = "path", "kind", "dtype", "shape"
_parse = lru_cache(maxsize=256)(parser.parse_field)


def pick_typed(node: dict[str, Any], attributes: dict[str, Any], name: str) -> Any:
    """Return a field's value as `pick` does, but with its type, and None if it is absent."""
    field = Field(name, None, (name,)) if name in attributes else _field(name)
    return _followed(field, attributes if field.names else _structure(node), None)


def pick(node: dict[str, Any], name: str) -> Any:
    """Return a field's plain value: a list if the field passes through one, or "" if absent.

    `name` is an attribute's literal name, or a field. Raises QueryError.
    """
    attributes = Attributes(node["attributes"], node["types"])
    if name in node.get("fields", ()) and name not in attributes.plain:
        found = [item["value"] for item in node["fields"][name]]
        return found if len(found) > 1 else found[0] if found else ""
    field = Field(name, None, (name,)) if name in attributes.plain else _field(name)
    top = as_printed(attributes.only([field.names[0]])) if field.names else _structure(node)
    return _followed(field, top, "")


def row_of(node: dict[str, Any], picked: list[Any]) -> list[Any]:
    """Return a search result as a table's row: its `STRUCTURE_COLUMNS`, and then `picked`."""
    shape = "" if node.get("shape") is None else node["shape"]
    return [node["path"] or "/", node["kind"], node.get("dtype") or "", shape, *picked]


def _structure(node: dict[str, Any]) -> dict[str, Any]:
    shape = node.get("shape")
    derived = {"name": keys.name_of(node["path"]), "ndim": None if shape is None else len(shape)}
    return {name: value for name, value in (node | derived).items() if value is not None}


def _followed(field: Field, top: dict[str, Any], absent: Any) -> Any:
    values: list[Any] = [top]
    names, is_several = field.names or (field.key[1:],), False
    for step, place in zip(names, field.positions or [()] * len(names), strict=False):
        is_several |= any(isinstance(value, list) for value in values)
        values = [v[step] for v in _flat(values) if isinstance(v, dict) and step in v]
        for index in place:
            lists = (v for v in values if isinstance(v, list) or np.ndim(v))
            values = [v[index] for v in lists if -len(v) <= index < len(v)]
    return absent if not values else values if is_several else values[0]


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
