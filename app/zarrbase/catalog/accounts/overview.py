"""Gathers all that one user can reach, and every way in which they can sign in."""

import json

import sqlalchemy as sa

from zarrbase.catalog.accounts import credentials, invitations, principals
from zarrbase.catalog.auth.authentication import User
from zarrbase.catalog.db.database import Database, time_of
from zarrbase.catalog.db.schema import grants, link_grants, members, provider_accounts, users
from zarrbase.formats.wire.accounts import PUBLIC, ROLES, Access, Grant, LinkGrant, ProviderAccount

_user = sa.bindparam("who", type_=sa.Integer)
_OWN = sa.select(members.c.principal_id).where(members.c.user_id == _user)
_TEAMS = sa.select(users.c.name).where(users.c.id.in_(_OWN), users.c.kind == "team")
_ACCOUNTS = sa.select(
    *provider_accounts.c["issuer", "subject", "label", "group_names", "signed_in"]
).where(provider_accounts.c.user_id == _user)


def _held(table: sa.Table, *names: str) -> sa.ClauseElement:
    return (
        sa.select(sa.func.coalesce(users.c.name, PUBLIC), *table.c[names])
        .outerjoin_from(table, users, users.c.id == table.c.principal_id)
        .where(table.c.principal_id.in_(_OWN))
        .order_by(table.c.path)
    )


_GRANTS, _LINK_GRANTS = _held(grants, "path", "role"), _held(link_grants, "root", "path")


def access_of(database: Database, caller: User, user: str) -> Access:
    """Describe the caller, or for an admin any user. Raises NotFoundError."""
    tokens = credentials.list_tokens(database, caller, user)
    with database.read() as connection:
        asked = {"who": principals.id_of(connection, user, "user")}
        return Access(
            user,
            sorted(name for (name,) in connection.rows(_TEAMS, **asked)),
            [Grant(by, path, ROLES[role]) for by, path, role in connection.rows(_GRANTS, **asked)],
            [LinkGrant(*row) for row in connection.rows(_LINK_GRANTS, **asked)],
            tokens,
            [
                ProviderAccount(issuer, subject, label, json.loads(groups), time_of(time))
                for issuer, subject, label, groups, time in connection.rows(_ACCOUNTS, **asked)
            ],
            invitations.pending(connection).get(user),
        )
