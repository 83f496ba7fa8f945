"""Grants and revokes roles on folders."""

import sqlalchemy as sa

from zarrbase.catalog.accounts import audit, principals
from zarrbase.catalog.auth.access import ADMIN, Rights
from zarrbase.catalog.db.database import Connection, Database, is_around, surroundings_of
from zarrbase.catalog.db.schema import PUBLIC_ID, grants, users
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import InvalidError, NotFoundError
from zarrbase.formats import keys
from zarrbase.formats.wire.accounts import PUBLIC, ROLES, Grant, Role

_MATCH = (grants.c.principal_id == sa.bindparam("holder")) & (
    grants.c.path == sa.bindparam("folder")
)
_DROP = grants.delete().where(_MATCH).returning(grants.c.role)
_CHANGE = grants.update().where(_MATCH).values(role=sa.bindparam("level")).returning(grants.c.role)
_ADD = grants.insert().values(
    principal_id=sa.bindparam("holder"),
    path=sa.bindparam("folder"),
    role=sa.bindparam("level"),
    since=sa.func.clock_timestamp(),
)
_AROUND = (
    sa.select(grants.c.path, users.c.name, grants.c.role)
    .outerjoin_from(grants, users, users.c.id == grants.c.principal_id)
    .where(is_around(grants.c.path))
)


def grant(database: Database, origin: Origin, principal: str, path: str, role: Role) -> Grant:
    """Give a principal a role on a folder, replacing its existing grant on that folder."""
    wanted = Grant(principal, path := keys.clean_path(path), role)

    def work(connection: Connection) -> Grant:
        if principal == PUBLIC and role != "read":
            raise InvalidError(f"the public can only be granted read, not {role}")
        put(connection, _id_of(connection, principal), path, ROLES.index(role))
        audit.record(connection, origin.author.name, "grant", principal, path, role)
        return wanted

    return principals.change(database, origin, wanted, Grant, work, path)


def put(connection: Connection, principal: int, path: str, role: int) -> None:
    if not connection.rows(_CHANGE, holder=principal, folder=path, level=role):
        connection.run(_ADD, holder=principal, folder=path, level=role)


def revoke(database: Database, origin: Origin, principal: str, path: str) -> Grant:
    """Remove a principal's grant on exactly this folder. Raises NotFoundError if there is none."""
    path = keys.clean_path(path)

    def work(connection: Connection) -> Grant:
        role = connection.value(_DROP, holder=_id_of(connection, principal), folder=path)
        if role is None:
            raise NotFoundError(
                f"{principal} has no grant on {path or '/'} itself; see `zarrbase grants` for "
                "those above it and those of teams"
            )
        audit.record(connection, origin.author.name, "revoke grant", principal, path, ROLES[role])
        return Grant(principal, path, ROLES[role])

    return principals.change(database, origin, ("revoke", principal, path), Grant, work, path)


def list_grants(database: Database, rights: Rights, path: str) -> list[Grant]:
    """List the grants at, above or under `path` that affect folders the caller administers."""
    rights.require_member("the list of grants")
    rights.roots(path := keys.clean_path(path))
    own = [folder for folder, role in rights.roles.items() if role == ADMIN]
    if not any(keys.overlap(path, folder) for folder in own):
        rights.require(ADMIN, path)
    above = {folder for root in own for folder in keys.ancestors_of(root)}
    with database.read() as connection:
        rows = connection.rows(_AROUND, **surroundings_of(path))
    found = (Grant(name or PUBLIC, folder, ROLES[role]) for folder, name, role in rows)
    shown = (one for one in found if one.path in above or rights.can(ADMIN, one.path))
    return sorted(shown, key=lambda one: (one.path, one.holder))


def _id_of(connection: Connection, name: str) -> int:
    return PUBLIC_ID if name == PUBLIC else principals.id_of(connection, name, "user", "team")
