"""Tracks the trash: the deletions that can be undone."""

from collections.abc import Iterator
from dataclasses import replace

import sqlalchemy as sa

from zarrbase.catalog.auth.access import READ, Rights
from zarrbase.catalog.db import database as db
from zarrbase.catalog.db.database import Among, Connection, Database
from zarrbase.catalog.db.schema import deletions, entries, past_entries, users
from zarrbase.catalog.db.schema import revisions as log
from zarrbase.catalog.read import listings, retention, trees
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.write.drafts import THIS_REVISION, Draft
from zarrbase.errors import NotFoundError
from zarrbase.formats import keys
from zarrbase.formats.wire.reports import Deletion

_REVISION = sa.bindparam("revision", type_=sa.BigInteger)


def _undone_by(path: sa.ColumnElement[str]) -> sa.ColumnElement[int]:
    """Select the revision that restored what a deletion removed from `path`, to any place."""
    other = log.alias()
    restored = sa.func.coalesce(other.c.source, other.c.path)
    restore = (
        sa.select(sa.func.max(other.c.id))
        .where(other.c.action == "restore", other.c.as_of == deletions.c.revision - 1)
        .where(db.is_within(path, restored), other.c.id != deletions.c.revision)
        .scalar_subquery()
    )
    return sa.func.coalesce(deletions.c.undone_by, restore)


def _missing(deleted: trees.Condition, same: sa.Column[int]) -> sa.Select[str]:
    """Select one deleted row that has no present row with the same key and column `same`."""
    past = past_entries.c
    twin = sa.select(entries.c[same.name]).where(entries.c.key == past.key).scalar_subquery()
    return (
        sa.select(past.key)
        .where(deleted, past.replaced_by == _REVISION, twin.is_distinct_from(same))
        .limit(1)
    )


_row = deletions.c
_TRASH = (
    sa.select(_row.path, _row.revision, log.c.time, users.c.name, _row["keys"], _row.bytes)
    .join_from(deletions, log, log.c.id == _row.revision)
    .join(users, users.c.id == log.c.author_id)
    .where(db.is_around(_row.path), _row.revision > retention.CUTOFF.scalar_subquery())
    .where(_undone_by(_row.path).is_(None), _row.revision <= _REVISION)
    .where((_row.revision < _REVISION) | (_row.path > sa.bindparam("after")))
    .order_by(_row.revision.desc(), _row.path)
    .limit(sa.bindparam("limit"))
)
_COVERING = (
    sa.select(deletions.c.revision, _undone_by(sa.bindparam("path", type_=sa.Text)))
    .where(Among(deletions.c.path, sa.bindparam("paths")))
    .order_by(deletions.c.revision.desc())
)
_OPEN = sa.select(deletions.c.path, deletions.c.revision).where(
    db.is_around(deletions.c.path), deletions.c.undone_by.is_(None)
)
_MARK = (
    deletions.update()
    .where(deletions.c.path == sa.bindparam("folder"), deletions.c.revision == sa.bindparam("old"))
    .values(undone_by=THIS_REVISION)
)
_IS_NODE = trees.is_document_inside(past_entries) & past_entries.c.kind.is_not(None)
_A_NODE = (
    sa.select(past_entries.c.key).where(_IS_NODE, past_entries.c.replaced_by == _REVISION).limit(1)
)
_MISSING_NODE = _missing(_IS_NODE, past_entries.c.identity)
_MISSING_VALUE = _missing(trees.is_inside(past_entries), past_entries.c.checksum)


def list_trash(
    database: Database, rights: Rights, path: str, after: str, limit: int
) -> Page[Deletion]:
    """The deletions at, under or above `path` that can be undone, the latest first."""
    rights.require_member("the trash")
    roots = rights.roots(path := keys.clean_path(path))
    with database.read() as connection:
        seen = {
            (-item.revision, item.path): item
            for root in roots
            for item in _deletions(connection, root, after, limit + 1)
        }
        found = [seen[rank] for rank in sorted(seen)]
        items = [part for item in found[:limit] for part in _parts(connection, rights, item, roots)]
    last = found[limit - 1] if len(found) > limit else None
    return Page(items, f"{last.revision}/{last.path}" if last else None)


def last_deletion(connection: Connection, path: str) -> int:
    """The revision that last deleted `path`. Raises NotFoundError unless it can be undone."""
    for revision, undone in connection.rows(
        _COVERING, path=path, paths=db.as_list(keys.lineage_of(path))
    ):
        if _had_keys(connection, path, revision - 1):
            if undone is not None:
                raise NotFoundError(
                    f"the latest deletion of {path or '/'} was undone in revision {undone}; to go "
                    "back further, take an as_of from the trash or the history"
                )
            return int(revision)
    inside = [d.path for d in _deletions(connection, path, "", 20) if keys.is_within(d.path, path)]
    hint = f", but it has {', '.join(list(dict.fromkeys(inside))[:5])}" if inside else ""
    raise NotFoundError(
        f"the trash does not have {path or '/'}{hint}; to undo other changes, take an as_of from "
        "the history"
    )


def forget_what_is_back(draft: Draft, path: str, is_restore: bool = False) -> None:
    """Remove from the trash each deletion around `path` whose values are all present again.

    After a restore, it is enough that its nodes are present, in any state.
    """
    connection = draft.connection
    for folder, revision in connection.rows(_OPEN, **db.surroundings_of(path)):
        if revision != draft.revision and _is_back(connection, folder, revision, is_restore):
            connection.run(_MARK, folder=folder, old=revision)


def _is_back(connection: Connection, path: str, deletion: int, by_nodes: bool = True) -> bool:
    asked = {"revision": deletion, **db.bounds_of(path)}
    missing = _MISSING_NODE if by_nodes and connection.rows(_A_NODE, **asked) else _MISSING_VALUE
    return not connection.rows(missing, **asked)


def _parts(
    connection: Connection, rights: Rights, item: Deletion, roots: list[str]
) -> Iterator[Deletion]:
    """Yield what the caller may see of a deletion.

    If they may read its folder, that is the deletion itself, provided that it touched `roots`.
    Otherwise it is the part that was deleted from each root.
    """
    if rights.can(READ, item.path):
        is_inside = any(keys.is_within(item.path, root) for root in roots)
        if is_inside or _had_keys(connection, roots[0], item.as_of):
            yield item
        return
    for root in (root for root in roots if keys.is_within(root, item.path)):
        restores = connection.rows(_COVERING, path=root, paths=db.as_list([item.path]))
        if (item.revision, None) in restores and not _is_back(connection, root, item.revision):
            lost = listings.usage_in(trees.past(connection, item.as_of), root)
            yield replace(item, path=root, keys=lost.keys, bytes=lost.bytes)


def _had_keys(connection: Connection, path: str, revision: int) -> bool:
    return not listings.is_empty(trees.past(connection, revision, (trees.REPLACED,)), path)


def _deletions(connection: Connection, path: str, after: str, limit: int) -> list[Deletion]:
    number, _, last = after.partition("/")
    rows = connection.rows(
        _TRASH,
        revision=listings.revision_in(number),
        after=keys.clean_path(last),
        limit=limit,
        **db.surroundings_of(path),
    )
    return [Deletion(p, r, r - 1, db.time_of(time), *rest) for p, r, time, *rest in rows]
