"""Manages principals: users and teams, which share one namespace."""

import re
from collections.abc import Callable
from types import NoneType
from typing import Literal

import sqlalchemy as sa

from zarrbase.catalog.accounts import audit
from zarrbase.catalog.auth.access import ADMIN, Rights
from zarrbase.catalog.db.database import Connection, Database, is_within
from zarrbase.catalog.db.schema import (
    PUBLIC_ID,
    grants,
    invitations,
    link_grants,
    members,
    provider_accounts,
    team_groups,
    tokens,
    transactions,
    users,
)
from zarrbase.catalog.write import idempotency
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import ExistsError, InvalidError, NotFoundError
from zarrbase.formats.wire.accounts import PUBLIC, Person, Team

type Kind = Literal["user", "team"]

LOCK_KEY = "\x01\x01people"  # No key can lie in this folder.
_NAME = re.compile(r"[a-z0-9][a-z0-9._@+-]{0,99}")
_id, _principal = (sa.bindparam(name, type_=sa.Integer) for name in ("who", "holder"))
_NAMED = sa.select(users.c.id, users.c.kind).where(users.c.name == sa.bindparam("called"))
_ADD = users.insert().values(name=sa.bindparam("called"), kind=sa.bindparam("sort"))
_SET_KIND = users.update().where(users.c.id == _id).values(kind=sa.bindparam("sort"))
_JOIN = members.insert().values(user_id=_id, principal_id=_principal)
_LEAVE = (
    members.delete()
    .where(members.c.user_id == _id, members.c.principal_id == _principal)
    .returning(members.c.is_by_group)
)
_FORGET = [
    transactions.update().where(transactions.c.author_id == _id).values(ended=sa.true()),
    tokens.delete().where(tokens.c.user_id == _id),
    invitations.delete().where((invitations.c.user_id == _id) | (invitations.c.inviter_id == _id)),
    provider_accounts.update().where(provider_accounts.c.user_id == _id).values(user_id=sa.null()),
    team_groups.delete().where(team_groups.c.team_id == _id),
    grants.delete().where(grants.c.principal_id == _id),
    link_grants.delete().where(link_grants.c.principal_id == _id),
    members.delete().where((members.c.user_id == _id) | (members.c.principal_id == _id)),
    users.delete().where(users.c.id == _id, users.c.kind == "team"),
]
_ALL = sa.select(users.c.name).where(users.c.kind == sa.bindparam("sort"))
_teams = users.alias()
_MEMBERSHIPS = (
    sa.select(users.c.name, _teams.c.name)
    .join_from(members, users, users.c.id == members.c.user_id)
    .join(_teams, (_teams.c.id == members.c.principal_id) & (_teams.c.kind == "team"))
)
_GROUPS = sa.select(users.c.name, team_groups.c.name).join_from(
    team_groups, users, users.c.id == team_groups.c.team_id
)
ADMINS = (
    sa.select(members.c.user_id)
    .join_from(grants, members, members.c.principal_id == grants.c.principal_id)
    .where(grants.c.path == "", grants.c.role == ADMIN)
)
_AN_ADMIN = ADMINS.limit(1)
_CREATOR_MAY_READ = sa.exists().where(
    members.c.user_id == tokens.c.user_id,
    grants.c.principal_id == members.c.principal_id,
    is_within(tokens.c.path, grants.c.path),
)
# Delete share links whose creators can no longer read the folder. Otherwise a later grant would
# revive them.
_DROP_DEAD_SHARE_LINKS = (
    tokens.delete()
    .where(tokens.c.is_link, ~_CREATOR_MAY_READ)
    .returning(*tokens.c["user_id", "path", "id"])
)
_NAME_OF = sa.select(users.c.name).where(users.c.id == _id)


def change[T](
    database: Database,
    origin: Origin,
    fingerprint: object,
    shape: type[T],
    work: Callable[[Connection], T],
    path: str = "",
) -> T:
    """Run `work` once, as a change to accounts that needs the admin role on `path`.

    The change is rolled back if it leaves the catalog with no admin.
    """
    if (rights := origin.author.rights).is_guest:
        rights.require(ADMIN, path)

    def checked(connection: Connection) -> T:
        rights.require(ADMIN, path)  # A retry skips this: the change may have ended the role.
        # Also run it first, for a share link that was created just as its creator lost the grant.
        drop_dead_links(connection, origin.author.name)
        result = work(connection)
        drop_dead_links(connection, origin.author.name)
        if connection.value(_AN_ADMIN) is None:
            raise InvalidError(
                "that would leave no admin of the whole catalog; add another admin first"
            )
        return result

    return idempotency.once(database, origin, LOCK_KEY, fingerprint, shape, checked)


def drop_dead_links(connection: Connection, author: str) -> None:
    for user_id, path, number in connection.rows(_DROP_DEAD_SHARE_LINKS):
        user, detail = connection.value(_NAME_OF, who=user_id), f"{number}, whose maker lost access"
        audit.record(connection, author, "revoke link", user, path, detail)


def create(database: Database, origin: Origin, kind: Kind, name: str) -> None:
    """Create a user or a team.

    Raises ExistsError if the name is taken. A removed user can be created again, and has no tokens
    or grants.
    """
    author = origin.author.name
    change(database, origin, ("create", kind, name), int, lambda c: add(c, author, kind, name))


def add(connection: Connection, author: str, kind: Kind, name: str) -> int:
    if not _NAME.fullmatch(name) or name == PUBLIC:
        raise InvalidError(
            f"{name[:120]!r} cannot be a name: use up to 100 of a-z, 0-9 and ._@+-, starting with "
            f"a letter or digit, and not {PUBLIC!r}"
        )
    for _, taken in (found := connection.rows(_NAMED, called=name)):
        if (taken, kind) != ("removed", "user"):
            raise ExistsError(f"{name} is the name of a {taken.replace('removed', 'former user')}")
    if found:
        connection.run(_SET_KIND, who=found[0][0], sort=kind)
    else:
        connection.run(_ADD, called=name, sort=kind)
    number = id_of(connection, name, kind)
    for principal in (number, PUBLIC_ID) if kind == "user" else ():
        connection.run(_JOIN, who=number, holder=principal)
    audit.record(connection, author, f"create {kind}", name)
    return number


def remove(database: Database, origin: Origin, kind: Kind, name: str) -> None:
    """Remove a user or a team, with its tokens and grants. A user's name stays in the history."""

    def work(connection: Connection) -> None:
        number = id_of(connection, name, kind)
        for statement in _FORGET:
            connection.run(statement, who=number)
        connection.run(_SET_KIND, who=number, sort="removed")
        audit.record(connection, origin.author.name, f"remove {kind}", name)

    change(database, origin, ("remove", kind, name), NoneType, work)


def set_member(database: Database, origin: Origin, team: str, user: str, is_member: bool) -> None:
    def work(connection: Connection) -> None:
        pair = {"who": id_of(connection, user, "user"), "holder": id_of(connection, team, "team")}
        was = connection.rows(_LEAVE, **pair)
        if is_member:
            connection.run(_JOIN, **pair)
        elif was and was[0][0]:
            raise InvalidError(
                f"a group of the identity provider puts {user} in {team}, and would do so again; "
                "change that group or the team's groups, or remove the user"
            )
        if is_member or was:
            action = "join team" if is_member else "leave team"
            audit.record(connection, origin.author.name, action, user, detail=team)

    change(database, origin, ("member", team, user, is_member), NoneType, work)


def list_users(database: Database, rights: Rights) -> list[Person]:
    return [Person(*item) for item in _listed(database, rights, "user").items()]


def list_teams(database: Database, rights: Rights) -> list[Team]:
    found = _listed(database, rights, "team")
    with database.read() as connection:
        groups = sorted(connection.rows(_GROUPS))
    return [
        Team(name, own, [g for team, g in groups if team == name]) for name, own in found.items()
    ]


def is_unused(connection: Connection, name: str) -> bool:
    return name != PUBLIC and not connection.rows(_NAMED, called=name)


def find(connection: Connection, name: str, *kinds: Kind) -> int | None:
    rows = connection.rows(_NAMED, called=name) if _NAME.fullmatch(name) else []
    return next((int(number) for number, kind in rows if kind in kinds), None)


def id_of(connection: Connection, name: str, *kinds: Kind) -> int:
    """Return the id of the principal with this name. Raises NotFoundError."""
    if (number := find(connection, name, *kinds)) is None:
        raise NotFoundError(f"there is no {' or '.join(kinds)} {name[:120]!r}")
    return number


def _listed(database: Database, rights: Rights, kind: Kind) -> dict[str, list[str]]:
    rights.require_member("the list of users and teams")
    with database.read() as connection:
        found = {name: list[str]() for (name,) in sorted(connection.rows(_ALL, sort=kind))}
        for user, team in sorted(connection.rows(_MEMBERSHIPS)):
            own, other = (user, team) if kind == "user" else (team, user)
            found.get(own, []).append(other)
    return found
