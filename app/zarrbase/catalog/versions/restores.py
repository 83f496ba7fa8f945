"""Undoes a deletion, or returns a folder to an earlier version."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import sqlalchemy as sa

from zarrbase.catalog.auth.access import WRITE
from zarrbase.catalog.db.database import Connection, Database, bounds_of
from zarrbase.catalog.db.schema import deletions, entries, past_entries
from zarrbase.catalog.read import listings, retention, scopes, stored_keys, trees
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.read.trees import AS_OF, Source, Tree
from zarrbase.catalog.versions import dimensions, displacement, moves, trash
from zarrbase.catalog.versions.displacement import Displacement, KeyRange
from zarrbase.catalog.write import copy_rows, revisions, writer
from zarrbase.catalog.write.changes import Change
from zarrbase.catalog.write.drafts import Draft
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.errors import ConflictError, InvalidError, NotFoundError
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.wire.reports import Displaced

_NEWER = Source(entries, (entries.c.revision > AS_OF,))
_HAD_KEY = sa.exists().where(past_entries.c.key == entries.c.key, *trees.REPLACED.conditions)
_COLLIDING = Source(entries, (_HAD_KEY,))
_TRASHED = sa.select(deletions.c.path).where(
    deletions.c.revision == sa.bindparam("revision"),
    deletions.c.path >= sa.bindparam("path"),
    deletions.c.path < sa.bindparam("high"),
)


def _is_newer(table: sa.Table) -> trees.Condition:
    return sa.and_(*_NEWER.conditions, trees.is_inside(table))


def _is_colliding(table: sa.Table) -> trees.Condition:
    return _HAD_KEY & trees.is_inside(table)


@dataclass(frozen=True, slots=True)
class Restore:
    """A request to restore `path`.

    With `as_of`, the path returns to that version. Without it, the deletion in the revision
    `deletion` is undone, by default the latest. `to` puts the old data at an unused path instead.

    The restore is refused if anything at `path` has changed since the revision `seen`.
    """

    path: str
    as_of: str | None = None
    to: str | None = None
    deletion: int | None = None
    seen: int | None = None


@dataclass(frozen=True, slots=True)
class RestoreResult:
    """The restore's revision, or null for a dry run, and what it put in the trash."""

    revision: int | None
    displaced: list[Displaced]


def restore(
    database: Database, origin: Origin, asked: Restore, dry_run: bool = False
) -> RestoreResult:
    """Restore a folder as one revision, or with `dry_run` only report what it would displace.

    Raises NotFoundError if there is nothing to restore, and ExistsError if `to` is taken.
    """
    (rights := origin.author.rights).require(WRITE, path := keys.clean_path(asked.path))
    to = path if asked.to is None else keys.clean_path(asked.to)
    asked = replace(asked, path=path, to=None if to == path else moves.apart(path, to)[1])
    rights.require(WRITE, to)
    with database.read() as connection:
        if not dry_run and (made := revisions.made_before(connection, origin, asked)) is not None:
            return _result(connection, path, made)
        version = asked.as_of
        if version is None:
            version = str((asked.deletion or trash.last_deletion(connection, path)) - 1)
        revision = scopes.resolve(connection, rights, version, path)
        now, then = Tree(connection), trees.past(connection, revision)
        if dry_run:
            effects = _check_and_plan(now, then, asked)
            return RestoreResult(
                None, [displacement.describe(now, folder) for folder in effects.displaced]
            )
        groups = () if asked.to else _missing_groups(now, then, path)
        missing = [key for key in groups if rights.can(WRITE, keys.parent_of(key))]
        above = keys.common_folder([*missing, f"{path}/"])
        if missing and not retention.is_kept(connection, revision, above, missing):
            missing = []  # A tag keeps the folder, but not the groups above it.

    def work(draft: Draft) -> None:
        then = trees.past(draft.connection, revision)
        effects = _check_and_plan(draft.tree, then, asked)
        if asked.to is None:
            _put_back(draft, asked, revision, effects, missing)
        else:
            copy_rows.copy_folder(draft, then, path, to, bounds_of(path))
        retention.check_kept(draft.connection, revision, path)
        trash.forget_what_is_back(draft, to, is_restore=asked.to is None)

    plan = replace(Plan.of_folder("restore", to, revision), keys=missing, source=asked.to and path)
    made = revisions.commit(database, origin, plan, asked, work)
    with database.read() as connection:
        return _result(connection, path, made)


def restorable(database: Database, path: str, wanted: Iterable[int]) -> set[int]:
    """Those of these revisions in which `path` held something that is still kept."""
    with database.read() as connection:
        kept = (number for number in wanted if retention.is_kept(connection, number, path))
        return {n for n in kept if not listings.is_empty(trees.past(connection, n), path)}


def _check_and_plan(now: Tree, then: Tree, asked: Restore) -> Displacement:
    """Check that the restore is possible, and return what it displaces."""
    connection, path, revision = now.connection, asked.path, then.parameters["as_of"]
    retention.check_kept(connection, revision, path)
    if listings.is_empty(then, path):
        raise NotFoundError(f"there was nothing at {path!r} in revision {revision}")
    array = None if asked.to else moves.array_above(now, path)
    if array or moves.array_above(then, path):
        where = f"the array {array}" if array else "an array that no longer exists"
        raise InvalidError(f"{path} lies inside {where}; restore that as a whole")
    if asked.to is not None:
        moves.check_free(now, path, asked.to)
        return Displacement([])
    if asked.seen is not None and scopes.has_changed(connection, path, asked.seen, 1 << 62):
        raise ConflictError(f"{path or '/'} has changed since you looked; reload it and try again")
    if path and moves.kind_of(then, path) == "array":
        dimensions.check(now, then, keys.parent_of(path), path.__eq__)
    find = displacement.for_undo if asked.as_of is None else displacement.for_return
    return find(now, then, path)


def _put_back(
    draft: Draft, asked: Restore, revision: int, effects: Displacement, groups: list[str]
) -> None:
    connection, path, then = draft.connection, asked.path, trees.past(draft.connection, revision)
    for folder in effects.displaced:
        writer.clear(draft, folder)
    for folder in effects.bare_groups:
        writer.look_and_apply(draft, [Change(key, None) for key in nodes.document_keys(folder)])
    source, where = (_COLLIDING, _is_colliding) if asked.as_of is None else (_NEWER, _is_newer)
    old, in_the_way = (trees.past(connection, revision, (s,)) for s in (trees.REPLACED, source))
    for bounds in _gaps(path, effects.untouched):
        copy_rows.delete_documents(draft, in_the_way, bounds)
        draft.remove(where, as_of=revision, **bounds)
        copy_rows.copy_folder(draft, old, path, path, bounds)
    # Restore missing parent groups too, or zarr could not reach the folder from above.
    missing = _missing_groups(draft.tree, then, path).items()
    writer.look_and_apply(
        draft, [copy_rows.change_for(row, then, key) for key, row in missing if key in groups]
    )


def _result(connection: Connection, path: str, revision: int) -> RestoreResult:
    before = trees.past(connection, revision - 1)
    trashed = connection.rows(_TRASHED, revision=revision, path=path, high=bounds_of(path)["high"])
    return RestoreResult(revision, [displacement.describe(before, f) for (f,) in sorted(trashed)])


def _gaps(path: str, ranges: list[KeyRange]) -> Iterator[dict[str, str]]:
    """Yield the bounds of the key ranges under `path` that lie outside all of `ranges`."""
    low, high = bounds_of(path).values()
    for start, end in [*sorted(ranges), (high, high)]:
        if low < start:
            yield {"low": low, "high": start}
        low = max(low, end)


def _missing_groups(now: Tree, then: Tree, path: str) -> dict[str, Stored]:
    """Return the documents of the groups that were above `path` then, and are missing now."""
    wanted = [key for folder in keys.ancestors_of(path) for key in nodes.document_keys(folder)]
    taken = set(map(keys.parent_of, stored_keys.find(now, wanted)))
    found = stored_keys.find(then, wanted).items()
    return {k: row for k, row in found if row.is_document and keys.parent_of(k) not in taken}
