"""Fills teams from the groups that an identity provider reports for each person."""

import json
from collections.abc import Collection
from types import NoneType

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog.accounts import audit, principals
from zarrbase.catalog.db.database import Connection, Database
from zarrbase.catalog.db.schema import members, provider_accounts, team_groups, users
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import InvalidError

EVERYONE = "*"  # The group of all who have an account with the provider.

_user, _team = (sa.bindparam(name, type_=sa.Integer) for name in ("who", "team"))
_RULES = sa.select(team_groups.c.name, users.c.id, users.c.name).join_from(
    team_groups, users, users.c.id == team_groups.c.team_id
)
_CLEAR = team_groups.delete().where(team_groups.c.team_id == _team)
_ADD = team_groups.insert().values(team_id=_team, name=sa.bindparam("called"))
_CONNECTED = (
    sa.select(users.c.id, users.c.name)
    .where(users.c.id.in_(sa.select(provider_accounts.c.user_id)))
    .order_by(users.c.name)
)
_GROUPS = sa.select(provider_accounts.c.group_names).where(provider_accounts.c.user_id == _user)
_HELD = (
    sa.select(users.c.id, users.c.name, members.c.is_by_group)
    .join_from(members, users, users.c.id == members.c.principal_id)
    .where(members.c.user_id == _user)
)
_JOIN = members.insert().values(user_id=_user, principal_id=_team, is_by_group=sa.true())
_LEAVE = members.delete().where(members.c.user_id == _user, members.c.principal_id == _team)


def set_groups(database: Database, origin: Origin, team: str, groups: list[str]) -> None:
    """Replace the groups that fill a team. It follows them at once, as of each last sign-in."""
    limits.check("the list of groups", len(groups), limits.TEAM_GROUPS, "groups")
    if not all(0 < len(name) <= limits.GROUP_CHARACTERS and name.isprintable() for name in groups):
        raise InvalidError(
            f"a group's name has 1 to {limits.GROUP_CHARACTERS} printable characters"
        )
    names, author = sorted(set(groups)), origin.author.name

    def work(connection: Connection) -> None:
        connection.run(_CLEAR, team=(number := principals.id_of(connection, team, "team")))
        for name in names:
            connection.run(_ADD, team=number, called=name)
        audit.record(connection, author, "set groups", team, detail=", ".join(names))
        for user in connection.rows(_CONNECTED):
            refresh(connection, author, *user)

    principals.change(database, origin, ("groups", team, names), NoneType, work)


def teams_for(connection: Connection, groups: Collection[str]) -> dict[int, str]:
    """Return the name of each team that one of these groups fills, by its id."""
    rules = connection.rows(_RULES)
    return {number: team for group, number, team in rules if group in groups or group == EVERYONE}


def refresh(connection: Connection, author: str, user_id: int, user: str) -> None:
    """Make a user's teams follow their groups. Those that an admin put them in stay."""
    accounts = [json.loads(text) for (text,) in connection.rows(_GROUPS, who=user_id)]
    wanted = teams_for(connection, set().union(*accounts)) if accounts else {}
    for number, team, is_by_group in connection.rows(_HELD, who=user_id):
        if wanted.pop(number, None) is None and is_by_group:
            connection.run(_LEAVE, who=user_id, team=number)
            audit.record(connection, author, "leave team", user, detail=f"{team}, by a group")
    for number, team in wanted.items():
        connection.run(_JOIN, who=user_id, team=number)
        audit.record(connection, author, "join team", user, detail=f"{team}, by a group")
