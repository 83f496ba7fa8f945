"""What becomes of attribute types when a client that knows none rewrites a document."""

import json
from dataclasses import replace
from typing import Any

from zarrbase.formats.documents import Document
from zarrbase.values import jsontext
from zarrbase.values.typed import Attributes


def carry_types(old: Document, new: Document, saw_strict_json: bool) -> Document:
    """`new`, with the type of each attribute of `old` that its writer left alone."""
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
    """Equal for equal plain values. Unlike `==`, it tells 1 from 1.0 and true, and NaN is NaN."""
    return json.dumps(value, sort_keys=True)


def _meaning(value: Any) -> str:
    def number(text: str) -> float | int:
        return int(parsed) if (parsed := float(text)).is_integer() else parsed

    return spelling(json.loads(jsontext.strict(json.dumps(value)), parse_float=number))
