"""Documents and their attributes, with types."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from cachetools import LRUCache

from zarrbase import limits
from zarrbase.catalog import writing
from zarrbase.catalog.database import Among, Connection, Database, as_list
from zarrbase.catalog.revisions import Draft, Origin, claim_of, commit
from zarrbase.catalog.rows import document_row
from zarrbase.catalog.schema import IS_DOCUMENT, entries
from zarrbase.errors import InvalidError, NoNodeError, NotFoundError
from zarrbase.formats import documents, keys
from zarrbase.formats.documents import Document
from zarrbase.values.typed import Attributes

_LARGE_BYTES = 64 << 10
_IS_SMALL = entries.c.size < _LARGE_BYTES
_FIND = sa.select(
    entries.c.key,
    entries.c.revision,
    entries.c.checksum,
    entries.c.kind,
    entries.c.consolidated,
    sa.case((_IS_SMALL, entries.c.text)),
    sa.case((_IS_SMALL, entries.c.types)),
).where(Among(entries.c.key, sa.bindparam("keys")))
_FETCH = sa.select(entries.c.revision, entries.c.checksum, entries.c.text, entries.c.types).where(
    entries.c.key == sa.bindparam("key")
)
_FETCH_MANY = sa.select(entries.c.key, entries.c.text, entries.c.types).where(
    Among(entries.c.key, sa.bindparam("keys")), IS_DOCUMENT
)

# Large documents as parsed, so that reading their attributes one by one does not parse each time.
# An entry is used only while the database says that its revision is the present one.
_parsed = LRUCache[tuple[Database, str, int, int], Document](
    128 * limits.MIB, lambda d: len(d.text)
)
_parsed_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class _Found:
    key: str
    revision: int
    checksum: int
    kind: str | None
    consolidated: bool
    text: str | None
    types: str | None


@dataclass(frozen=True, slots=True)
class Node:
    """An array or a group. Where a path has both formats and none is chosen, v3 is meant."""

    path: str
    zarr_format: int | None = None


def store_documents(database: Database, origin: Origin, stored: Sequence[Document]) -> int:
    """Replace whole documents with their types, and return the revision."""
    changes = [writing.Change(document.key, document) for document in stored]
    return writing.publish(database, origin, changes).revision


def load_text(database: Database, key: str) -> tuple[str, str | None]:
    """The JSON texts of a document and of its types. Raises NotFoundError."""
    with database.read() as connection:
        _, _, text, types = _fetch(connection, documents.check_document_key(key))
    return text, types


def load_document(database: Database, key: str) -> Document:
    """The caller must not change it. Raises NotFoundError."""
    with database.read() as connection:
        found = _find(connection, [documents.check_document_key(key)])
        return _document(connection, key, found.get(key))


def load_documents(database: Database, wanted: Sequence[str]) -> list[Document]:
    """The documents at those of the keys that have one, in the order asked for."""
    limits.check("the batch", len(wanted), limits.BATCH_KEYS, "keys")
    names = dict.fromkeys(map(documents.check_document_key, wanted))
    with database.read() as connection:
        found = {row[0]: row for row in connection.rows(_FETCH_MANY, keys=as_list(names))}
    return [documents.from_stored(*found[key]) for key in names if key in found]


def load_attributes(database: Database, node: Node) -> Attributes:
    """The caller must not change them. Raises NotFoundError if there is no such node."""
    with database.read() as connection:
        return _holder(connection, node)[0].attributes


def change_attributes(
    database: Database,
    origin: Origin,
    node: Node,
    fingerprint: object,
    change: Callable[[Attributes], Attributes],
) -> int:
    """Apply `change` to a node's attributes, with no write between. Returns the revision."""

    def apply(draft: Draft) -> None:
        document, found = _holder(draft.connection, node)
        row = document_row(document.replacing(change(document.attributes)))
        draft.archive([document.key] if found else [])
        draft.put([row | {"consolidated": bool(found and found.consolidated)}])

    claim = claim_of(keys.join(keys.clean_path(node.path), keys.ZARR_JSON))
    return commit(database, origin, [claim], (node, fingerprint), apply)


def _holder(connection: Connection, node: Node) -> tuple[Document, _Found | None]:
    """The document with a node's attributes, and its row, which a v2 node may lack."""
    path = keys.clean_path(node.path)
    v3, zarray, zgroup, zattrs = (keys.join(path, name) for name in keys.DOCUMENT_NAMES)
    found = _find(connection, [v3, zarray, zgroup, zattrs])
    nodes = {key for key, row in found.items() if row.kind}
    if node.zarr_format != 2 and v3 in nodes:
        return _document(connection, v3, found[v3]), found[v3]
    if node.zarr_format == 3 or nodes.isdisjoint((zarray, zgroup)):
        raise NoNodeError(f"there is no array or group at {path!r}")
    if zattrs not in found:
        return Document(zattrs, "{}", {}), None
    return _document(connection, zattrs, found[zattrs]), found[zattrs]


def _find(connection: Connection, wanted: list[str]) -> dict[str, _Found]:
    return {row[0]: _Found(*row) for row in connection.rows(_FIND, keys=as_list(wanted))}


def _fetch(connection: Connection, key: str) -> tuple[int, int, str, str | None]:
    rows = connection.rows(_FETCH, key=key)
    if not rows:
        raise NotFoundError(f"there is no document at {key!r}")
    if rows[0][2] is None:
        raise InvalidError(f"the value at {key} is not a JSON object; read it as bytes")
    return rows[0]


def _document(connection: Connection, key: str, found: _Found | None) -> Document:
    if found is not None and found.text is not None:
        return documents.from_stored(key, found.text, found.types)
    with _parsed_lock:
        known = found and _parsed.get((connection.database, key, found.revision, found.checksum))
    if known:
        return known
    revision, checksum, text, types = _fetch(connection, key)
    document = documents.from_stored(key, text, types)
    with _parsed_lock:
        for outdated in [name for name in _parsed if name[:2] == (connection.database, key)]:
            del _parsed[outdated]
        if len(text) <= _parsed.maxsize:
            _parsed[connection.database, key, revision, checksum] = document
    return document
