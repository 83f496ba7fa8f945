"""Lets users and teams link files from a part of a link root into a folder."""

import sqlalchemy as sa

from zarrbase.blobs import link_roots
from zarrbase.catalog.accounts import audit, principals
from zarrbase.catalog.auth.access import ADMIN
from zarrbase.catalog.auth.authentication import User
from zarrbase.catalog.db.database import Connection, Database
from zarrbase.catalog.db.schema import link_grants, members, users
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import NotFoundError
from zarrbase.formats import keys
from zarrbase.formats.wire.accounts import LinkGrant

_GIVEN = {column: sa.bindparam(f"own_{column.name}", type_=column.type) for column in link_grants.c}
_ADD = link_grants.insert().values(_GIVEN)
_DROP = link_grants.delete().where(*(c == value for c, value in _GIVEN.items()))
_DROP_ONE = _DROP.returning(link_grants.c.root)
_IS_OWN = sa.exists().where(
    members.c.user_id == sa.bindparam("who"), members.c.principal_id == link_grants.c.principal_id
)
_ALL = sa.select(users.c.name, link_grants.c.root, link_grants.c.path, _IS_OWN).join_from(
    link_grants, users, users.c.id == link_grants.c.principal_id
)


def allow(catalog: Catalog, origin: Origin, holder: str, root: str, path: str) -> LinkGrant:
    """Add a link grant. Raises AccessError unless `root` is a link root or lies in one."""
    origin.author.rights.require(ADMIN, "")
    [real] = catalog.linked_files.roots.resolve([link_roots.real(root)])
    wanted = LinkGrant(holder, real, keys.clean_path(path))

    def work(connection: Connection) -> LinkGrant:
        for statement in (_DROP, _ADD):
            connection.run(statement, **_row(connection, wanted))
        audit.record(connection, origin.author.name, "allow linking", holder, wanted.path, real)
        return wanted

    return principals.change(catalog.database, origin, wanted, LinkGrant, work)


def deny(database: Database, origin: Origin, holder: str, root: str, path: str) -> LinkGrant:
    """Remove a link grant. What was linked stays. Raises NotFoundError if there is none."""
    origin.author.rights.require(ADMIN, "")
    wanted = LinkGrant(holder, link_roots.real(root), keys.clean_path(path))

    def work(connection: Connection) -> LinkGrant:
        if not connection.rows(_DROP_ONE, **_row(connection, wanted)):
            raise NotFoundError(
                f"{holder} has no grant to link from {root} into {wanted.path or '/'}; see "
                "`zarrbase link-root list`"
            )
        audit.record(
            connection, origin.author.name, "deny linking", holder, wanted.path, wanted.root
        )
        return wanted

    return principals.change(database, origin, ("deny", wanted), LinkGrant, work)


def list_grants(database: Database, user: User) -> list[LinkGrant]:
    """List the caller's link grants and those of their teams, or for an admin all of them."""
    user.rights.require_member("the list of link grants")
    with database.read() as connection:
        rows = sorted(connection.rows(_ALL, who=user.id))
    is_admin = user.rights.can(ADMIN, "")
    return [
        LinkGrant(holder, root, path)
        for holder, root, path, is_own in rows
        if is_admin or (is_own and user.rights.sees(path))
    ]


def _row(connection: Connection, grant: LinkGrant) -> dict[str, object]:
    number = principals.id_of(connection, grant.holder, "user", "team")
    return {"own_principal_id": number, "own_root": grant.root, "own_path": grant.path}
