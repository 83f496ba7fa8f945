"""Lists who changed what under a path, and when, by deriving it from the rows that are kept."""

import json
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.db.database import Connection, Database, bounds_of, time_of
from zarrbase.catalog.db.schema import entries, folder_schemas, past_entries, revisions, users
from zarrbase.catalog.read import (
    ancestors,
    branches,
    changed_keys,
    listings,
    retention,
    scopes,
    trees,
)
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.trees import Sources
from zarrbase.catalog.versions.runs import Reader, Run, Tally
from zarrbase.errors import NotFoundError
from zarrbase.formats import keys
from zarrbase.formats.metadata import differences
from zarrbase.values import jsontext

_MOST_CHANGES = 1000  # The most that one event shows, of its changes and of its arrays.


_SCHEMAS = (
    sa.select(*folder_schemas.c["text", "query", "enforce"])
    .where(
        folder_schemas.c.path == sa.bindparam("folder"), folder_schemas.c.revision <= trees.AS_OF
    )
    .order_by(folder_schemas.c.revision.desc())
    .limit(2)
)


_LATER = trees.union(
    sa.select(column).where(trees.is_inside(column.table), column > trees.AS_OF)
    for column in (entries.c.revision, *past_entries.c["revision", "replaced_by"])
)
_LATER_WORK = (
    sa.select(users.c.name, sa.func.count(), sa.func.max(revisions.c.time))
    .join_from(revisions, users, users.c.id == revisions.c.author_id)
    .where(revisions.c.id.in_(sa.select(_LATER)))
    .group_by(users.c.name)
    .order_by(sa.func.max(revisions.c.time).desc())
)


@dataclass(frozen=True, slots=True)
class Work:
    """An author's number of revisions, and the time of the last."""

    author: str
    revisions: int
    time: datetime


def _values(sources: Sources) -> sa.ClauseElement:
    return sa.select(trees.rows_of(sources, ["key", "size"], lambda table: table.c.text.is_(None)))


def list_events(database: Database, scope: Scope, path: str, after: str, limit: int) -> Page[str]:
    """List the events at and under `path`, the latest first, each as JSON text."""
    events, size = list[str](), 0
    with database.read() as connection:
        reader = _reader(connection, scope, path)
        branch = reader.tree.branch
        name = None if branch is None else branches.find(connection, branch, reader.path).name
        for run in reader.runs(listings.revision_in(after), limit):
            if isinstance(run, int):
                return Page(events, str(run))
            if len(events) == limit or size > listings.PAGE_BYTES:
                return Page(events, str(run.last.id + 1))
            if event := _event(reader, run):
                events.append(jsontext.strict(jsontext.dumps(event | {"branch": name})))
                size += len(events[-1])
    return Page(events, None)


def later_work(database: Database, scope: Scope, path: str, revision: int) -> list[Work]:
    """List who has changed something under `path` since `revision`, the latest first."""
    scope.user.rights.require_member("the history")
    scope.user.rights.require(READ, path := keys.clean_path(path))
    with database.read() as connection:
        rows = connection.rows(_LATER_WORK, as_of=revision, **bounds_of(path))
    return [Work(author, count, time_of(time)) for author, count, time in rows]


def start_of(database: Database, scope: Scope, path: str, revision: int) -> int:
    """Return the `before` of the event that ends at `revision`. Raises NotFoundError."""
    with database.read() as connection:
        reader = _reader(connection, scope, path)
        retention.check_tree(reader.tree.at(revision), path, [path])
        run = next(reader.runs(revision + 1, 1), None)
        if not isinstance(run, Run) or run.last.id != revision:
            raise NotFoundError(f"the history of {path or '/'} has no event at revision {revision}")
        return _before(reader, run.first.id)


def _reader(connection: Connection, scope: Scope, path: str) -> Reader:
    (rights := scope.user.rights).require_member("the history")
    roots = rights.roots(path := keys.clean_path(path))
    return Reader(
        trees.of(connection, scopes.branch_of(connection, scope, path)), rights, path, roots
    )


def _event(reader: Reader, run: Run) -> dict[str, Any] | None:
    last, rights = run.last, reader.rights
    edits = reader.edits_of(run)
    changes = list(differences.between(edits, last.action not in ("move", "copy")))
    if last.action == "schema" and last.path is not None:
        changes.append(_schema_change(reader.tree.connection, last.path, last.id))
    counts, arrays = _chunks(reader, run, run.chunks) if run.chunks else (None, [])
    has_more = any(tally.written + tally.deleted > len(edits) for _, tally in run.edits)
    has_more |= max(len(changes), len(arrays)) > _MOST_CHANGES
    if not (changes or has_more or counts or last.action):
        return None
    ends = {"path": last.path, "source": last.source}
    return {
        "revision": last.id,
        "before": _before(reader, run.first.id),
        "time": last.time.isoformat(),
        "action": last.action or "write",
        "author": last.author,
        # As in the list of branches, the message of one above may describe other folders.
        "message": last.message
        if last.action != "branch" or rights.can(READ, last.path or "")
        else None,
        "as_of": last.as_of,
        # The caller may not be allowed to see the other end of a move or a copy.
        **{
            name: path if path is None or rights.sees(path) else None for name, path in ends.items()
        },
        "merged": last.branch_name,
        "under": reader.path,
        "changes": changes[:_MOST_CHANGES],
        "has_more": has_more,
        "chunks": counts,
        "arrays": arrays[:_MOST_CHANGES],
    }


def _schema_change(connection: Connection, path: str, revision: int) -> dict[str, Any]:
    new, old, *_ = [
        text and {"value": {"schema": json.loads(text), "query": query, "enforce": bool(enforce)}}
        for text, query, enforce in connection.rows(_SCHEMAS, folder=path, as_of=revision)
    ] + [None]
    return differences.change(path, "schema", None, old, new)


def _before(reader: Reader, revision: int) -> int:
    """Return the revision just before `revision`, or before the thinned gap that it ends."""
    roots, connection = reader.roots if reader.tree.branch is None else (), reader.tree.connection
    gaps = (gap for root in roots for gap in retention.thinned(connection, revision - 1, root))
    return min((since for _, since, until in gaps if until == revision), default=revision) - 1


def _chunks(reader: Reader, run: Run, tally: Tally) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Summarize a run's changes to chunks: all together, and for each array."""
    folder = keys.common_folder([tally.first_key, tally.last_key])
    inside = keys.prefix_of(folder)
    array = ancestors.array_of(ancestors.nodes_above(reader.tree, [inside]), inside)
    whole = _counts(folder if array is None else array, tally.written, tally.deleted, tally.bytes)
    if run.last.action in ("move", "copy", "delete"):
        return whole, []  # The changes name the arrays, and all their chunks went along.
    return whole, _by_array(reader, run) if array is None else [whole]


def _by_array(reader: Reader, run: Run) -> list[dict[str, Any]]:
    touched, sizes = changed_keys.touched(reader.tree.line), dict[str, int | None]()
    for root in reader.roots:
        asked = {"first": run.first.id - 1, "last": run.last.id, **bounds_of(root)}
        old, new = (replace(reader.tree, sources=s) for s in (touched.old, touched.new))
        sizes |= {key: None for key, _ in old.run(_values, **asked)} | dict(
            new.run(_values, **asked)
        )
    found = []
    nodes = ancestors.nodes_above(reader.tree.at(run.last.id), sizes)
    for array, own in ancestors.by_array(nodes, sizes).items():
        written = [size for key in own if (size := sizes[key]) is not None]
        if array is not None:
            found.append(_counts(array, len(written), len(own) - len(written), sum(written)))
    return found


def _counts(path: str, written: int, deleted: int, size: int) -> dict[str, Any]:
    return {"path": path, "written": written, "deleted": deleted, "bytes": size}
