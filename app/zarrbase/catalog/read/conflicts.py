"""Builds a ConflictError that names the other writer."""

import json
from collections.abc import Iterator
from functools import cache

import sqlalchemy as sa

from zarrbase.catalog.db.database import Connection, time_of
from zarrbase.catalog.db.schema import ALWAYS, revisions, users
from zarrbase.catalog.read import trees
from zarrbase.catalog.read.trees import Source, Sources, Tree
from zarrbase.errors import ConflictError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents, merges
from zarrbase.formats.metadata.merges import MergeConflict

# Limits on the search through a document's history for the edit that changed a field.
_MOST_VERSIONS, _MOST_BYTES = 2000, 64 << 20
_VERSION = ("replaced_by", "revision", "identity", "text")

AUTHOR = (
    sa.select(users.c.name, revisions.c.time)
    .join_from(revisions, users, users.c.id == revisions.c.author_id)
    .where(revisions.c.id == sa.bindparam("revision"))
)


def _is_key(table: sa.Table) -> trees.Condition:
    return table.c.key == sa.bindparam("key")


def _present(sources: Sources) -> sa.ClauseElement:
    return sa.select(trees.rows_of(sources, ["revision", "identity", "text"], _is_key))


@cache
def _earlier(removed: Source) -> sa.ClauseElement:
    rows, end = removed.select(_VERSION, _is_key), removed.table.c.replaced_by
    return rows.where(end < sa.bindparam("before")).order_by(end.desc()).limit(1)


def blame(now: Tree, key: str, conflict: MergeConflict) -> ConflictError:
    """Build the error for a merge conflict at `key`, naming the author of the other change."""
    return by(now.connection, revision_behind(now, key, conflict), keys.parent_of(key), conflict)


def revision_behind(tree: Tree, key: str, conflict: MergeConflict) -> int | None:
    """Return the revision that made the other change of a merge conflict, if it is known."""

    def aspect(identity: int | None, text: str | None) -> object:
        content = json.loads(text or "{}")
        if conflict.attribute is None:
            return content.get("shape") if conflict.verb == "resized" else identity
        attributes = documents.attributes_in(key, content)
        return conflict.attribute in attributes and merges.fingerprint(
            attributes[conflict.attribute]
        )

    present = tree.rows(_present, key=key)
    revision, identity, text = present[0] if present else (None, None, None)
    now = aspect(identity, text)
    for replaced_by, made, identity, text in _versions(tree, key):
        if revision is not None and replaced_by != revision:
            break  # The key was absent in between.
        if revision is None or aspect(identity, text) != now:
            revision = replaced_by
            break
        revision = made
    return int(revision) if revision else None


def by(
    connection: Connection, revision: int | None, path: str, conflict: MergeConflict
) -> ConflictError:
    """Build the error for a merge conflict with a known revision."""
    return conflict.error(path, *author_of(connection, revision))


def author_of(connection: Connection, revision: int | None) -> tuple[str | None, str]:
    """Return a revision's author, and a phrase for error messages that says when it was made."""
    for name, time in connection.rows(AUTHOR, revision=revision):
        return name, f" at {time_of(time).isoformat(timespec='seconds')} (revision {revision})"
    return None, ""


def _versions(tree: Tree, key: str) -> Iterator[tuple[int, int, int, str | None]]:
    before, size = ALWAYS, 0
    for _ in range(_MOST_VERSIONS):
        rows = tree.connection.rows(
            _earlier(tree.line.removed), key=key, before=before, **tree.parameters
        )
        if not rows or size > _MOST_BYTES:
            return
        yield rows[0]
        before, size = rows[0][0], size + len(rows[0][3] or "")
