"""Carries an attribute's type over to its edited value, whose parts may have changed."""

from typing import Any

from zarrbase.values.to_plain import OBJECTS, TUPLE, Type

# The bytes that a character of each kind of text stands for. The last two are written in base64.
_TEXT_BYTES = {"fixed_length_utf32": 4, "null_terminated_bytes": 0.75, "raw_bytes": 0.75}


def fitted(described: Type | None, old: Any, new: Any) -> Type | None:
    """Return the type for the plain value `new`, which was made from `old` of type `described`."""
    if described is None and type(old) is float:
        return {"data_type": "python.float"} if type(new) is int else None
    if old == new and repr(old) == repr(new):
        return described
    data_type = (described := described or {}).get("data_type")
    if data_type is None and isinstance(old, dict) and isinstance(new, dict):
        given, kept = described.get("members", {}), old.keys() & new.keys()
        members = {n: own for n in kept if (own := fitted(given.get(n), old[n], new[n]))}
        return {"members": members} if members else None
    if data_type in (None, TUPLE):
        are_lists = isinstance(old, list) and isinstance(new, list)
        items = _items(described, old, new) if are_lists else {}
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
    each, given, found = described.get("each"), described.get("items", {}), {}
    for number, was in enumerate(_origins(old, new)):
        before = None if was is None else old[was]
        if own := fitted(each or given.get(str(was)), before, new[number]):
            found[str(number)] = own
    return {"items": found} if found else {}


def _origins(old: list[Any], new: list[Any]) -> list[int | None]:
    """Return the old position of each item: that of an equal one, or else of one that is gone."""
    spelled = list(map(repr, old))
    found = [n if spelled[n : n + 1] == [repr(item)] else None for n, item in enumerate(new)]
    free: dict[str, list[int]] = {}
    for n in sorted({*range(len(old))} - {*found}, reverse=True):
        free.setdefault(spelled[n], []).append(n)
    for n, item in enumerate(new):
        if found[n] is None and free.get(repr(item)):
            found[n] = free[repr(item)].pop()
    gone = {n for some in free.values() for n in some}
    fresh = [n for n, was in enumerate(found) if was is None]
    pairs = zip(fresh, sorted(gone) if len(fresh) == len(gone) else fresh, strict=True)
    for n, was in pairs:
        found[n] = was if was in gone else None
    return found


def _texts(value: Any) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []
