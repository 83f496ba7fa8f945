"""Creates, lists and revokes tokens and share links."""

import base64
import hmac
import re
import secrets
from collections.abc import Callable
from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog.accounts import audit, grants, principals
from zarrbase.catalog.auth.access import ADMIN, READ
from zarrbase.catalog.auth.authentication import IS_LIVE, User
from zarrbase.catalog.db.database import Connection, Database, Row, time_of, time_text
from zarrbase.catalog.db.schema import tokens, users
from zarrbase.catalog.read import scopes
from zarrbase.catalog.write import idempotency
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import ExistsError, InvalidError, NotFoundError, SetupError
from zarrbase.formats import keys, versions
from zarrbase.formats.token_hashes import hash_of
from zarrbase.formats.wire.accounts import ROLES, Issued, Role, Token

FIRST_ADMIN = "admin"
_ADD = tokens.insert().values({name: sa.bindparam(name) for name in tokens.c.keys()})  # noqa: SIM118
_TOKENS = (
    sa.select(tokens.c.id, tokens.c.name, users.c.name)
    .add_columns(*tokens.c["path", "role", "is_link", "created", "expires", "tag"])
    .join_from(tokens, users)
    .where(IS_LIVE)
    .order_by(tokens.c.created)
)
_OF_USER = _TOKENS.where(tokens.c.user_id == sa.bindparam("who"))
_LINKS = _TOKENS.where(tokens.c.is_link)
_OF_ADMINS = _TOKENS.where(
    tokens.c.user_id.in_(principals.ADMINS), tokens.c.path == "", tokens.c.role == ADMIN
).limit(2)
_NOW = sa.select(sa.func.clock_timestamp())
_DROP = tokens.delete().where(tokens.c.id == sa.bindparam("token"))
_DROP_ENDED = tokens.delete().where(~IS_LIVE)
_BY_HASH = _TOKENS.where(tokens.c.hash == sa.bindparam("hash"))
_SIGN_IN = _BY_HASH.where(tokens.c.is_sign_in)
_ANYONE = sa.select(users.c.id).limit(1)


class TokenRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A request for a token.

    By default the token is the caller's, has all their rights, and never expires. `expires` is a
    duration, such as `30d`. A share link (`is_link`) can only read. With `as_of`, which is
    a tag, it shows that version for good.
    """

    user: str | None = None
    name: str = ""
    path: str = ""
    role: Role = "admin"
    expires: str | None = None
    is_link: bool = False
    as_of: str | None = None


def issue(database: Database, origin: Origin, wanted: TokenRequest, own_secret: str = "") -> Issued:
    """Create a token or a share link, which expires no later than the caller's own token.

    A repeated request gets the same secret. It is derived from the caller's secret and the
    idempotency key, so it need not be stored.
    """
    caller, seed = origin.author, seed_of(origin, own_secret)
    caller.rights.require_own(user := wanted.user or caller.name)
    if wanted.is_link and user != caller.name:
        raise InvalidError("a share link belongs to its creator; leave out the user")
    if wanted.is_link:
        caller.rights.require(READ, keys.clean_path(wanted.path))
    elif wanted.as_of is not None:
        raise InvalidError("only a share link takes as_of")
    if wanted.as_of is not None and not isinstance(versions.parse(wanted.as_of), str):
        raise InvalidError(
            "a share link takes a tag as its as_of, since an untagged version expires; tag it first"
        )

    def work(connection: Connection) -> Token:
        path = keys.clean_path(wanted.path)
        as_of = (
            scopes.tagged(connection, caller.rights, wanted.as_of, path) if wanted.as_of else None
        )
        own, latest = msgspec.structs.replace(wanted, user=user), caller.rights.expires
        return add(
            connection, caller.name, own, latest, lambda n: hash_of(secret_from(seed, n)), as_of
        )

    token = idempotency.once(
        database, origin, principals.LOCK_KEY, (caller.token_hash, wanted), Token, work
    )
    return Issued(token, secret_from(seed, token.id))


def approve(database: Database, origin: Origin, name: str, token_hash: bytes) -> Token:
    """Accept a token that its holder has made, as the caller's. It ends when the caller's does."""
    (caller := origin.author).rights.require_own(caller.name)

    def work(connection: Connection) -> Token:
        connection.run(_DROP_ENDED)
        if exists(connection, token_hash):
            raise ExistsError("this login has been approved already")
        wanted = TokenRequest(caller.name, name)
        return add(connection, caller.name, wanted, caller.rights.expires, lambda _: token_hash)

    return idempotency.once(database, origin, principals.LOCK_KEY, token_hash, Token, work)


def exists(connection: Connection, token_hash: bytes) -> bool:
    return bool(connection.rows(_BY_HASH, hash=token_hash))


def end_sign_in(connection: Connection, token_hash: bytes) -> None:
    """Revoke a token if single sign-on made it. The write must hold the accounts' lock."""
    for row in connection.rows(_SIGN_IN, hash=token_hash):
        _drop(connection, (token := _token(row)).user, token)


def list_tokens(database: Database, caller: User, user: str | None) -> list[Token]:
    """List a user's tokens and share links. With no `user`, list all that the caller may revoke."""
    caller.rights.require_own(user or caller.name)
    with database.read() as connection:
        return _listed(connection, caller, user)


def list_links(database: Database, caller: User, path: str) -> list[Token]:
    """List the share links at, above or under `path`.

    They are the caller's own, and those that overlap a folder that the caller administers.
    """
    (rights := caller.rights).require_own(caller.name)
    rights.roots(path := keys.clean_path(path))
    with database.read() as connection:
        return _links_to(connection, caller, path)


def revoke(database: Database, origin: Origin, which: str) -> Token:
    """Revoke a token by its id, or by its name if just one of the caller's tokens has that name."""
    caller = origin.author
    caller.rights.require_own(caller.name)

    def work(connection: Connection) -> Token:
        known = _listed(connection, caller, None)
        found = [t for t in known if t.id == which or (t.name, t.user) == (which, caller.name)]
        if not found:
            for link in (each for each in _links_to(connection, caller, "") if each.id == which):
                caller.rights.require(ADMIN, link.path)  # It covers more than the caller's folder.
            raise NotFoundError("there is no token with that id or name; see `zarrbase token list`")
        if len(found) > 1:
            raise InvalidError(f"{len(found)} tokens have that name; give the id of one")
        _drop(connection, caller.name, found[0])
        return found[0]

    return idempotency.once(database, origin, principals.LOCK_KEY, ("end", which), Token, work)


def is_last_of_admins(database: Database, caller: User, which: str) -> bool:
    """Whether no other token than this id or name gives full rights over the whole catalog."""
    if not caller.rights.can(ADMIN, ""):
        return False
    with database.read() as connection:
        full = connection.rows(_OF_ADMINS)
    return len(full) == 1 and which in full[0][:2]


def make_first_admin(database: Database, preset: str | None, keep: Callable[[str], None]) -> bool:
    """Create the first admin and a token unless a user exists, and return whether it did.

    `keep` gets the secret before the commit, so no token is created if its secret cannot be saved.
    """
    if preset and not re.fullmatch(r"[!-~]+", preset):
        raise SetupError("ZARRBASE_ADMIN_TOKEN must be ASCII with no spaces")
    with database.write([principals.LOCK_KEY]) as connection:
        if connection.value(_ANYONE) is not None:
            return False
        keep(_admin_token(connection, "first", preset))
        return True


def recover(database: Database) -> str:
    """Make the first admin an admin again, and return a new token for that user.

    It checks no rights, so it is only for a command that runs on the server's machine.
    """
    with database.write([principals.LOCK_KEY]) as connection:
        return _admin_token(connection, "recovered", None)


def _admin_token(connection: Connection, name: str, secret: str | None) -> str:
    who = principals.find(connection, FIRST_ADMIN, "user")
    grants.put(
        connection, who or principals.add(connection, audit.SERVER, "user", FIRST_ADMIN), "", ADMIN
    )
    audit.record(connection, audit.SERVER, "grant", FIRST_ADMIN, "", "admin")
    chosen = secret or secret_from(secrets.token_hex(32), "")
    add(connection, audit.SERVER, TokenRequest(FIRST_ADMIN, name), None, lambda _: hash_of(chosen))
    return chosen


def seed_of(origin: Origin, own_secret: str) -> str:
    """Return a secret to derive others from, which is the same only for a repeated request."""
    key = origin.idempotency_key
    return f"{own_secret} {key}" if own_secret and key else secrets.token_hex(32)


def secret_from(seed: str, purpose: str) -> str:
    signed = hmac.digest(seed.encode(), purpose.encode(errors="replace"), "sha256")
    return "zb_" + base64.urlsafe_b64encode(signed).decode().rstrip("=")


def add(
    connection: Connection,
    author: str,
    wanted: TokenRequest,
    latest: datetime | None,
    hash_for: Callable[[str], bytes],
    as_of: int | None = None,
    is_sign_in: bool = False,
) -> Token:
    """Store a token that ends by `latest`. `hash_for` gives its secret's hash from its id."""
    user = wanted.user or author
    limits.check("the token's name", len(wanted.name), limits.TOKEN_NAME_CHARACTERS, "characters")
    if not wanted.name.isprintable():
        raise InvalidError("a token's name must be printable")
    now = time_of(connection.value(_NOW))  # Tag times are compared with it, so use this clock.
    seconds = versions.seconds_in(wanted.expires or "forever", "an expiry")
    ends = [latest, None if seconds is None else now + timedelta(seconds=seconds)]
    expires = min(filter(None, ends), default=None)
    role: Role = "read" if wanted.is_link else wanted.role
    path = keys.clean_path(wanted.path)
    token = Token(
        secrets.token_hex(6),
        wanted.name,
        user,
        path,
        role,
        wanted.is_link,
        now,
        expires,
        wanted.as_of,
    )
    connection.run(_DROP_ENDED)
    connection.run(
        _ADD,
        **{name: getattr(token, name) for name in ("id", "name", "path", "is_link", "tag")},
        as_of=as_of,
        is_sign_in=is_sign_in,
        hash=hash_for(token.id),
        user_id=principals.id_of(connection, user, "user"),
        role=ROLES.index(role),
        created=time_text(now),
        expires=expires and time_text(expires),
    )
    _record(connection, author, "create", token)
    return token


def _drop(connection: Connection, author: str, token: Token) -> None:
    connection.run(_DROP, token=token.id)
    _record(connection, author, "revoke", token)


def _record(connection: Connection, author: str, verb: str, token: Token) -> None:
    parts = [token.id, token.name, token.tag and f"at {token.tag}", f"at most {token.role}"]
    detail = ", ".join(filter(None, [*parts, f"until {token.expires:%F}" if token.expires else ""]))
    action = f"{verb} {'link' if token.is_link else 'token'}"
    audit.record(connection, author, action, token.user, token.path, detail)


def _listed(connection: Connection, caller: User, user: str | None) -> list[Token]:
    if user is None and caller.rights.can(ADMIN, ""):
        return list(map(_token, connection.rows(_TOKENS)))
    who = principals.id_of(connection, user or caller.name, "user")
    others = map(_token, connection.rows(_LINKS) if user is None else ())
    return [
        *map(_token, connection.rows(_OF_USER, who=who)),
        *(t for t in others if t.user != caller.name and caller.rights.can(ADMIN, t.path)),
    ]


def _links_to(connection: Connection, caller: User, path: str) -> list[Token]:
    administered = [folder for folder, role in caller.rights.roles.items() if role == ADMIN]
    links = (link for link in map(_token, connection.rows(_LINKS)) if keys.overlap(link.path, path))
    return [
        link
        for link in links
        if link.user == caller.name or any(keys.overlap(link.path, own) for own in administered)
    ]


def _token(row: Row) -> Token:
    number, name, user, path, role, is_link, created, expires, tag = row
    ends = expires and time_of(expires)
    return Token(number, name, user, path, ROLES[role], bool(is_link), time_of(created), ends, tag)
