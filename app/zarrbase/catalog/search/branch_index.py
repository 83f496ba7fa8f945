"""Indexes the nodes of a branch on demand. The stored index has only the main line."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from zarrbase.catalog import lifecycle
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Connection, Database, Row, bounds_of, time_of
from zarrbase.catalog.derived import rows as derived
from zarrbase.catalog.read import branches, conflicts, node_documents, scopes, stored_keys
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.rules import registry
from zarrbase.catalog.rules.validity import Validation
from zarrbase.catalog.settings import sqlite_url
from zarrbase.catalog.write import search_index
from zarrbase.formats import keys

_TABLES = schema.node_summaries, schema.index_rows

type Derive = Callable[[Scope, str, list[str]], derived.Derived]


def rows_of(
    tree: Tree, paths: Collection[str], validation: Validation | None = None
) -> Iterator[tuple[Row, list[Row]]]:
    """Yield the node summary and the index rows of each of the paths that is a node."""
    stamps = dict[int, list[Row]]()
    for path, node, revision in node_documents.of(tree, paths):
        if revision not in stamps:
            stamps[revision] = tree.connection.rows(conflicts.AUTHOR, revision=revision)
        made = next(((name, str(time_of(time))) for name, time in stamps[revision]), None)
        yield search_index.rows_of(path, node, made, validation)


@contextmanager
def searchable(
    database: Database, scope: Scope, under: str, derive: Derive | None = None
) -> Iterator[Database]:
    """Yield the database in which to search under a path on the scope's line.

    For a branch that is a temporary one, so the cost follows the number of nodes under the path. It
    has the derived fields only if there is a function to `derive` them.
    """
    if scope.branch is None:
        yield database
        return
    under = keys.clean_path(under)
    with (
        tempfile.TemporaryDirectory(prefix="zarrbase-") as folder,
        closing(lifecycle.open_database(sqlite_url(Path(folder, "index.sqlite")))) as scratch,
    ):
        with scratch.setup() as creating:
            schema.metadata.create_all(creating, _TABLES, checkfirst=False)
        with scratch.write([]) as writing:
            paths, validation = [], Validation(registry.current(database))
            with database.read() as connection:
                for summary, own in _rows_around(connection, scope, under, validation):
                    scratch.insert_texts(writing, schema.node_summaries, [summary])
                    scratch.insert_texts(writing, schema.index_rows, own)
                    paths += [summary[0]] if keys.is_within(summary[0], under) else []
            if derive:
                derived.store(writing, derive(scope, under, paths))
        yield scratch


def _rows_around(
    connection: Connection, scope: Scope, under: str, validation: Validation
) -> Iterator[tuple[Row, list[Row]]]:
    """Yield the rows of the nodes under a path, and of those above, which make them datasets."""
    tree = scopes.version_of(connection, scope, under)
    top = branches.find(connection, tree.branch or 0, under).path
    for path in keys.ancestors_of(under):
        yield from rows_of(tree if keys.is_within(path, top) else Tree(connection), [path])
    for root in scope.user.rights.roots(under):
        done = set[str]()
        for some in stored_keys.document_keys(tree, bounds_of(root)):
            yield from rows_of(tree, (paths := set(map(keys.parent_of, some))) - done, validation)
            done |= paths
        scopes.check_whole(tree, root)
