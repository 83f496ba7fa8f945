"""Indexes the nodes of a branch on demand. The stored index has only the main line."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from zarrbase.catalog import lifecycle
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Database, Row, bounds_of, time_of
from zarrbase.catalog.read import conflicts, scopes, stored_keys
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.settings import sqlite_url
from zarrbase.catalog.write import search_index
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes

_TABLES = schema.node_summaries, schema.index_rows


def rows_of(tree: Tree, paths: Collection[str]) -> Iterator[tuple[Row, list[Row]]]:
    """Yield the node summary and the index rows of each of the paths that is a node."""
    rows = stored_keys.find(tree, [key for path in paths for key in nodes.document_keys(path)])
    kinds, stamps = {key: row.kind for key, row in rows.items()}, dict[int, list[Row]]()
    for path in paths:
        if found := nodes.sources(path, kinds):
            own = [rows[key] for key in found if key in rows and rows[key].is_document]
            documents = [row.document(tree) for row in own]
            node = search_index.NodeDocuments(documents[0], next(iter(documents[1:]), None))
            if (revision := max(row.revision for row in own)) not in stamps:
                stamps[revision] = tree.connection.rows(conflicts.AUTHOR, revision=revision)
            made = next(((name, str(time_of(time))) for name, time in stamps[revision]), None)
            yield search_index.rows_of(path, node, made)


@contextmanager
def searchable(database: Database, scope: Scope, under: str) -> Iterator[Database]:
    """Yield the database in which to search under a path on the scope's line.

    For a branch that is a temporary one, so the cost follows the number of nodes under the path.
    """
    if scope.branch is None:
        yield database
        return
    roots = scope.user.rights.roots(under := keys.clean_path(under))
    with (
        tempfile.TemporaryDirectory(prefix="zarrbase-") as folder,
        closing(lifecycle.open_database(sqlite_url(Path(folder, "index.sqlite")))) as scratch,
    ):
        with scratch.setup() as creating:
            schema.metadata.create_all(creating, _TABLES, checkfirst=False)
        with database.read() as connection, scratch.write([]) as writing:
            tree = scopes.version_of(connection, scope, under)
            for root in roots:
                done = set[str]()
                for some in stored_keys.document_keys(tree, bounds_of(root)):
                    for summary, own in rows_of(tree, {*map(keys.parent_of, some)} - done):
                        scratch.insert_texts(writing, schema.node_summaries, [summary])
                        scratch.insert_texts(writing, schema.index_rows, own)
                        done.add(summary[0])
                scopes.check_whole(tree, root)
        yield scratch
