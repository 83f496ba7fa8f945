"""Asks the conventions about nodes, and keeps their answers as index rows."""

import logging
from collections.abc import Callable
from functools import cache, partial

import sqlalchemy as sa

from zarrbase import conventions
from zarrbase.catalog.db.database import Among, Connection, Row, as_list
from zarrbase.catalog.db.schema import BY_VALUE, index_rows, node_summaries
from zarrbase.catalog.read.node_documents import NodeDocuments
from zarrbase.catalog.write.search_index import DERIVED, outline_of
from zarrbase.conventions import Subject
from zarrbase.errors import UnavailableError
from zarrbase.query import terms
from zarrbase.query.index_rows import IndexRow, index_rows_of
from zarrbase.values.elements import Array

type Reader = Callable[[str, NodeDocuments], Array]
type Derive = Callable[[str, NodeDocuments], list[IndexRow]]
type Derived = dict[str, list[IndexRow]]  # By path.

# The only derived row of a node whose storage did not answer. It is tried again later.
POSTPONED: IndexRow = "@postponed", terms.NULL, "", None

_log = logging.getLogger("zarrbase")
_paths = sa.bindparam("paths", type_=sa.Text)
_IS_DERIVED = Among(index_rows.c.path, _paths), index_rows.c.owner == DERIVED
_STORED = sa.select(*index_rows.c["path", "field", "term", "place", "whole"]).where(*_IS_DERIVED)
_DROP = index_rows.delete().where(*_IS_DERIVED)
_POSTPONED = sa.select(index_rows.c.path).where(
    index_rows.c.field == POSTPONED[0], sa.text(BY_VALUE)
)
_ANY_POSTPONED = _POSTPONED.limit(1)
# A writer deletes a node's summary before its index rows, so this lock leaves none of ours behind.
_NODES = (
    sa.select(node_summaries.c.path)
    .where(Among(node_summaries.c.path, _paths))
    .with_for_update(read=True, key_share=True)
)


def derive(path: str, node: NodeDocuments, read: Reader) -> list[IndexRow]:
    """Return the rows that the conventions give a node. Raises UnavailableError.

    A convention that fails for any other reason, as on data that cannot be decoded, gives none.
    """
    outline, attributes = outline_of(node), node.attributes.values()
    shape = None if outline.shape is None else tuple(outline.shape)
    dims = None if outline.dims is None else tuple(outline.dims)
    if outline.kind == "array" and shape is None:
        return []
    subject = Subject(
        path, attributes, shape, dims, outline.dtype, cache(partial(read, path, node))
    )
    found: dict[tuple[str, ...], IndexRow] = {}
    for convention in conventions.installed():
        try:
            if convention.field and (value := convention.derive(subject)) is not None:
                found |= {row[:3]: row for row in index_rows_of(convention.field, value)}
        except UnavailableError:
            raise
        except Exception as error:
            _log.info("%s of %s is not searchable: %s", convention.field, path, error)
    return list(found.values())


def postponed(connection: Connection) -> list[str]:
    return [path for (path,) in connection.rows(_POSTPONED)]


def has_postponed(connection: Connection) -> bool:
    return bool(connection.rows(_ANY_POSTPONED))


def differing(connection: Connection, found: Derived) -> Derived:
    """Return those nodes' rows that are not as the index has them."""
    stored: dict[str, set[Row]] = {}
    for path, *row in connection.rows(_STORED, paths=as_list(found)):
        stored.setdefault(path, set()).add(tuple(row))
    return {path: rows for path, rows in found.items() if set(rows) != stored.get(path, set())}


def store(connection: Connection, found: Derived) -> None:
    """Replace the derived rows of nodes, within a write. Nodes that have gone get none."""
    existing = [path for (path,) in connection.rows(_NODES, paths=as_list(found))]
    connection.run(_DROP, paths=as_list(found))
    rows = [(path, *row, DERIVED) for path in existing for row in found[path]]
    connection.database.insert_texts(connection, index_rows, rows)
