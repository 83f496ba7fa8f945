"""Reads the change feed: the changes under a path after a cursor, in the order of revisions."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.db import database as db
from zarrbase.catalog.db.database import Connection, Database, Row
from zarrbase.catalog.db.schema import revisions, users
from zarrbase.catalog.read import branches, retention, scopes, trees
from zarrbase.catalog.read.changed_keys import FIRST, LAST
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.versions import diffs, open_transactions
from zarrbase.errors import InvalidError, NoVersionError
from zarrbase.formats import keys
from zarrbase.formats.metadata.differences import change
from zarrbase.values import jsontext

_REVISIONS_AT_ONCE = 100
_REVISIONS = {
    line: sa.select(revisions.c.id, revisions.c.time, users.c.name)
    .add_columns(*revisions.c["message", "action", "path"])
    .join_from(revisions, users, users.c.id == revisions.c.author_id)
    .where(revisions.c.id > FIRST, revisions.c.id <= LAST, scopes.OVERLAPS, line.made)
    .order_by(revisions.c.id)
    .limit(_REVISIONS_AT_ONCE)
    for line in (trees.MAIN, trees.BRANCH)
}
_IS_RECENT = sa.select(revisions.c.id).where(
    revisions.c.id == FIRST, revisions.c.time > open_transactions.IDLE_SINCE
)
_ENDS = sa.select(*revisions.c["id", "first_key", "last_key"])
_NEWER = _ENDS.where(revisions.c.id > LAST)
_MOST_COMPARED = 5000
_TOUCHING = _NEWER.where(scopes.OVERLAPS, trees.MAIN.made).limit(_MOST_COMPARED)
_LATE = _ENDS.where(
    revisions.c.id >= FIRST,
    db.Spread(sa.cast(revisions.c.id, sa.Text), sa.bindparam("numbers")),
)


@dataclass(frozen=True, slots=True)
class Batch:
    """Some changes, each as its cursor and its JSON text.

    `cursor` is where to go on from. `has_more` is true if later changes are waiting already.
    """

    changes: list[tuple[str, str]]
    cursor: str
    has_more: bool


@dataclass(frozen=True, slots=True)
class Unsettled:
    """The revisions up to `latest` can be read once these `writers` have ended.

    A writer with a lower number could otherwise commit behind the cursor.
    """

    latest: int
    writers: set[str]


def read(
    database: Database, scope: Scope, path: str, after: str | None, waited: Unsettled | None = None
) -> Batch | Unsettled:
    """Return the next changes under `path` after a cursor, or none if `after` is None.

    It never waits. If it returns an Unsettled, call it again with that after a pause.

    Raises AccessError, and ExpiredError if changes after the cursor are no longer kept.
    """
    (rights := scope.user.rights).require_member("the change feed")
    if not (roots := rights.roots(path := keys.clean_path(path))):
        rights.require(READ, path)
    with database.read() as connection:
        branch = scopes.branch_of(connection, scope, path)
        now = trees.of(
            connection, branch, waited.latest if waited else connection.value(scopes.LATEST)
        )
        writers = database.writers(connection, branches.lock_key_of(branch, path))
        if writers := writers & waited.writers if waited else writers:
            return Unsettled(now.revision, writers)
        first, seen = (now.revision, 0) if after is None else _parse(after)
        asked = {"first": first, "last": now.revision, **now.parameters, **db.bounds_of(path)}
        rows = connection.rows(_REVISIONS[now.line], **asked)
        changes, size, last = list[tuple[str, str]](), 0, first
        for row in rows:
            own = _changes(now, roots, row)[seen if row[0] == first + 1 else 0 :]
            changes, last = changes + own, row[0]
            if (size := size + sum(len(text) for _, text in own)) > limits.MIB:
                break
        _check_cursor(now, path, first, rows[0][0] if rows else None)
    has_more = bool(rows) and (last < rows[-1][0] or len(rows) == _REVISIONS_AT_ONCE)
    return Batch(changes, str(last if has_more else now.revision), has_more)


def latest(database: Database) -> int:
    with database.read() as connection:
        return int(connection.value(scopes.LATEST))


def committed(database: Database, last: int, missing: Collection[int]) -> list[Row]:
    """Return the number, first key and last key of each revision past `last` or in `missing`."""
    with database.read() as connection:
        rows = connection.rows(_NEWER, last=last)
        if missing:
            rows += connection.rows(
                _LATE, first=min(missing), numbers=db.as_list([*map(str, missing)])
            )
    return rows


def unchanged(database: Database, since: Mapping[str, int]) -> dict[str, int]:
    """Return those of some folders that surely have not changed since their revisions.

    Each comes with the revision to give the next time, which is later if that is known to be safe.
    """
    if not since:
        return {}
    top = keys.common_folder(list(map(keys.prefix_of, since)))
    with database.read() as connection:
        if (latest := connection.value(scopes.LATEST)) == min(since.values()):
            return dict(since)
        is_settled = not database.writers(connection, top)
        rows = connection.rows(_TOUCHING, last=min(since.values()), **db.bounds_of(top))
        cutoff = connection.value(retention.CUTOFF)
    found = {}
    for path, revision in since.items() if len(rows) < _MOST_COMPARED else ():
        low, high = map(db.bounds_of(path).__getitem__, ("low", "high"))
        if revision >= cutoff and not any(
            n > revision and a < high and b >= low for n, a, b in rows
        ):
            found[path] = latest if is_settled else revision
    return found


def _parse(cursor: str) -> tuple[int, int]:
    """Return the last revision that was seen whole, and how many changes of the next were seen.

    The cursor `12` follows all of revision 12, and `12:3` follows its first three changes.
    """
    if not (found := re.fullmatch(r"([0-9]{1,18})(?::([0-9]{1,9}))?", cursor)):
        raise InvalidError(
            f"after takes a revision number or a change's cursor, not {cursor[:40]!r}"
        )
    return (int(found[1]) - 1, int(found[2])) if found[2] else (int(found[1]), 0)


def _changes(now: Tree, roots: list[str], row: Row) -> list[tuple[str, str]]:
    number, time, author, message, action, path = row
    found: list[dict[str, Any]]
    if action == "purge":
        purged = (max(path, root, key=len) for root in roots if keys.overlap(path, root))
        found = [change(each, "purged", None, None, None) | {"regions": None} for each in purged]
    elif action == "branch":
        found = []
    else:
        # A branch's own rows are all written again when its base moves.
        is_rebase = now.branch is not None and action in ("merge", "update")
        gaps = (
            retention.thinned(now.connection, number, root) for root in roots if now.branch is None
        )
        thinned = {array: until for own in gaps for array, _, until in own}
        found = diffs.between(now.at(number - 1), now.at(number), roots, not is_rebase, thinned)
    shared = {"revision": number, "time": db.time_of(time).isoformat(), "author": author}
    shared |= {"message": message, "action": action or "write"}
    cursors = [*(f"{number}:{count}" for count in range(1, len(found))), str(number)]
    return [
        (cursor, jsontext.strict(jsontext.dumps(shared | each | {"cursor": cursor})))
        for cursor, each in zip(cursors, found, strict=False)
    ]


def _check_cursor(now: Tree, path: str, first: int, following: int | None) -> None:
    """After a read, raise unless all the changes after the revision `first` were still there."""
    connection: Connection = now.connection
    if first > now.revision:
        raise NoVersionError(f"there is no revision {first} yet; the latest is {now.revision}")
    if now.branch is not None:
        branches.find(connection, now.branch, path)
    retention.check_not_erased(connection, first, [])
    if first < (cutoff := connection.value(retention.CUTOFF)):
        # Recent revisions are on record even before the cutoff, so they can show that the watcher
        # has missed nothing.
        idle_since = db.time_text(open_transactions.idle_since())
        is_on_record = connection.rows(_IS_RECENT, first=first, idle_since=idle_since)
        if not is_on_record or (following is not None and following <= cutoff):
            raise retention.too_old(connection, f"the cursor {first}")
