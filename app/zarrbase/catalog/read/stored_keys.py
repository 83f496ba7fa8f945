"""Looks up the rows of keys, and loads their documents only when they are needed."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import sqlalchemy as sa
from cachetools import LRUCache

from zarrbase import limits
from zarrbase.blobs.packer import Location
from zarrbase.catalog import large_documents
from zarrbase.catalog.db.database import Database, as_list
from zarrbase.catalog.read import trees
from zarrbase.catalog.read.trees import Sources, Tree
from zarrbase.errors import CorruptionError, InvalidError, NotFoundError
from zarrbase.formats import checksums
from zarrbase.formats.metadata import documents
from zarrbase.formats.metadata.documents import Document

# Documents are handled in slices, so that Postgres stores one while the next is prepared.
SLICE = 250
_SLICE_BYTES = 16 * limits.MIB
_OUTLINE = ("key", "revision", "size", "checksum", "kind", "consolidated", "identity", "provenance")

# Caches large parsed documents, so that reading attributes one by one does not parse each time. An
# entry is used only while the database still has its revision and checksum.
_parsed = LRUCache[tuple[Database, str, int, int], Document](
    128 * limits.MIB, lambda d: len(d.text)
)
_parsed_lock = threading.Lock()


@dataclass(slots=True)
class Stored:
    """A key's row. `text` and `types` are fetched with it only if the document is small."""

    key: str
    revision: int
    size: int
    checksum: int
    kind: str | None
    consolidated: bool | None
    identity: int | None
    provenance: str | None
    is_document: bool
    text: str | None = None
    types: str | None = None
    loaded: Document | None = None

    @staticmethod
    def of(row: dict[str, Any], document: Document | None) -> Stored:
        """Build a Stored from a row that is about to be written."""
        outline: Any = map(row.get, _OUTLINE)
        return Stored(*outline, document is not None, loaded=document)  # type: ignore[misc,call-arg]

    def document(self, tree: Tree) -> Document:
        """Return the parsed document, which the caller must not modify.

        Within a write, call this before replacing the row.
        """
        if self.loaded is None and self.text is not None:
            text = verified(self.key, self.text, self.types, self.checksum)
            self.loaded = documents.from_stored(self.key, text, self.types, self.consolidated)
        elif self.loaded is None:
            self.loaded = _large(tree, self)
        return self.loaded


def select(sources: Sources, where: trees.Filter = trees.is_listed) -> sa.ClauseElement:
    """Select rows with the columns that make a Stored."""
    row = trees.rows_of(sources, [*_OUTLINE, "blob", "text", "types"], where).c
    short = (sa.case((row.size < 64 << 10, column)) for column in (row.text, row.types))
    return sa.select(*(row[name] for name in _OUTLINE), row.blob.is_(None), *short)


def _fetch(sources: Sources) -> sa.ClauseElement:
    names = ["revision", "checksum", "text", "types"]
    return sa.select(trees.rows_of(sources, names, lambda t: t.c.key == sa.bindparam("key")))


def _sizes(sources: Sources) -> sa.ClauseElement:
    found = trees.first_of(sources, ["key", "size"], trees.is_document_inside, SLICE)
    return sa.select(found).order_by(found.c.key)


def _locations(sources: Sources) -> sa.ClauseElement:
    names = ["key", "blob", "blob_offset", "size", "checksum"]
    return sa.select(trees.rows_of(sources, names, trees.is_listed))


def locations_in(tree: Tree, wanted: Collection[str]) -> dict[str, Location]:
    return {key: Location(*at) for key, *at in tree.rows(_locations, keys=as_list(wanted))}


def find(tree: Tree, wanted: Collection[str]) -> dict[str, Stored]:
    return {row[0]: Stored(*row) for row in tree.proven_rows(select, keys=as_list(wanted))}


def fetch(tree: Tree, key: str) -> tuple[int, int, str, str | None]:
    """A document's revision, checksum, text and types. Raises NotFoundError."""
    rows = tree.proven_rows(_fetch, key=key)
    if not rows:
        raise no_document(key)
    if rows[0][2] is None:
        raise InvalidError(f"the value at {key} is not a JSON object; read it as bytes")
    revision, checksum, text, types = rows[0]
    return revision, checksum, verified(key, text, types, checksum), types


def verified(key: str, text: str, types: str | None, checksum: int) -> str:
    """Verify a document's checksum, and return its text. Raises CorruptionError."""
    large_documents.check(len(text))
    if checksums.of_document(text, types) != checksum:
        raise CorruptionError(f"{key} is damaged: its text in the database fails the checksum")
    return text


def document_keys(tree: Tree, bounds: dict[str, str]) -> Iterator[list[str]]:
    """The keys of the documents within `bounds`, in slices that fit in memory."""
    bounds = dict(bounds)
    while rows := tree.rows(_sizes, **bounds):
        totals = accumulate((size for _, size in rows), initial=0)
        some = [row[0] for row, total in zip(rows, totals, strict=False) if total < _SLICE_BYTES]
        yield some
        if len(some) == len(rows) < SLICE:
            return
        bounds["low"] = some[-1] + "\x01"


def no_document(key: str) -> NotFoundError:
    return NotFoundError(f"there is no document at {key!r}")


def _large(tree: Tree, row: Stored) -> Document:
    large_documents.check(row.size)
    place = tree.connection.database, row.key
    with _parsed_lock:
        if known := _parsed.get((*place, row.revision, row.checksum)):
            return known
    revision, checksum, text, types = fetch(tree, row.key)
    document = documents.from_stored(row.key, text, types, row.consolidated)
    with _parsed_lock:
        if tree.is_present and len(text) <= _parsed.maxsize:
            for outdated in [name for name in _parsed if name[:2] == place]:
                del _parsed[outdated]
            _parsed[*place, revision, checksum] = document
    return document
