"""Looking at stored keys, and loading their documents only when they are needed."""

import threading
from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa
from cachetools import LRUCache

from zarrbase import limits
from zarrbase.catalog.database import Among, Connection, Database, as_list
from zarrbase.catalog.schema import entries
from zarrbase.errors import InvalidError, NotFoundError
from zarrbase.formats import documents
from zarrbase.formats.documents import Document

_IS_SMALL = entries.c.size < 64 << 10
_FIND = sa.select(
    entries.c.key,
    entries.c.revision,
    entries.c.checksum,
    entries.c.kind,
    entries.c.consolidated,
    entries.c.blob.is_(None),
    sa.case((_IS_SMALL, entries.c.text)),
    sa.case((_IS_SMALL, entries.c.types)),
).where(Among(entries.c.key, sa.bindparam("keys")))
_FETCH = sa.select(entries.c.revision, entries.c.checksum, entries.c.text, entries.c.types).where(
    entries.c.key == sa.bindparam("key")
)

# Large documents as parsed, so that reading their attributes one by one does not parse each time.
# One is used only while the database says that its revision is the present one.
_parsed = LRUCache[tuple[Database, str, int, int], Document](
    128 * limits.MIB, lambda d: len(d.text)
)
_parsed_lock = threading.Lock()


@dataclass(slots=True)
class Stored:
    """A key's row. `text` and `types` come with it only if they are short."""

    key: str
    revision: int
    checksum: int
    kind: str | None
    consolidated: bool | None
    is_document: bool
    text: str | None
    types: str | None
    loaded: Document | None = None

    def document(self, connection: Connection) -> Document:
        """The caller must not change it. Within a write, call this before replacing the row."""
        if self.loaded is None and self.text is not None:
            self.loaded = documents.from_stored(self.key, self.text, self.types)
        elif self.loaded is None:
            self.loaded = _large(connection, self)
        return self.loaded


def find(connection: Connection, wanted: Collection[str]) -> dict[str, Stored]:
    return {row[0]: Stored(*row) for row in connection.rows(_FIND, keys=as_list(wanted))}


def fetch(connection: Connection, key: str) -> tuple[int, int, str, str | None]:
    """A document's revision, checksum, text and types. Raises NotFoundError."""
    rows = connection.rows(_FETCH, key=key)
    if not rows:
        raise no_document(key)
    if rows[0][2] is None:
        raise InvalidError(f"the value at {key} is not a JSON object; read it as bytes")
    return rows[0]


def no_document(key: str) -> NotFoundError:
    return NotFoundError(f"there is no document at {key!r}")


def _large(connection: Connection, row: Stored) -> Document:
    place = connection.database, row.key
    with _parsed_lock:
        if known := _parsed.get((*place, row.revision, row.checksum)):
            return known
    revision, checksum, text, types = fetch(connection, row.key)
    document = documents.from_stored(row.key, text, types)
    with _parsed_lock:
        for outdated in [name for name in _parsed if name[:2] == place]:
            del _parsed[outdated]
        if len(text) <= _parsed.maxsize:
            _parsed[*place, revision, checksum] = document
    return document
