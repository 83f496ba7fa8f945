"""Adapts documents for readers that do not have zarrbase, and reverses those adaptations.

Such readers get strict JSON and a `_FillValue` that xarray accepts. An export records the attribute
types separately, so that an import can restore them.
"""

import base64
import json
import math
import struct
from typing import Any

from xxhash import xxh3_64_hexdigest

from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents, nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.rewrites import spelling
from zarrbase.values import jsontext
from zarrbase.values.typed import Attributes

TYPES = "zarrbase_types"  # The member of a document in which release 0.1.0 exported types.
FILL_VALUE, MISSING_VALUE = "_FillValue", "missing_value"
_TEXT_TYPES = ("string", "fixed_length_utf32", "null_terminated_bytes")


def float_for_xarray(number: float) -> str:
    """Encode a float `_FillValue` as xarray does in v3: the base64 of its eight bytes."""
    return base64.b64encode(struct.pack("<d", number)).decode()


def with_readable_fill(key: str, text: str) -> str:
    """Return a document's text with a v3 array's `_FillValue` as older xarray accepts it too."""
    if FILL_VALUE not in text or keys.name_of(key) != keys.ZARR_JSON:
        return text
    if (shown := _fill_for_xarray(content := json.loads(text))) is None:
        return text
    attributes = content["attributes"] | shown
    kept = attributes if FILL_VALUE in shown else documents.without(attributes, FILL_VALUE)
    return jsontext.dumps(content | {"attributes": kept})


def with_own_fill(old: Document, new: Document) -> Document:
    """Return `new`, with the stored `_FillValue` if its writer only sent back the adapted one."""
    shown, given = _fill_for_xarray(old.content), new.attributes
    if shown is None or any(given.plain.get(n) != shown.get(n) for n in {*shown, FILL_VALUE}):
        return new
    return new.replacing(
        given.patched(old.attributes.only([FILL_VALUE]), [*shown.keys() - {FILL_VALUE}])
    )


def _fill_for_xarray(array: dict[str, Any]) -> dict[str, Any] | None:
    """Return the attributes to show in place of `_FillValue`, or None to leave it as it is."""
    attributes = documents.attributes_in(keys.ZARR_JSON, array)
    if array.get("node_type") != "array" or FILL_VALUE not in attributes:
        return None
    fill, data_type = attributes[FILL_VALUE], nodes.name_of(array.get("data_type")) or ""
    if data_type in _TEXT_TYPES:  # xarray refuses any _FillValue here, but masks by missing_value.
        return {} if MISSING_VALUE in attributes else {MISSING_VALUE: fill}
    if data_type.startswith("complex"):
        parts = fill if isinstance(fill, list) and len(fill) == 2 else [fill, 0]
        return {FILL_VALUE: [*map(float_for_xarray, parts)]} if all(map(_is_float, parts)) else None
    is_needed = data_type.startswith("float") or (type(fill) is float and not math.isfinite(fill))
    return {FILL_VALUE: float_for_xarray(fill)} if is_needed and _is_float(fill) else None


def _is_float(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1 << 1000)


def types_member(original: Attributes, shown: dict[str, Any]) -> dict[str, Any] | None:
    """Return the record that restores the typed attributes from those `shown` in strict JSON."""
    entries: dict[str, Any] = {}
    for name in dict.fromkeys([*original.types, *original.plain.keys() & {FILL_VALUE}]):
        entry = {"type": original.types.get(name), "check": _check(shown.get(name))}
        value = json.loads(jsontext.strict(jsontext.dumps(original.plain[name])))
        if name not in shown or spelling(value) != spelling(shown[name]):
            entry["value"] = value
        if entry["type"] or "value" in entry:
            entries[name] = entry
    for name in shown.keys() - original.plain.keys():
        entries[name] = {"is_added": True, "check": _check(shown[name])}
    return {"attributes": entries} if entries else None


def with_types(document: Document, member: Any) -> Document:
    """Return the document with the types from an exported record, the result of `types_member`.

    An attribute that has changed since the export does not get its type back.
    """
    plain, types = dict(document.attributes.plain), dict(document.types)
    try:
        for name, entry in member["attributes"].items():
            if entry["check"] != _check(plain.get(name)):
                continue
            if entry.get("is_added"):
                del plain[name]
            elif name in plain or "value" in entry:
                plain[name] = entry.get("value", plain.get(name))
                types |= {name: entry["type"]} if entry["type"] else {}
    except TypeError, KeyError, AttributeError:
        raise InvalidError("they are not in the format that an export writes") from None
    return document.replacing(Attributes.of(Attributes(plain, types).values()))


def _check(value: Any) -> str:
    return xxh3_64_hexdigest(spelling(value).encode())
