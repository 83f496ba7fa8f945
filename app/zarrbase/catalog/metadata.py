"""Documents and their attributes, with types."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain, islice

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog import stored, writing
from zarrbase.catalog.database import Among, Connection, Database, as_list
from zarrbase.catalog.revisions import Draft, Origin, claim_of, commit
from zarrbase.catalog.rows import Row, document_row
from zarrbase.catalog.schema import IS_DOCUMENT, entries
from zarrbase.catalog.stored import Stored
from zarrbase.errors import NoNodeError
from zarrbase.formats import documents, keys, nodes
from zarrbase.formats.documents import Document
from zarrbase.values.typed import Attributes

_SLICE = 250
_FETCH_MANY = sa.select(entries.c.key, entries.c.text, entries.c.types).where(
    Among(entries.c.key, sa.bindparam("keys")), IS_DOCUMENT
)


@dataclass(frozen=True, slots=True)
class Node:
    """An array or a group. Where a path has both formats and none is chosen, v3 is meant."""

    path: str
    zarr_format: int | None = None


def store_documents(
    database: Database,
    origin: Origin,
    wanted: Collection[str],
    fingerprint: object,
    make: Callable[[str], Document],
) -> int:
    """Replace the documents at the keys by what `make` gives, all or none. Returns the revision."""
    limits.check("the batch", len(wanted), limits.BATCH_KEYS, "keys")
    by_node: dict[str, list[str]] = {}
    for key in wanted:
        by_node.setdefault(claim_of(documents.check_document_key(key)), []).append(key)

    def prepared() -> Iterator[tuple[list[writing.Change], list[Row | None]]]:
        for some in batched(by_node.values(), _SLICE):
            made = [make(key) for own in some for key in own]
            yield [writing.Change(d.key, d) for d in made], list(map(document_row, made))

    # One slice is made before any lock is held, and each other while Postgres stores the last.
    slices = prepared()
    first = list(islice(slices, 1))

    def apply(draft: Draft) -> None:
        before = writing.look(draft, wanted)
        for changes, rows in chain(first, slices):
            writing.apply(draft, before, changes, rows)

    return commit(database, origin, by_node, fingerprint, apply)


def load_text(database: Database, key: str) -> tuple[str, str | None]:
    """The JSON texts of a document and of its types. Raises NotFoundError."""
    with database.read() as connection:
        _, _, text, types = stored.fetch(connection, documents.check_document_key(key))
    return text, types


def load_document(database: Database, key: str) -> Document:
    """The caller must not change it. Raises NotFoundError."""
    with database.read() as connection:
        for row in stored.find(connection, [documents.check_document_key(key)]).values():
            return row.document(connection)
    raise stored.no_document(key)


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
        old, before = _holder(draft.connection, node)
        new = old.replacing(change(old.attributes))
        writing.apply(draft, before, [writing.Change(new.key, new)], [document_row(new)])

    claim = claim_of(keys.join(keys.clean_path(node.path), keys.ZARR_JSON))
    return commit(database, origin, [claim], (node, fingerprint), apply)


def _holder(connection: Connection, node: Node) -> tuple[Document, dict[str, Stored]]:
    """The document with a node's attributes, which a v2 node may lack, and the node's rows."""
    path = keys.clean_path(node.path)
    rows = stored.find(connection, nodes.document_keys(path))
    found = nodes.sources(path, {key: row.kind for key, row in rows.items()}, node.zarr_format)
    if found is None:
        raise NoNodeError(f"there is no array or group at {path!r}{_why_not(rows)}")
    _, key = found
    return rows[key].document(connection) if key in rows else Document(key, "{}", {}), rows


def _why_not(rows: dict[str, Stored]) -> str:
    for key, row in rows.items():
        if not row.is_document:
            return f": {key} is not a valid JSON object"
        if keys.name_of(key) == keys.ZARR_JSON and not row.kind:
            return f': the node_type in {key} is not "array" or "group"'
    return ""
