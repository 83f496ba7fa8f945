"""Records how far the derived index has got, and finds the nodes that it must look at next."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache

import sqlalchemy as sa

from zarrbase import conventions, limits
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Among, Connection, as_list, bounds_of, time_text
from zarrbase.catalog.read import changed_keys, retention, scopes, trees
from zarrbase.catalog.read.spans import merge_spans
from zarrbase.catalog.read.trees import Sources, Tree
from zarrbase.formats import keys

_INDEX_VERSION = 2  # Of the rows that each write makes. Raising it indexes every node again.
_NODES_AT_ONCE = 500
_REVISIONS_AT_ONCE = 1000

_row, _node = schema.derivation.c, schema.node_summaries.c
_LOAD = sa.select(_row.revision, _row.version, _row.next_path, scopes.LATEST.scalar_subquery())
_SAVE = schema.derivation.update().values({c: sa.bindparam(f"new_{c.name}") for c in _row})
_NODES_FROM = (
    sa.select(_node.path)
    .where(_node.path >= sa.bindparam("start"))
    .order_by(_node.path)
    .limit(sa.literal_column(str(_NODES_AT_ONCE + 1)))
)
_NODES_AMONG = sa.select(_node.path).where(Among(_node.path, sa.bindparam("paths")))
_revision = schema.revisions.c.id
_IS_RECENT = sa.select(_revision).where(
    _revision == sa.bindparam("first"), schema.revisions.c.time > sa.bindparam("recent")
)
_RANGES = sa.select(*schema.revisions.c["first_key", "last_key"]).where(
    _revision > sa.bindparam("first"), _revision <= sa.bindparam("last")
)
_NODES_BETWEEN = sa.select(_node.path).where(
    _node.path >= sa.bindparam("start"), _node.path <= sa.bindparam("end")
)
_LAST_AT_ONCE = (
    sa.select(_revision)
    .where(_revision > sa.bindparam("first"))
    .order_by(_revision)
    .limit(trees.ONE)
    .offset(sa.literal_column(str(_REVISIONS_AT_ONCE)))
)


@dataclass(frozen=True, slots=True)
class Progress:
    """The changes up to `revision` are in the index.

    Unless `next_path` is None, the nodes from that path on have yet to be gone through once.
    """

    revision: int
    next_path: str | None

    def covers(self, revision: int) -> bool:
        return self.next_path is None and self.revision >= revision


def load(connection: Connection, known: Progress | None) -> tuple[Progress, int]:
    """Return the progress, and the latest revision.

    `known` is the caller's own progress, which is saved only now and then if it has changed
    nothing.
    """
    [(revision, version, next_path, latest)] = connection.rows(_LOAD)
    if version != _version():
        return Progress(0, ""), latest
    return Progress(max(revision, known.revision if known else 0), next_path), latest


def save(connection: Connection, progress: Progress) -> None:
    given = {"new_revision": progress.revision, "new_next_path": progress.next_path}
    connection.run(_SAVE, new_version=_version(), **given)


def changed_since(connection: Connection, old: Progress, latest: int) -> tuple[list[str], Progress]:
    """Return the nodes that the next revisions have changed, and the progress after them.

    Every revision up to `latest` must have ended. If gc has forgotten some, it all starts again.
    """
    if old.next_path == "" or old.revision >= latest:
        return [], replace(old, revision=max(latest, old.revision))
    last = min(connection.value(_LAST_AT_ONCE, first=old.revision) or latest, latest)
    touched = changed_keys.touched(trees.MAIN)
    tree = Tree(connection, (*touched.removed, *touched.added))
    window = {"first": old.revision, "last": last}
    folders = {folder[:-1] for (folder,) in tree.rows(_folders, **window, **bounds_of(""))}
    if connection.value(retention.CUTOFF) > old.revision > 0:
        # The rows of deleted keys may have gone, but a recent revision still has its range of keys.
        recent = time_text(datetime.now(UTC) - timedelta(limits.IDLE_TRANSACTION_DAYS - 1))
        if not connection.rows(_IS_RECENT, first=old.revision, recent=recent):
            return [], Progress(latest, "")
        ranges: list[tuple[str, str]] = connection.rows(_RANGES, **window)
        for start, end in merge_spans(ranges):
            inner = connection.rows(_NODES_BETWEEN, start=start, end=end)
            folders.update([keys.parent_of(start), *(path for (path,) in inner)])
    return _nearest_nodes(connection, folders), replace(old, revision=last)


def next_unvisited(connection: Connection, old: Progress) -> tuple[list[str], Progress]:
    """Return the next nodes to go through for the first time, and the progress after them."""
    if old.next_path is None:
        return [], old
    paths = [path for (path,) in connection.rows(_NODES_FROM, start=old.next_path)]
    following = paths.pop() if len(paths) > _NODES_AT_ONCE else None
    return paths, replace(old, next_path=following)


def _folders(sources: Sources) -> sa.ClauseElement:
    """Select the folders of the rows, each with its slash. Trimming all but slashes leaves that."""
    key = trees.rows_of(sources, ["key"], lambda _: sa.true()).c.key
    slash, nothing = sa.literal_column("'/'", sa.Text), sa.literal_column("''", sa.Text)
    return sa.select(sa.func.rtrim(key, sa.func.replace(key, slash, nothing))).distinct()


def _nearest_nodes(connection: Connection, folders: set[str]) -> list[str]:
    """Return the node that each folder is, or lies in."""
    found, seen = set[str](), set(folders)
    while folders:
        nodes = {path for (path,) in connection.rows(_NODES_AMONG, paths=as_list(folders))}
        folders = {keys.parent_of(folder) for folder in folders - nodes} - seen
        found, seen = found | nodes, seen | folders
    return sorted(found)


@cache
def _version() -> str:
    own = (
        f"{type(each).__qualname__} {each.field} {each.version}" for each in conventions.installed()
    )
    return ", ".join([str(_INDEX_VERSION), *own])
