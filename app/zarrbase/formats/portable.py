"""Documents for readers that have no zarrbase: strict JSON, and the types that it lacks."""

import base64
import json
import math
import struct
from typing import Any

from xxhash import xxh3_64_hexdigest

from zarrbase.errors import InvalidError
from zarrbase.formats import documents, keys
from zarrbase.formats.documents import Document
from zarrbase.formats.rewriting import spelling
from zarrbase.values import jsontext
from zarrbase.values.misfit import Budget
from zarrbase.values.typed import Attributes

TYPES = "zarrbase_types"  # The member of a document in which release 0.1.0 exported types.
FILL_VALUE = "_FillValue"


def float_for_xarray(number: float) -> str:
    """How xarray spells a float `_FillValue` in v3."""
    return base64.b64encode(struct.pack("<d", number)).decode()


def with_readable_fill(key: str, text: str) -> str:
    """Spell a v3 array's `_FillValue` as xarray does. Its older versions refuse a plain float."""
    if FILL_VALUE not in text or keys.name_of(key) != keys.ZARR_JSON:
        return text
    content = json.loads(text)
    fill = (attributes := documents.attributes_in(key, content)).get(FILL_VALUE)
    if content.get("node_type") != "array" or (spelled := _fill_for_xarray(content, fill)) is None:
        return text
    attributes[FILL_VALUE] = spelled
    return jsontext.dumps(content)


def with_own_fill(old: Document, new: Document) -> Document:
    """`new`, with the `_FillValue` of `old` if its writer has only sent back what it was shown."""
    if old.kind != "array" or FILL_VALUE not in old.attributes.plain:
        return new
    shown = _fill_for_xarray(old.content, old.attributes.plain[FILL_VALUE])
    if shown is None or new.attributes.plain.get(FILL_VALUE) != shown:
        return new
    return new.replacing(new.attributes.patched(old.attributes.only([FILL_VALUE]), []))


def _fill_for_xarray(array: dict[str, Any], fill: Any) -> Any:
    """None if it needs no other spelling, or has none."""
    data_type = str(array.get("data_type"))
    if data_type.startswith("complex"):
        parts = fill if isinstance(fill, list) and len(fill) == 2 else [fill, 0]
        return list(map(float_for_xarray, parts)) if all(map(_is_float, parts)) else None
    is_needed = data_type.startswith("float") or (type(fill) is float and not math.isfinite(fill))
    return float_for_xarray(fill) if is_needed and _is_float(fill) else None


def _is_float(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1 << 1000)


def types_member(original: Attributes, shown: dict[str, Any]) -> dict[str, Any] | None:
    """What brings back the typed attributes from those that are `shown` in strict JSON."""
    entries = {}
    for name in dict.fromkeys([*original.types, *original.plain.keys() & {FILL_VALUE}]):
        entry = {"type": original.types.get(name), "check": _check(shown[name])}
        value = json.loads(jsontext.strict(jsontext.dumps(original.plain[name])))
        if spelling(value) != spelling(shown[name]):
            entry["value"] = value
        if entry["type"] or "value" in entry:
            entries[name] = entry
    return {"attributes": entries} if entries else None


def with_types(holder: Document, member: Any) -> Document:
    """`holder` with the types in an exported member, where the attribute has not changed since."""
    plain, types = dict(holder.attributes.plain), dict(holder.types)
    try:
        for name, entry in member["attributes"].items():
            if name in plain and entry["check"] == _check(plain[name]):
                plain[name] = entry.get("value", plain[name])
                types |= {name: entry["type"]} if entry["type"] else {}
    except TypeError, KeyError, AttributeError:
        raise InvalidError("they are not as an export writes them") from None
    return holder.replacing(Attributes.of(Attributes(plain, types).values(budget=Budget())))


def _check(value: Any) -> str:
    return xxh3_64_hexdigest(spelling(value).encode())
