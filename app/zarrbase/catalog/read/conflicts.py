"""Builds a ConflictError that names the other writer."""

import json
from collections.abc import Iterator

import sqlalchemy as sa

from zarrbase.catalog.db.database import Connection, time_of
from zarrbase.catalog.db.schema import entries, past_entries, revisions, users
from zarrbase.errors import ConflictError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents, merges
from zarrbase.formats.metadata.merges import MergeConflict

# Limits on the search through a document's history for the edit that changed a field.
_MOST_VERSIONS, _MOST_BYTES = 2000, 64 << 20

_KEY = sa.bindparam("key", type_=sa.Text)
_PRESENT = sa.select(entries.c.revision, entries.c.identity, entries.c.text).where(
    entries.c.key == _KEY
)
_EARLIER = (
    sa.select(*past_entries.c["replaced_by", "revision", "identity", "text"])
    .where(past_entries.c.key == _KEY, past_entries.c.replaced_by < sa.bindparam("before"))
    .order_by(past_entries.c.replaced_by.desc())
    .limit(1)
)
_AUTHOR = (
    sa.select(users.c.name, revisions.c.time)
    .join_from(revisions, users, users.c.id == revisions.c.author_id)
    .where(revisions.c.id == sa.bindparam("revision"))
)


def blame(connection: Connection, key: str, conflict: MergeConflict) -> ConflictError:
    """Build the error for a merge conflict at `key`, naming the author of the other change."""

    def aspect(identity: int | None, text: str | None) -> object:
        content = json.loads(text or "{}")
        if conflict.attribute is None:
            return content.get("shape") if conflict.verb == "resized" else identity
        attributes = documents.attributes_in(key, content)
        return conflict.attribute in attributes and merges.fingerprint(
            attributes[conflict.attribute]
        )

    present = connection.rows(_PRESENT, key=key)
    revision, identity, text = present[0] if present else (None, None, None)
    now = aspect(identity, text)
    for replaced_by, made, identity, text in _versions(connection, key):
        if revision is not None and replaced_by != revision:
            break  # The key was absent in between.
        if revision is None or aspect(identity, text) != now:
            revision = replaced_by
            break
        revision = made
    return by(connection, revision, keys.parent_of(key), conflict)


def by(
    connection: Connection, revision: int | None, path: str, conflict: MergeConflict
) -> ConflictError:
    """Build the error for a merge conflict with a known revision."""
    return conflict.error(path, *author_of(connection, revision))


def author_of(connection: Connection, revision: int | None) -> tuple[str | None, str]:
    """Return a revision's author, and a phrase for error messages that says when it was made."""
    for name, time in connection.rows(_AUTHOR, revision=revision):
        return name, f" at {time_of(time).isoformat(timespec='seconds')} (revision {revision})"
    return None, ""


def _versions(connection: Connection, key: str) -> Iterator[tuple[int, int, int, str | None]]:
    before, size = 1 << 62, 0
    for _ in range(_MOST_VERSIONS):
        rows = connection.rows(_EARLIER, key=key, before=before)
        if not rows or size > _MOST_BYTES:
            return
        yield rows[0]
        before, size = rows[0][0], size + len(rows[0][3] or "")
