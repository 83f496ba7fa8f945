"""Documents for readers that have no zarrbase: strict JSON, with types in a member they ignore."""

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

TYPES = "zarrbase_types"
FILL_VALUE = "_FillValue"


def float_for_xarray(number: float) -> str:
    """How xarray spells a float `_FillValue` in v3."""
    return base64.b64encode(struct.pack("<d", number)).decode()


def with_readable_fill(key: str, text: str) -> str:
    """Strict JSON would turn a v3 array's `_FillValue` of NaN into text, which xarray refuses."""
    if FILL_VALUE not in text or keys.name_of(key) != keys.ZARR_JSON:
        return text
    content = json.loads(text)
    fill = (attributes := documents.attributes_in(key, content)).get(FILL_VALUE)
    if content.get("node_type") != "array" or type(fill) is not float or math.isfinite(fill):
        return text
    attributes[FILL_VALUE] = float_for_xarray(fill)
    return jsontext.dumps(content)


def types_member(original: Attributes, shown: dict[str, Any]) -> dict[str, Any]:
    """What brings back the typed attributes from those that are `shown` in strict JSON."""
    entries = {}
    for name, described in original.types.items():
        entries[name] = {"type": described, "check": _check(shown[name])}
        value = json.loads(jsontext.strict(jsontext.dumps(original.plain[name])))
        if spelling(value) != spelling(shown[name]):
            entries[name]["value"] = value
    return {"must_understand": False, "attributes": entries}


def with_types(holder: Document, member: Any) -> Document:
    """`holder` with the types in an exported member, where the attribute has not changed since."""
    plain, types = dict(holder.attributes.plain), dict(holder.types)
    try:
        for name, entry in member["attributes"].items():
            if name in plain and entry["check"] == _check(plain[name]):
                plain[name], types[name] = entry.get("value", plain[name]), entry["type"]
    except TypeError, KeyError, AttributeError:
        raise InvalidError(f"its {TYPES} is not as an export writes it") from None
    return holder.replacing(Attributes.of(Attributes(plain, types).values(budget=Budget())))


def _check(value: Any) -> str:
    return xxh3_64_hexdigest(spelling(value).encode())
