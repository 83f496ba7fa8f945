"""Zarr's metadata documents: zarr.json, and v2's .zarray, .zgroup and .zattrs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from zarrbase import limits
from zarrbase.errors import InvalidError, InvalidValueError
from zarrbase.formats import keys
from zarrbase.values import jsontext
from zarrbase.values.to_plain import TUPLE, Type
from zarrbase.values.typed import Attributes
from zarrbase.values.validation import Budget

CONSOLIDATED = "consolidated_metadata"
# The client of release 0.1.0 adds this member to a document. It is never stored.
RECEIPT = "zarrbase_receipt"

_ENVELOPE_ITEMS = 1000  # Room for a message's envelope, so that any stored document can be sent.
_NUMERIC = ("bool", "int", "uint", "float", "complex", "tuple")

Kind = Literal["array", "group"]


@dataclass(frozen=True)
class Document:
    """A metadata document. `text` is what is stored, and `content` is `text` parsed.

    `types` has the types of its attributes. Its `structure` is everything but the attributes.
    """

    key: str
    text: str
    content: dict[str, Any]
    types: dict[str, Type] = field(default_factory=dict)
    # True if the writer included consolidated metadata, which is never stored.
    consolidated: bool = False
    source: Mapping[str, Any] | None = field(default=None, compare=False)  # See Attributes.

    @cached_property
    def kind(self) -> Kind | None:
        """The kind of node that this document defines, or None if it defines none."""
        name = keys.name_of(self.key)
        if name == keys.ZARR_JSON:
            node_type = self.content.get("node_type")
            return node_type if node_type in ("array", "group") else None
        return "array" if name == keys.ZARRAY else "group" if name == keys.ZGROUP else None

    @property
    def attributes(self) -> Attributes:
        return Attributes(attributes_in(self.key, self.content), self.types, self.source)

    @property
    def structure(self) -> dict[str, Any]:
        return with_attributes(self.key, self.content, None)

    @cached_property
    def structure_text(self) -> str:
        return jsontext.dumps(self.structure)

    @cached_property
    def attributes_text(self) -> str:
        return jsontext.dumps(attributes_in(self.key, self.content))

    @property
    def compact(self) -> tuple[str, str]:
        """A value that is equal for documents that differ only in white space."""
        return self.structure_text, self.attributes_text

    @cached_property
    def types_text(self) -> str:
        return jsontext.dumps(self.types) if self.types else "{}"

    def values(self) -> dict[str, Any]:
        """Return the content, with each attribute restored to its original type."""
        if not self.types:
            return self.content
        return with_attributes(self.key, self.content, self.attributes.values())

    def replacing(self, attributes: Attributes) -> Document:
        """Return a copy with these attributes instead. Raises LimitError if it is too large."""
        content = with_attributes(self.key, self.content, attributes.plain)
        new = _document(self.key, content, attributes.types, None)
        vars(new)["structure_text"] = self.structure_text  # A write needs both, and they are equal.
        return new


def attributes_in(key: str, content: dict[str, Any]) -> dict[str, Any]:
    """Return the user's attributes from the content of the document at `key`."""
    name = keys.name_of(key)
    if name == keys.ZATTRS:
        return content
    attributes = content.get("attributes") if name == keys.ZARR_JSON else None
    return attributes if isinstance(attributes, dict) else {}


def with_attributes(
    key: str, content: dict[str, Any], attributes: dict[str, Any] | None
) -> dict[str, Any]:
    """Return `content` with its attributes replaced, or removed if `attributes` is None."""
    name = keys.name_of(key)
    if name == keys.ZATTRS:
        return attributes or {}
    if name != keys.ZARR_JSON:
        return content
    if attributes is None:
        return without(content, "attributes")
    return {**content, "attributes": attributes}


def without(content: dict[str, Any], member: str) -> dict[str, Any]:
    return {name: value for name, value in content.items() if name != member}


def parse(key: str, data: bytes | bytearray, budget: Budget | None = None) -> Document | None:
    """Parse a document, or return None if `data` is not a JSON object. Raises LimitError."""
    try:
        text = jsontext.decode(data)
        if budget is not None:
            jsontext.count_items(text, budget)
        content = jsontext.loads(text, key, is_record=True)
    except UnicodeDecodeError, json.JSONDecodeError:
        return None
    if not isinstance(content, dict):
        return None
    # Strict JSON turns a bare NaN into text, so it needs a type to tell it from real text.
    may_be_typed = "NaN" in text or "Infinity" in text
    types = Attributes.of(attributes_in(key, content)).types if may_be_typed else {}
    return _document(key, content, types, text)


def from_stored(
    key: str, text: str, types: str | None, consolidated: bool | None = False
) -> Document:
    described = json.loads(types) if types else {}
    return Document(key, text, json.loads(text), described, bool(consolidated))


def with_types(document: Document, types: dict[str, Type | None], budget: Budget) -> Document:
    """Return `document` with the attribute types that its writer declared. Raises InvalidError."""
    given = document.types | {name: described for name, described in types.items() if described}
    if given == document.types:
        return document
    typed = from_values(document.key, document.content, given, budget)
    return replace(typed, consolidated=document.consolidated)


def from_values(key: str, values: Any, types: Any, budget: Budget) -> Document:
    """Build a document from a dict whose attributes are typed values, or plain ones with `types`.

    Raises InvalidError, naming the value at fault.
    """
    place = f"documents[{key!r}]"
    if not isinstance(values, dict):
        raise InvalidValueError(f"{place}: a document must be an object")
    given = attributes_in(key, values)
    if types:
        inside = place if keys.name_of(key) == keys.ZATTRS else f"{place}.attributes"
        values = with_attributes(key, values, Attributes(given, types).values(inside, budget))
    flat = Attributes.of(values, place, budget)
    if keys.name_of(key) == keys.ZATTRS:
        return _document(key, flat.plain, flat.types, None, values)
    own = flat.types.pop("attributes", {}) if given else {}
    for name in [name for name, described in flat.types.items() if not _is_numeric(described)]:
        raise InvalidValueError(f"{place}.{name}: only attributes keep types; write it as JSON")
    return _document(key, flat.plain, own.get("members", {}), None, attributes_in(key, values))


def _is_numeric(described: Type) -> bool:
    """Return whether Zarr reads a value the same without its type, as with a numpy shape."""
    parts = [*described.get("members", {}).values(), *described.get("items", {}).values()]
    parts += [described["each"]] if "each" in described else []
    name = described.get("data_type", TUPLE)
    is_number = isinstance(name, str) and name.removeprefix("python.").startswith(_NUMERIC)
    return is_number and "exact" not in described and all(map(_is_numeric, parts))


def check_document_key(key: str) -> str:
    """Return `key`, or raise InvalidError if it is not the key of a document."""
    if keys.name_of(keys.check_key(key)) not in keys.DOCUMENT_NAMES:
        names = ", ".join(keys.DOCUMENT_NAMES)
        raise InvalidError(f"{key} is not a metadata key; its last name must be one of {names}")
    return key


def _document(
    key: str,
    content: dict[str, Any],
    types: dict[str, Type],
    text: str | None,
    source: Mapping[str, Any] | None = None,
) -> Document:
    is_v3 = keys.name_of(key) == keys.ZARR_JSON
    is_group = content.get("node_type") == "group" if is_v3 else keys.name_of(key) == keys.ZGROUP
    consolidated = is_group and content.get(CONSOLIDATED) is not None
    if consolidated:
        content, text = without(content, CONSOLIDATED), None
    if is_v3 and RECEIPT in content:
        content, text = without(content, RECEIPT), None
    if text is None:
        text = jsontext.dumps(content)
        limits.check(key, len(text), limits.METADATA_BYTES)
        jsontext.check_depth(text, key)
        jsontext.check_items(text, _ENVELOPE_ITEMS)
    limits.check(key, len(attributes_in(key, content)), limits.ATTRIBUTES, "attributes")
    return Document(key, text, content, types, consolidated, source)
