"""Manages browser sessions, and the one-time tickets in sign-in links.

Each session or ticket refers to a token, and stops working when that token does.
"""

import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog.accounts import credentials, principals
from zarrbase.catalog.auth import authentication
from zarrbase.catalog.auth.authentication import User
from zarrbase.catalog.db.database import Database, time_text
from zarrbase.catalog.db.schema import sessions
from zarrbase.errors import AuthenticationError
from zarrbase.formats.token_hashes import hash_of

type Start = Callable[[Database, str], str]

_IS_LIVE = sessions.c.expires > sa.func.clock_timestamp()
_IS_SESSION = sessions.c.hash == sa.bindparam("hash")
_ADD = sessions.insert().values({name: sa.bindparam(name) for name in sessions.c.keys()})  # noqa: SIM118
_TOKEN = sa.select(sessions.c.token_hash).where(
    _IS_SESSION, _IS_LIVE, sessions.c.is_ticket == sa.bindparam("ticket")
)
_DROP = sessions.delete().where(_IS_SESSION).returning(*sessions.c["token_hash", "is_ticket"])
_DROP_ENDED = sessions.delete().where(~_IS_LIVE)


def issue_ticket(database: Database, user: User) -> str:
    """Return the secret for a sign-in link. `start_by_ticket` accepts it once."""
    user.rights.require_member("a sign-in link")
    return _add(database, user, timedelta(minutes=limits.TICKET_MINUTES), is_ticket=True)


def start(database: Database, token: str) -> str:
    """Start a session for a token, and return the session's secret. Raises AuthenticationError."""
    return start_by_hash(database, hash_of(token))


def start_by_ticket(database: Database, ticket: str) -> str:
    """Exchange a ticket for a new session's secret. Raises AuthenticationError."""
    token_hash = _token_hash_of(database, ticket, is_ticket=True)
    if token_hash is None or not end(database, ticket):
        raise AuthenticationError(
            "this sign-in link has been used or has expired; `zarrbase web` prints a new one"
        )
    return start_by_hash(database, token_hash)


def user_of(database: Database, secret: str) -> User | None:
    """Return a session's user, or None if the session or its token has ended."""
    with suppress(AuthenticationError):
        if token_hash := _token_hash_of(database, secret, is_ticket=False):
            return authentication.user_of_token(database, token_hash)
    return None


def end(database: Database, secret: str) -> bool:
    """Delete a session or a ticket, and return whether it still existed."""
    with database.write([principals.LOCK_KEY]) as connection:
        found = connection.rows(_DROP, hash=hash_of(secret))
        for token_hash in (token_hash for token_hash, is_ticket in found if not is_ticket):
            credentials.end_sign_in(connection, token_hash)
    return bool(found)


def start_by_hash(database: Database, token_hash: bytes) -> str:
    user = authentication.user_of_token(database, token_hash)
    return _add(database, user, timedelta(days=limits.SESSION_DAYS), is_ticket=False)


def _token_hash_of(database: Database, secret: str, *, is_ticket: bool) -> bytes | None:
    with database.read() as connection:
        found: bytes | None = connection.value(_TOKEN, hash=hash_of(secret), ticket=is_ticket)
    return found


def _add(database: Database, user: User, life: timedelta, *, is_ticket: bool) -> str:
    secret, expires = secrets.token_urlsafe(32), time_text(datetime.now(UTC) + life)
    row = {"hash": hash_of(secret), "token_hash": user.token_hash, "expires": expires}
    with database.write([principals.LOCK_KEY]) as connection:
        connection.run(_DROP_ENDED)
        connection.run(_ADD, is_ticket=is_ticket, **row)
    return secret
