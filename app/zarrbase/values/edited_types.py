"""Carries an attribute's type over to its edited value, whose parts may have changed."""

from typing import Any

from zarrbase.values.to_plain import OBJECTS, TUPLE, Type

# The bytes that a character of each kind of text stands for. The last two are written in base64.
_TEXT_BYTES = {"fixed_length_utf32": 4, "null_terminated_bytes": 0.75, "raw_bytes": 0.75}


def fitted(described: Type | None, old: Any, new: Any) -> Type | None:
    """Return the type for the plain value `new`, which was made from `old` of type `described`."""
    if described is None or old == new:
        return described
    data_type = described.get("data_type")
    if "members" in described:
        given = described["members"].items() if isinstance(new, dict) else ()
        members = {n: own for n, t in given if n in new and (own := fitted(t, old[n], new[n]))}
        return {"members": members} if members else None
    if data_type in (None, TUPLE):
        items = _items(described, old, new) if isinstance(new, list) else {}
        return ({"data_type": data_type} if data_type else {}) | items or None
    if data_type == OBJECTS:
        return described
    found = {name: part for name, part in described.items() if name not in ("exact", "shape")}
    return sized(found, new) | ({"shape": shape_of(new, found)} if "shape" in described else {})


def sized(described: Type, value: Any) -> Type:
    """Give a type of fixed-length text or bytes the length that a value needs."""
    given = described["data_type"]
    name, own = (given["name"], given["configuration"]) if isinstance(given, dict) else (given, {})
    if not isinstance(name, str) or name not in _TEXT_BYTES:
        return described
    padding = "" if _TEXT_BYTES[name] > 1 else "="
    longest = int(max(len(t.rstrip(padding)) for t in [*_texts(value), ""]) * _TEXT_BYTES[name])
    least = own.get("length_bytes", 0) if name != "raw_bytes" else 0
    return described | {
        "data_type": {"name": name, "configuration": {"length_bytes": max(longest, least)}}
    }


def shape_of(value: Any, described: Type) -> list[int]:
    """Return the shape of nested lists, as an array of this type."""
    shape = []
    while isinstance(value, list):
        shape.append(len(value))
        value = value[0] if value else None
    name = described.get("data_type")
    name = str(name.get("name") if isinstance(name, dict) else name)
    # The innermost lists of complex numbers are pairs of real and imaginary parts.
    return shape[:-1] if "complex" in name or "clongdouble" in name else shape


def _items(described: Type, old: list[Any], new: list[Any]) -> Type:
    """Return the types of a list's items. If its length has changed, items are found by value."""
    each, given, found = described.get("each"), described.get("items", {}), {}
    for number, item in enumerate(new):
        was = number if len(old) == len(new) else old.index(item) if item in old else None
        if own := fitted(each or given.get(str(was)), old[was or 0] if old else None, item):
            found[str(number)] = own
    return {"items": found} if found else {}


def _texts(value: Any) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []
