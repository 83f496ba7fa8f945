"""Counts the bytes in the folders that have a quota, and refuses a write that passes one.

A quota covers present values, except linked ones. A write updates the counts last, in the order of
their paths, so writers hold those rows briefly and cannot deadlock.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Connection, as_list, bounds_of, is_under
from zarrbase.catalog.db.schema import entries, past_entries, pending_bytes, quotas
from zarrbase.catalog.read import trees
from zarrbase.catalog.read.trees import Sources, Tree
from zarrbase.catalog.rules.registry import Rules
from zarrbase.errors import QuotaError
from zarrbase.formats import keys, labels

_FOLDER, _LINE = (sa.bindparam(name, type_=sa.Text) for name in ("folder", "line_"))
_GROWTH = sa.bindparam("growth", type_=sa.BigInteger)


def is_counted(table: sa.Table) -> trees.Condition:
    return table.c.blob.is_(None) | schema.is_own_blob(table)


def _total(size: sa.ColumnElement[Any]) -> sa.Select[int]:
    return sa.select(sa.cast(sa.func.coalesce(sa.func.sum(size), 0), sa.BigInteger))


def _total_by(revision: sa.Column[int]) -> sa.ScalarSelect[int]:
    table = revision.table
    # The key is an expression here, which leaves only the index by revision to use.
    is_own = revision == trees.AS_OF, schema.by_revision(table), is_under(table.c.key + "")
    return _total(table.c.size).where(*is_own, is_counted(table)).scalar_subquery()


def _inside(sources: Sources) -> sa.ClauseElement:
    return _total(
        trees.rows_of(sources, ["size"], lambda t: trees.is_inside(t) & is_counted(t)).c.size
    )


def _listed(sources: Sources) -> sa.ClauseElement:
    row = trees.rows_of(sources, ["size", "blob"], trees.is_listed)
    return _total(row.c.size).where(is_counted(row))  # type: ignore[arg-type]


_OF_REVISION = sa.select(_total_by(entries.c.revision) - _total_by(past_entries.c.replaced_by))
_IS_QUOTA = quotas.c.path == _FOLDER
_FIND = sa.select(quotas.c.bytes, quotas.c.used).where(_IS_QUOTA)
_ADD = quotas.update().where(_IS_QUOTA).values(used=quotas.c.used + _GROWTH)
_SET = quotas.update().where(_IS_QUOTA).values(used=_GROWTH)
_ADD_PENDING = sa.text(
    "INSERT INTO pending_bytes (line, path, bytes) VALUES (:line_, :folder, :growth) "
    "ON CONFLICT (line, path) DO UPDATE SET bytes = pending_bytes.bytes + excluded.bytes "
    "RETURNING bytes"
)
_FORGET_PENDING = pending_bytes.delete().where(pending_bytes.c.line == _LINE)


def around(rules: Rules, folder: str) -> list[str]:
    return [path for path in rules.quotas if keys.overlap(path, folder)]


def size_of(tree: Tree, path: str) -> int:
    return int(tree.rows(_inside, **bounds_of(path))[0][0])


def charge(connection: Connection, folders: list[str], revision: int) -> None:
    """Add a revision of the main line to its folders' counts. Raises QuotaError."""
    for path in folders:
        if growth := connection.value(_OF_REVISION, as_of=revision, **bounds_of(path)):
            connection.run(_ADD, folder=path, growth=growth)
            check(connection, path, growth, 0)


def recount(connection: Connection, folders: list[str]) -> None:
    """Count folders anew. The write must exclude their writers."""
    for path in folders:
        connection.run(_SET, folder=path, growth=size_of(Tree(connection), path))


@contextmanager
def pending(
    tree: Tree, limited: list[str], written: Collection[str], folders: Collection[str]
) -> Iterator[None]:
    """Count a write in a transaction or on a branch, which changes some keys and some folders.

    Raises QuotaError if a folder would be past its quota once that line's writes are published.
    """

    def measured(path: str) -> int:
        own = as_list([key for key in written if keys.is_within(key, path)])
        inner = (max(path, f, key=len) for f in folders if keys.overlap(path, f))
        return int(tree.rows(_listed, keys=own)[0][0]) + sum(size_of(tree, f) for f in inner)

    before = list(map(measured, limited))
    yield
    line = tree.parameters.get("transaction") or str(tree.branch)
    for path, size in zip(limited, before, strict=True):
        if growth := measured(path) - size:
            total = tree.connection.value(_ADD_PENDING, line_=line, folder=path, growth=growth)
            check(tree.connection, path, growth, total)


def forget_pending(connection: Connection, branch: int) -> None:
    connection.run(_FORGET_PENDING, line_=str(branch))


def check(connection: Connection, path: str, growth: int, unpublished: int) -> None:
    """Raise QuotaError if a folder grows, and is past its quota with its `unpublished` bytes."""
    for limit, used in connection.rows(_FIND, folder=path) if growth > 0 else ():
        if (excess := used + unpublished - limit) > 0:
            error = QuotaError(
                f"this write would take {path or '/'} past its quota of {labels.size_text(limit)}, "
                f"by {labels.size_text(excess)}; delete something there, or ask for a larger quota"
            )
            error.path = path
            raise error
