"""Converts a value to a row of `entries`."""

from typing import Any

from zarrbase import limits
from zarrbase.blobs.packer import Location
from zarrbase.formats import checksums
from zarrbase.formats.metadata.documents import Document
from zarrbase.values import jsontext

_SHORT_BYTES = 64  # A member this short is always copied to the JSON columns.

type Row = dict[str, Any]


def row_of(key: str, value: Location | Document | None, is_aside: bool = False) -> Row | None:
    """Return the row for a value, or None for a delete.

    A row that `is_aside`, in a transaction or on a branch, omits the JSON columns.
    """
    if not isinstance(value, Document):
        return None if value is None else _bytes_row(key, value)
    return _record(value) if is_aside else document_row(value)


def document_row(document: Document) -> Row:
    return (row := _record(document)) | _copies(document, row["size"] > limits.SQL_VALUE_BYTES)


def _record(document: Document) -> Row:
    text, types = document.text, document.types_text if document.types else None
    return {
        "key": document.key,
        "size": len(text) if text.isascii() else len(text.encode()),
        "checksum": checksums.of_document(text, types),
        "kind": document.kind,
        "consolidated": document.consolidated,
        "text": text,
        "types": types,
    }


def _copies(document: Document, is_large: bool) -> Row:
    types = document.types_text
    return {
        "structure": jsontext.for_sql(
            _small(document.structure) if is_large else document.structure_text
        ),
        "attributes": jsontext.for_sql(
            _small(document.attributes.plain) if is_large else document.attributes_text
        ),
        "attribute_types": jsontext.for_sql(
            _small(document.types) if len(types) > limits.SQL_VALUE_BYTES else types
        ),
    }


def _bytes_row(key: str, at: Location) -> Row:
    return {
        "key": key,
        "size": at.size,
        "checksum": at.checksum,
        "blob": at.blob,
        "blob_offset": at.offset,
    }


def _small(members: dict[str, Any]) -> str:
    """Return the members as JSON for a SQL column, with null for any that is too large.

    JSONB takes 16 bytes for each number, and holds at most 256 MB.
    """
    kept, room = {}, limits.SQL_DOCUMENT_BYTES
    for name, value in members.items():
        size = _size(value, most := min(limits.SQL_VALUE_BYTES, max(room, _SHORT_BYTES)))
        kept[name], room = (value, room - size) if size <= most else (None, room)
    return jsontext.dumps(kept)


def _size(value: Any, most: int) -> int:
    """Return the length of a value's JSON, or any number over `most` if it is longer.

    Numbers, booleans and null count as 0.
    """
    if not isinstance(value, str | list | dict):
        return 0
    return len(value) if len(value) > most else len(jsontext.dumps(value))
