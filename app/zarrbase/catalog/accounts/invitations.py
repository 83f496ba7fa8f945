"""Invites people by links that work once. Only the hash of a link's secret is stored."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from types import NoneType

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog.accounts import audit, credentials, principals
from zarrbase.catalog.accounts.credentials import TokenRequest
from zarrbase.catalog.db.database import Connection, Database, time_of, time_text
from zarrbase.catalog.db.schema import invitations, users
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import AccessError, ExpiredError, NotFoundError
from zarrbase.formats.token_hashes import hash_of

_c = invitations.c
_ADD = invitations.insert().values({name: sa.bindparam(name) for name in _c.keys()})  # noqa: SIM118
_DROP = invitations.delete().where(_c.user_id == sa.bindparam("who")).returning(_c.user_id)
# An invitation lasts only while its sender could send it again.
_OPEN = (
    sa.select(users.c.id, users.c.name, _c.with_token, _c.expires)
    .join_from(invitations, users, users.c.id == _c.user_id)
    .where(_c.expires > sa.func.clock_timestamp(), _c.inviter_id.in_(principals.ADMINS))
)
_BY_SECRET = _OPEN.where(_c.hash == sa.bindparam("hash"))


@dataclass(frozen=True, slots=True)
class Invitation:
    """With `with_token`, it gives a token even where the server has single sign-on."""

    user_id: int
    user: str
    with_token: bool


def invite(
    database: Database, origin: Origin, user: str, with_token: bool, own_secret: str, is_new: bool
) -> str:
    """Return the secret of a new invitation, which replaces the user's last.

    With `is_new`, it adds the user and raises ExistsError if the name is taken.
    """
    secret = credentials.secret_from(credentials.seed_of(origin, own_secret), f"invite {user}")
    expires = time_text(datetime.now(UTC) + timedelta(days=limits.INVITATION_DAYS))

    def work(connection: Connection) -> None:
        author = origin.author
        if is_new:
            principals.add(connection, author.name, "user", user)
        number = principals.id_of(connection, user, "user")
        connection.run(_DROP, who=number)
        row = {"hash": hash_of(secret), "inviter_id": author.id, "expires": expires}
        connection.run(_ADD, user_id=number, with_token=with_token, **row)
        audit.record(connection, author.name, "invite", user, detail="with a token" * with_token)

    principals.change(
        database, origin, ("invite", hash_of(secret), with_token, is_new), NoneType, work
    )
    return secret


def revoke(database: Database, origin: Origin, user: str) -> None:
    """End a user's invitation. Raises NotFoundError if there is none."""

    def work(connection: Connection) -> None:
        if not connection.rows(_DROP, who=principals.id_of(connection, user, "user")):
            raise NotFoundError(f"{user} has no invitation")
        audit.record(connection, origin.author.name, "revoke invitation", user)

    principals.change(database, origin, ("uninvite", user), NoneType, work)


def pending(connection: Connection) -> dict[str, datetime]:
    """Return the end of each open invitation, by its user."""
    return {user: time_of(expires) for _, user, _, expires in connection.rows(_OPEN)}


def find(connection: Connection, secret: str) -> Invitation:
    """Return an open invitation. Raises ExpiredError."""
    for number, user, with_token, _ in connection.rows(_BY_SECRET, hash=hash_of(secret)):
        return Invitation(number, user, bool(with_token))
    raise ExpiredError(
        "this invitation has been used, has expired or was revoked; ask for a new one"
    )


def use(connection: Connection, secret: str) -> Invitation:
    """End an invitation because it is accepted. The write must hold the accounts' lock."""
    connection.run(_DROP, who=(found := find(connection, secret)).user_id)
    audit.record(connection, found.user, "accept invitation", found.user)
    return found


def accept(database: Database, secret: str, nonce: str, has_sign_on: bool) -> str:
    """Exchange an invitation for a token, and return its secret. Raises ExpiredError.

    The same `nonce` gives the same token again, so that a double click does not lose it.
    """
    token = credentials.secret_from(secret, nonce)
    with database.write([principals.LOCK_KEY]) as connection:
        if not credentials.exists(connection, hash_of(token)):
            found = use(connection, secret)
            if has_sign_on and not found.with_token:
                raise AccessError("this invitation is for an account of the identity provider")
            wanted = TokenRequest(found.user, "from an invitation")
            credentials.add(connection, found.user, wanted, None, lambda _: hash_of(token))
    return token
