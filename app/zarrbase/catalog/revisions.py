"""Every write is one revision, and keeps the rows that it replaces."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog import schema
from zarrbase.catalog.database import (
    Among,
    Connection,
    ConstraintError,
    Database,
    Promise,
    ThisRevision,
    as_list,
    bounds_of,
    is_under,
)
from zarrbase.catalog.schema import entries, past_entries, revisions
from zarrbase.catalog.tokens import HOLDER_ID, User, holder_of
from zarrbase.errors import InvalidError
from zarrbase.formats import keys

_THIS_REVISION = sa.select(ThisRevision()).scalar_subquery()  # Worked out once, not for each row.


def _archive(condition: sa.ColumnElement[bool]) -> sa.Insert:
    names = ["key", *schema.VALUE_COLUMNS]
    rows = sa.select(*(entries.c[name] for name in names), _THIS_REVISION).where(condition)
    return past_entries.insert().from_select([*names, "replaced_by"], rows)


_IS_LISTED = Among(entries.c.key, sa.bindparam("keys"))
_ARCHIVE_KEYS = _archive(_IS_LISTED)
_DELETE_KEYS = entries.delete().where(_IS_LISTED)
_ARCHIVE_FOLDER = _archive(is_under(entries.c.key))
_DELETE_FOLDER = entries.delete().where(is_under(entries.c.key))
_ADD_REVISION = (
    revisions.insert()
    .values(time=sa.func.clock_timestamp(), author_id=HOLDER_ID)
    .values({name: sa.bindparam(name) for name in ("message", "request")})
    .returning(revisions.c.id, revisions.c.time)
)
_REVISION_OF = sa.select(revisions.c.id).where(revisions.c.request == sa.bindparam("request"))


@dataclass(frozen=True, slots=True)
class Origin:
    """Who writes, and why. Attempts at one write share an `idempotency_key`."""

    author: User
    idempotency_key: str | None = None
    message: str | None = None


@dataclass(frozen=True, slots=True)
class Draft:
    """A revision in the making. It may change each key once."""

    connection: Connection
    author: str
    added: Promise

    @property
    def time(self) -> str:
        """In ISO 8601."""
        return str(self.added.rows[0][1])

    def archive(self, replaced: Collection[str]) -> None:
        """Keep the present rows of keys that are about to be put or deleted."""
        if replaced:
            self.connection.run(_ARCHIVE_KEYS, keys=as_list(replaced))

    def put(self, rows: Sequence[dict[str, Any]]) -> None:
        if rows:
            self.connection.database.put_entries(self.connection, rows)

    def delete(self, deleted: Collection[str]) -> None:
        if deleted:
            self.connection.run(_DELETE_KEYS, keys=as_list(deleted))

    def delete_folder(self, path: str) -> None:
        self.connection.run(_ARCHIVE_FOLDER, **bounds_of(path))
        self.connection.run(_DELETE_FOLDER, **bounds_of(path))


def claim_of(key: str) -> str:
    """What a writer of `key` locks. The documents of one node share a lock."""
    return keys.join(keys.parent_of(key), keys.ZARR_JSON) if keys.is_metadata_key(key) else key


def commit(
    database: Database,
    origin: Origin,
    claims: Collection[str],
    fingerprint: object,
    apply: Callable[[Draft], None],
) -> int:
    """Run `apply` as one revision and return its number, unless this write has been made before.

    The `repr` of `fingerprint` tells apart different writes that reuse an idempotency key. A write
    that changes nothing is recorded too, or a late copy of it could undo a later write.
    """
    if origin.message and "\x00" in origin.message:
        raise InvalidError("a message cannot hold the character '\\x00'")
    request = None
    if origin.idempotency_key is not None:
        identity = repr((origin.author.id, origin.idempotency_key, fingerprint))
        request = hashlib.blake2b(identity.encode(), digest_size=16).digest()
    try:
        with database.write(claims) as connection:
            # Numbered under the locks, so the revisions of a key are in the order of their commits.
            added = connection.later(
                _ADD_REVISION,
                hash=origin.author.token_hash,
                message=origin.message,
                request=request,
            )
            apply(Draft(connection, origin.author.name, added))
        return int(added.rows[0][0])
    except ConstraintError:
        holder_of(database, origin.author.token_hash)  # Raises if the token has gone.
        with database.read() as connection:
            earlier: int | None = connection.value(_REVISION_OF, request=request)
        if earlier is None:
            raise
        return earlier
