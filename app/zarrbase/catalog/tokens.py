"""Tokens. Only their hashes are stored."""

import hashlib
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

import sqlalchemy as sa
from cachetools.func import ttl_cache

from zarrbase.catalog.database import Database
from zarrbase.catalog.schema import tokens, users
from zarrbase.errors import AuthenticationError, SetupError

_HOLDER = (
    sa.select(users.c.id, users.c.name)
    .join_from(tokens, users)
    .where(tokens.c.hash == sa.bindparam("hash"))
)


# The holder of the token `hash`, or NULL.
HOLDER_ID = (
    sa.select(tokens.c.user_id).where(tokens.c.hash == sa.bindparam("hash")).scalar_subquery()
)


@dataclass(frozen=True, slots=True)
class User:
    id: int
    name: str
    token_hash: bytes = field(repr=False)


def authenticate(database: Database, secret: str | None) -> User:
    """The holder of `secret`, looked up anew each time. Raises AuthenticationError."""
    if not secret:
        raise AuthenticationError("this server needs a token, sent as 'Authorization: Bearer ...'")
    return holder_of(database, _hash(secret))


@ttl_cache(maxsize=1024, ttl=2)
def admit(database: Database, secret: str | None) -> User:
    """As `authenticate`, but up to two seconds old, to spare a run of writes a round trip each.

    It is only for work that ends in a revision, which checks its token for itself.
    """
    return authenticate(database, secret)


def holder_of(database: Database, token_hash: bytes) -> User:
    with database.read() as connection:
        for user_id, name in connection.rows(_HOLDER, hash=token_hash):
            return User(user_id, name, token_hash)
    raise AuthenticationError("the server does not know this token")


def make_first_admin(database: Database, preset: str | None, keep: Callable[[str], None]) -> bool:
    """Make the admin and its token unless there is a user already, and say whether it did.

    `keep` gets the secret before the commit, so a token that could not be kept is never made.
    """
    if preset and not re.fullmatch(r"[!-~]+", preset):
        raise SetupError("ZARRBASE_ADMIN_TOKEN must be ASCII with no spaces")
    with database.setup() as connection:
        if connection.scalar(sa.select(users.c.id).limit(1)) is not None:
            return False
        secret = preset or "zb_" + secrets.token_urlsafe(32)
        user_id = connection.scalar(users.insert().values(name="admin").returning(users.c.id))
        connection.execute(
            tokens.insert().values(
                hash=_hash(secret), user_id=user_id, created=sa.func.clock_timestamp()
            )
        )
        keep(secret)
        return True


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
