"""Compares a document's attributes across a rewrite, and keeps the types of unchanged ones."""

import json
import marshal
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from zarrbase.formats.metadata.documents import Document
from zarrbase.values import jsontext
from zarrbase.values.to_plain import OBJECTS, Type
from zarrbase.values.typed import Attributes

_SORTED = json.JSONEncoder(sort_keys=True, check_circular=False)


def carry_types(old: Document, new: Document, saw_strict_json: bool) -> Document:
    """Return `new`, with the old type of each attribute that its writer did not change."""
    before, after = old.attributes, new.attributes
    kept = [name for name in before.types if name in after.plain]
    same = {name for name in kept if spelling(before.plain[name]) == spelling(after.plain[name])}
    # Through strict JSON and another language, NaN comes back as text and 1.0 may come back as 1.
    respelled = [
        name
        for name in kept
        if saw_strict_json
        and name not in same
        and _meaning(before.plain[name]) == _meaning(after.plain[name])
    ]
    types = after.types | {name: before.types[name] for name in kept if name in same}
    if not respelled:
        return replace(new, types=types, source=None)
    restored = Attributes(after.plain, types).patched(before.only(respelled), [])
    return replace(new.replacing(restored), consolidated=new.consolidated)


def spelling(value: Any) -> str:
    """Return canonical JSON for comparing plain values.

    Unlike `==`, it distinguishes 1 from 1.0 and true, and makes NaN equal to NaN.
    """
    return _SORTED.encode(value)


def changed_names(old: Attributes, new: Attributes) -> Iterator[str]:
    """Yield the names of the attributes that were removed, added, or changed in value or type."""
    yield from (name for name in old.plain if name not in new.plain)
    for name, value in new.plain.items():
        described = new.types.get(name)
        is_comparable = name in old.plain and old.types.get(name) == described
        if not (is_comparable and is_same(old.plain[name], value, described)):
            yield name


def is_same(before: Any, after: Any, described: Type | None) -> bool:
    """Whether two plain values of one type are the same."""
    if before is after:
        return True
    # In Python, True == 1. Only `spelling` tells them apart, and it is slow for a large value.
    is_typed_array = described and "shape" in described and described["data_type"] != OBJECTS
    if isinstance(after, str) or is_typed_array:
        return bool(before == after)
    if marshal.dumps(before, 2) == marshal.dumps(after, 2):
        return True
    return before == after and spelling(before) == spelling(after)


def _meaning(value: Any) -> str:
    def number(text: str) -> float | int:
        return int(parsed) if (parsed := float(text)).is_integer() else parsed

    return spelling(json.loads(jsontext.strict(json.dumps(value)), parse_float=number))
