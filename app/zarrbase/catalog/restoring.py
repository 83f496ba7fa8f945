"""The trash, and bringing back what was."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from zarrbase.catalog import listing, moving, revisions, scopes, stored, transplants, trees, writing
from zarrbase.catalog.access import READ, WRITE, Rights
from zarrbase.catalog.changes import Change
from zarrbase.catalog.database import (
    Among,
    Connection,
    Database,
    as_list,
    bounds_of,
    is_under,
    time_of,
)
from zarrbase.catalog.listing import Page
from zarrbase.catalog.revisions import Draft, Origin, Plan, Removal
from zarrbase.catalog.schema import deletions, entries, past_entries, users
from zarrbase.catalog.schema import revisions as log
from zarrbase.catalog.stored import Stored
from zarrbase.catalog.trees import AS_OF, Source, Tree
from zarrbase.errors import ConflictError, ExistsError, ExpiredError, InvalidError, NotFoundError
from zarrbase.formats import keys, nodes
from zarrbase.formats.records import Deletion


def _restore_of(path: sa.ColumnElement[str]) -> sa.ScalarSelect[int]:
    """The revision that undid this deletion at `path`."""
    other = log.alias()
    is_within = (path + "/" >= other.c.path + "/") & (path + "/" < other.c.path + "0")
    return (
        sa.select(sa.func.max(other.c.id))
        .where(other.c.action == "restore", other.c.as_of == deletions.c.revision - 1)
        .where((other.c.path == "") | is_within)
        .scalar_subquery()
    )


def _trash(where: trees.Condition) -> sa.Select[str, int, datetime, str, int, int]:
    row, revision = deletions.c, sa.bindparam("revision", type_=sa.BigInteger)
    return (
        sa.select(row.path, row.revision, log.c.time, users.c.name, row["keys"], row.bytes)
        .join_from(deletions, log, log.c.id == row.revision)
        .join(users, users.c.id == log.c.author_id)
        .where(where, row.revision > scopes.HORIZON.scalar_subquery())
        .where(_restore_of(row.path).is_(None), row.revision <= revision)
        .where((row.revision < revision) | (row.path > sa.bindparam("after")))
        .order_by(row.revision.desc(), row.path)
        .limit(sa.bindparam("limit"))
    )


_COVERS = Among(deletions.c.path, sa.bindparam("paths"))
_TRASH = _trash(_COVERS | is_under(deletions.c.path))
_COVERING = (
    sa.select(deletions.c.revision, _restore_of(sa.bindparam("path", type_=sa.Text)))
    .where(_COVERS)
    .order_by(deletions.c.revision.desc())
)

_NEWER = Source(entries, (entries.c.revision > AS_OF,))
_NEWER_ROWS = Removal(sa.and_(*_NEWER.conditions, trees.is_inside(entries)))
_HAD_KEY = sa.exists().where(past_entries.c.key == entries.c.key, *trees.REPLACED.conditions)
_COLLIDING = Source(entries, (_HAD_KEY,))
_COLLIDING_ROWS = Removal(_HAD_KEY & trees.is_inside(entries))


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


def _parts(
    connection: Connection, rights: Rights, item: Deletion, roots: list[str]
) -> Iterator[Deletion]:
    """The deletion if it touched the roots, or if it may not be read, what it took from each."""
    if rights.can(READ, item.path):
        is_inside = any(keys.is_within(item.path, root) for root in roots)
        if is_inside or _had_keys(connection, roots[0], item.as_of):
            yield item
        return
    for root in (root for root in roots if keys.is_within(root, item.path)):
        restores = connection.rows(_COVERING, path=root, paths=as_list([item.path]))
        lost = listing.usage_in(trees.past(connection, item.as_of), root)
        if lost.keys and (item.revision, None) in restores:
            yield replace(item, path=root, keys=lost.keys, bytes=lost.bytes)


def restore(
    database: Database, origin: Origin, path: str, as_of: str | None, seen: int | None = None
) -> int:
    """Return `path` to a moment, or else undo its latest deletion. Raises NotFoundError.

    It raises ConflictError if anything there has changed since the revision `seen`.
    """
    (rights := origin.author.rights).require(WRITE, path := keys.clean_path(path))
    fingerprint = "restore", path, as_of
    with database.read() as connection:
        if (earlier := revisions.made_before(connection, origin, fingerprint)) is not None:
            return earlier
        moment = str(_last_deletion(connection, path) - 1) if as_of is None else as_of
        revision = scopes.resolve(connection, rights, moment, path)
        missing = _missing_groups(Tree(connection), trees.past(connection, revision), path)
        missing = {k: row for k, row in missing.items() if rights.can(WRITE, keys.parent_of(k))}
        try:
            scopes.check_kept(connection, revision, keys.common_folder([*missing, f"{path}/"]))
        except ExpiredError:
            missing = {}  # Only a tag keeps the folder.

    def work(draft: Draft) -> None:
        connection, then = draft.connection, trees.past(draft.connection, revision)
        if seen is not None and scopes.has_changed(connection, path, seen, 1 << 62):
            raise ConflictError(f"{path or '/'} has changed since you looked, so it was left alone")
        if listing.is_empty(then, path):
            scopes.check_kept(connection, revision, path)
            raise NotFoundError(f"there was nothing at {path!r} in revision {revision}")
        if (array := moving.array_above(draft.tree, path)) or moving.array_above(then, path):
            where = f"the array {array}" if array else "an array that has gone"
            raise InvalidError(f"{path} lies inside {where}; restore that as a whole")
        source, rows = (_COLLIDING, _COLLIDING_ROWS) if as_of is None else (_NEWER, _NEWER_ROWS)
        old, in_the_way = (trees.past(connection, revision, (s,)) for s in (trees.REPLACED, source))
        for bounds in _gaps(path, _make_room(draft, then, path) if as_of is None else []):
            transplants.delete_documents(draft, in_the_way, bounds)
            rows.run(connection, as_of=revision, **bounds)
            transplants.copy_folder(draft, old, path, path, bounds)
        # Without them, zarr would not find it from above.
        groups = _missing_groups(draft.tree, then, path).items()
        writing.look_and_apply(
            draft, [transplants.change_for(row, then, key) for key, row in groups if key in missing]
        )
        scopes.check_kept(connection, revision, path)

    plan = replace(Plan.of_folder("restore", path, revision), keys=list(missing))
    return revisions.commit(database, origin, plan, fingerprint, work)


def undo(database: Database, origin: Origin, path: str, deletion: int) -> int:
    """Undo the deletion in one revision, which need not be the latest. Raises ExistsError."""
    origin.author.rights.require(WRITE, path := keys.clean_path(path))
    with database.read() as connection:
        is_latest = _last_deletion(connection, path) == deletion
        if not is_latest and not listing.is_empty(Tree(connection), path):
            raise ExistsError(f"{path or '/'} is in use again; go back through its history instead")
    return restore(database, origin, path, None if is_latest else str(deletion - 1))


def _make_room(draft: Draft, then: Tree, path: str) -> list[tuple[str, str]]:
    """Remove the nodes made since the deletion that stand where an old one will.

    Returns the ranges of keys to leave alone: those of old nodes that are back already.
    """
    back: list[tuple[str, str]] = []
    for tree, other in (
        () if listing.is_empty(draft.tree, path) else ((draft.tree, then), (then, draft.tree))
    ):
        for some in stored.document_keys(tree, bounds_of(path)):
            twins = stored.find(other, some)
            for row in (row for row in stored.find(tree, some).values() if row.kind):
                folder = keys.parent_of(row.key)
                own = nodes.document_keys(folder)
                if row.key in twins and twins[row.key].identity == row.identity:
                    whole = [(keys.prefix_of(folder), bounds_of(folder)["high"])]
                    back += whole if row.kind == "array" else [(key, key + "\x01") for key in own]
                elif row.kind == "array" and not listing.is_empty(other, folder):
                    moving.remove(draft, folder)  # The chunks of two arrays must never mix.
                elif other is then and moving.kind_of(then, folder):
                    writing.look_and_apply(draft, [Change(key, None) for key in own])
    return back


def _gaps(path: str, ranges: list[tuple[str, str]]) -> Iterator[dict[str, str]]:
    """The bounds of what lies under `path`, and in none of the ranges."""
    low, high = bounds_of(path).values()
    for start, end in [*sorted(ranges), (high, high)]:
        if low < start:
            yield {"low": low, "high": start}
        low = max(low, end)


def _missing_groups(now: Tree, then: Tree, path: str) -> dict[str, Stored]:
    """The documents of the groups that were above `path`, where there is none now."""
    wanted = [key for folder in keys.ancestors_of(path) for key in nodes.document_keys(folder)]
    taken = set(map(keys.parent_of, stored.find(now, wanted)))
    found = stored.find(then, wanted).items()
    return {k: row for k, row in found if row.is_document and keys.parent_of(k) not in taken}


def _last_deletion(connection: Connection, path: str) -> int:
    for revision, undone in connection.rows(
        _COVERING, path=path, paths=as_list(keys.lineage_of(path))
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


def _had_keys(connection: Connection, path: str, revision: int) -> bool:
    return not listing.is_empty(trees.past(connection, revision, (trees.REPLACED,)), path)


def _deletions(connection: Connection, path: str, after: str, limit: int) -> list[Deletion]:
    number, _, last = after.partition("/")
    rows = connection.rows(
        _TRASH,
        revision=listing.revision_in(number),
        after=keys.clean_path(last),
        limit=limit,
        paths=as_list(keys.lineage_of(path)),
        **bounds_of(path),
    )
    return [Deletion(p, r, r - 1, time_of(time), *rest) for p, r, time, *rest in rows]
