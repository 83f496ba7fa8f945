"""Looks up the user and the rights for a token. Only the hashes of tokens are stored."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from cachetools.func import ttl_cache

from zarrbase.catalog.auth.access import READ, Rights
from zarrbase.catalog.db.database import Among, Database, as_list, time_of
from zarrbase.catalog.db.schema import PUBLIC_ID, grants, members, tokens, users
from zarrbase.errors import AuthenticationError
from zarrbase.formats.token_hashes import hash_of
from zarrbase.formats.wire.accounts import PUBLIC

IS_LIVE = tokens.c.expires.is_(None) | (tokens.c.expires > sa.func.clock_timestamp())
_IS_TOKEN = (tokens.c.hash == sa.bindparam("hash")) & IS_LIVE
_IS_HELD = grants.c.principal_id == members.c.principal_id
_USER_AND_GRANTS = (
    sa.select(users.c.id, users.c.name, *tokens.c["path", "role", "is_link", "created"])
    .add_columns(*tokens.c["as_of", "expires"], *grants.c["path", "role"])
    .join_from(tokens, users)
    .join(members, members.c.user_id == users.c.id)
    .outerjoin(grants, _IS_HELD)
    .where(_IS_TOKEN)
)
_PUBLIC = sa.select(grants.c.path, grants.c.since).where(grants.c.principal_id == PUBLIC_ID)
_STILL_HELD = (
    sa.select(sa.func.count(grants.c.path.distinct()))
    .join_from(members, grants, _IS_HELD)
    .where(members.c.user_id == tokens.c.user_id, grants.c.role >= sa.bindparam("least"))
    .where(Among(grants.c.path, sa.bindparam("grants")))
    .scalar_subquery()
)
# The id of a token's user, or NULL if the token or a required grant no longer exists. `User.proof`
# gives the parameters.
TOKEN_USER_ID = (
    sa.select(tokens.c.user_id)
    .where(_IS_TOKEN, sa.bindparam("grant_count", type_=sa.Integer) == _STILL_HELD)
    .scalar_subquery()
)


@dataclass(frozen=True, slots=True)
class User:
    id: int
    name: str
    token_hash: bytes = field(repr=False)
    rights: Rights
    is_cached: bool = False  # Cached rights may be stale, so a read must recheck them.

    def proof(self, role: int, folders: Collection[str]) -> dict[str, Any]:
        """Return the parameters with which TOKEN_USER_ID rechecks `role` on `folders`.

        They name the token, and the grants that give the role.
        """
        held = sorted({self.rights.grant_behind(role, folder) for folder in folders})
        return {
            "hash": self.token_hash,
            "least": role,
            "grants": as_list(held),
            "grant_count": len(held),
        }


def authenticate(database: Database, secret: str | None) -> User:
    """Return the user for `secret`, or the public if there is no secret.

    Nothing is cached. Raises AuthenticationError.
    """
    if secret:
        return user_of_token(database, hash_of(secret))
    if shared := _public_folders(database):
        granted = {path: READ for path, _ in shared}
        return User(PUBLIC_ID, PUBLIC, b"", Rights(PUBLIC, granted, "", READ, True, shared))
    raise AuthenticationError("this server needs a token, sent as 'Authorization: Bearer ...'")


@ttl_cache(maxsize=1024, ttl=2)
def authenticate_writer(database: Database, secret: str | None) -> User:
    """Return a user who may write, cached for two seconds to save each write a round trip.

    Use it only for work that ends in a revision, which rechecks the token and the grants.
    """
    user = authenticate(database, secret)
    user.rights.require_writer()
    return user


@ttl_cache(maxsize=1024, ttl=2)
def authenticate_reader(database: Database, secret: str) -> User:
    """Return the user for `secret`, cached for two seconds.

    Use it only for work that reads through `scopes.open_tree`, which rechecks the token and the
    grants.
    """
    return replace(user_of_token(database, hash_of(secret)), is_cached=True)


def user_of_token(database: Database, token_hash: bytes, is_link: bool = False) -> User:
    """Return the user for a token's hash.

    Raises AuthenticationError.

    `is_link` says that the secret came from a share link's URL. A share link's secret is valid only
    there, and no other token is.
    """
    with database.read() as connection:
        rows = connection.rows(_USER_AND_GRANTS, hash=token_hash)
    if not rows or bool(rows[0][4]) != is_link:
        what = "share link" if is_link else "token"
        raise AuthenticationError(f"this {what} is unknown, expired or revoked; ask for a new one")
    user_id, name, within, most, _, created, as_of, expires = rows[0][:8]
    held = sorted(row[8:] for row in rows if row[8] is not None)
    granted: dict[str, int] = dict(held)  # The highest role sorts last, so it wins.
    shared = [(within, time_of(created)), *_public_folders(database)] if is_link else []
    subject, ends = "this share link" if is_link else name, expires and time_of(expires)
    rights = Rights(subject, granted, within, most, is_link, shared, as_of, ends)
    return User(user_id, name, token_hash, rights)


def _public_folders(database: Database) -> list[tuple[str, datetime]]:
    with database.read() as connection:
        return [(path, time_of(since)) for path, since in connection.rows(_PUBLIC)]
