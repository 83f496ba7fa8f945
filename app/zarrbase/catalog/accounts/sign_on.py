"""Signs in the people whom an identity provider vouches for, known by issuer and subject."""

import json
import re
import secrets
import unicodedata
from dataclasses import dataclass
from itertools import count
from types import NoneType

import sqlalchemy as sa

from zarrbase.catalog.accounts import audit, credentials, invitations, principals, team_groups
from zarrbase.catalog.accounts.credentials import TokenRequest
from zarrbase.catalog.auth.authentication import User
from zarrbase.catalog.db.database import Connection, Database
from zarrbase.catalog.db.schema import provider_accounts, tokens, users
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import AccessError, NotFoundError
from zarrbase.formats.token_hashes import hash_of

_c, _user = provider_accounts.c, sa.bindparam("who", type_=sa.Integer)
_IS_ACCOUNT = (_c.issuer == sa.bindparam("provider")) & (_c.subject == sa.bindparam("person"))
_OWNER = (
    sa.select(users.c.id, users.c.name)
    .outerjoin_from(provider_accounts, users, users.c.id == _c.user_id)
    .where(_IS_ACCOUNT)
)
_FORGET = provider_accounts.delete().where(_IS_ACCOUNT)
_ADD = provider_accounts.insert().values(
    issuer=sa.bindparam("provider"),
    subject=sa.bindparam("person"),
    user_id=_user,
    label=sa.bindparam("called"),
    group_names=sa.bindparam("names"),
    signed_in=sa.func.clock_timestamp(),
)
_DISCONNECT = provider_accounts.delete().where(_c.user_id == _user).returning(_c.label)
_SIGN_OUT = tokens.delete().where(tokens.c.user_id == _user, tokens.c.is_sign_in)


@dataclass(frozen=True, slots=True)
class Claims:
    """What a provider says of a person. `username` and `label` are only for people to read."""

    issuer: str
    subject: str
    username: str
    label: str
    groups: list[str]


def sign_in(
    database: Database, claims: Claims, lifetime: str, invitation: str, visitor: User | None
) -> bytes:
    """Make a token for a person that lasts for `lifetime`, and return its hash.

    Their account becomes that of an `invitation`'s user, or of the `visitor` who is signed in
    already. A stranger becomes a new user if a group puts them in a team. Raises AccessError.
    """
    token_hash, account = hash_of(secrets.token_hex(32)), _account_of(claims)
    with database.write([principals.LOCK_KEY]) as connection:
        number, user = _user_for(connection, claims, invitation, visitor)
        connection.run(_FORGET, **account)
        names = json.dumps(claims.groups)
        connection.run(_ADD, who=number, called=claims.label, names=names, **account)
        team_groups.refresh(connection, user, number, user)
        principals.drop_dead_links(connection, user)
        wanted = TokenRequest(user, "single sign-on", expires=lifetime)
        credentials.add(connection, user, wanted, None, lambda _: token_hash, is_sign_in=True)
    return token_hash


def check_may_connect(visitor: User) -> None:
    """Raise AccessError if an account would give a user's token more than it has."""
    visitor.rights.require_own(visitor.name)
    if visitor.rights.expires:
        raise AccessError("a token that expires cannot connect an account; ask for an invitation")


def disconnect(database: Database, origin: Origin, user: str) -> None:
    """Part a user from their provider's accounts, and end their sign-ins. Raises NotFoundError."""

    def work(connection: Connection) -> None:
        number, author = principals.id_of(connection, user, "user"), origin.author.name
        if not (labels := connection.rows(_DISCONNECT, who=number)):
            raise NotFoundError(f"{user} has no account of an identity provider")
        connection.run(_SIGN_OUT, who=number)
        audit.record(connection, author, "disconnect", user, detail="; ".join(r[0] for r in labels))
        team_groups.refresh(connection, author, number, user)

    principals.change(database, origin, ("disconnect", user), NoneType, work)


def _account_of(claims: Claims) -> dict[str, str]:
    return {"provider": claims.issuer, "person": claims.subject}


def _user_for(
    connection: Connection, claims: Claims, invitation: str, visitor: User | None
) -> tuple[int, str]:
    # A removed user's account stays, with no user, so that their groups do not bring them back.
    known = connection.rows(_OWNER, **_account_of(claims))
    number, user = known[0] if known else (None, None)
    if invitation:
        invited = invitations.use(connection, invitation)
        wanted = invited.user_id, invited.user
    elif known and user is None:
        raise AccessError(
            f"{claims.label} was removed from this catalog; ask an admin to invite you"
        )
    elif visitor:
        check_may_connect(visitor)
        wanted = visitor.id, visitor.name
    elif known:
        return number, user
    elif team_groups.teams_for(connection, claims.groups):
        name = _free_name(connection, claims.username)
        wanted = principals.add(connection, name, "user", name), name
    else:
        raise AccessError(
            f"{claims.label} has no access to this catalog; ask an admin to invite you"
        )
    if number not in (None, wanted[0]):
        raise AccessError(
            f"{claims.label} is the user {user} here, so it cannot be {wanted[1]} too"
        )
    detail = f"{claims.label}, the subject {claims.subject} of {claims.issuer}"
    audit.record(connection, wanted[1], "connect", wanted[1], detail=detail)
    return wanted


def _free_name(connection: Connection, username: str) -> str:
    """Return a name that no user or team has ever had, so that nobody takes over another's."""
    plain = unicodedata.normalize("NFKD", username).encode("ascii", "ignore").decode().lower()
    stem = re.sub(r"[^a-z0-9._+-]+", "-", plain.partition("@")[0]).strip("._+-")[:90] or "user"
    names = (stem if n == 1 else f"{stem}-{n}" for n in count(1))
    return next(name for name in names if principals.is_unused(connection, name))
