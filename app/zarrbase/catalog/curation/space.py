"""Sets and lists quotas, and says whose bytes fill a folder."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog.auth.access import ADMIN, READ, Rights
from zarrbase.catalog.db.database import Connection, Database, bounds_of, is_around, surroundings_of
from zarrbase.catalog.db.schema import entries, is_linked, quotas, revisions, users
from zarrbase.catalog.read import listings, trees
from zarrbase.catalog.rules import quotas as counts
from zarrbase.catalog.rules import registry
from zarrbase.catalog.write import idempotency
from zarrbase.catalog.write.revisions import Origin
from zarrbase.errors import NotFoundError
from zarrbase.formats import keys
from zarrbase.formats.wire.curation import Quota, UserUsage

_DROP = quotas.delete().where(quotas.c.path == sa.bindparam("folder")).returning(quotas.c.used)
_ADD = quotas.insert().values({c: sa.bindparam(f"new_{c.name}") for c in quotas.c})
_AROUND = sa.select(quotas).where(is_around(quotas.c.path)).order_by(quotas.c.path)


def _by_author(rows: sa.Subquery) -> sa.Select[Any, Any]:
    """Select the total size of the rows for each author's name, which is NULL if it is unknown."""
    # A row from format 1 has no author of its own.
    of_revision = sa.select(revisions.c.author_id).where(revisions.c.id == rows.c.revision)
    author = sa.func.coalesce(rows.c.author_id, of_revision.scalar_subquery()).label("author")
    each = sa.select(author, rows.c.size).subquery()
    total = sa.select(each.c.author, sa.func.sum(each.c.size).label("size")).group_by(each.c.author)
    sums = total.subquery()
    return sa.select(users.c.name, sums.c.size).outerjoin_from(
        sums, users, users.c.id == sums.c.author
    )


_present = sa.select(*entries.c["author_id", "revision", "size"]).where(trees.is_inside(entries))
_USAGE = {
    "live_bytes": _by_author(_present.where(counts.is_counted(entries)).subquery()),
    "history_bytes": _by_author(listings.PAST_VALUES),
    "linked_bytes": _by_author(_present.where(is_linked(entries)).subquery()),
}


def set_quota(database: Database, origin: Origin, path: str, size: int | None) -> None:
    """Set a folder's quota, or remove it if `size` is None.

    It takes an admin of the folder above, since the folder's own could otherwise lift it.
    """
    origin.author.rights.require(ADMIN, keys.parent_of(path := keys.clean_path(path)))

    def work(connection: Connection) -> bool:
        earlier = connection.rows(_DROP, folder=path)
        if size is not None:
            used = counts.size_of(trees.Tree(connection), path)
            connection.run(_ADD, new_path=path, new_bytes=size, new_used=used)
        elif not earlier:
            raise NotFoundError(f"{path or '/'} has no quota of its own; see `zarrbase quota list`")
        registry.note_change(connection)
        return True

    idempotency.once(database, origin, path, ("quota", path, size), bool, work)
    registry.current(database)


def list_quotas(database: Database, rights: Rights, path: str) -> list[Quota]:
    """List the quotas on a folder, above it and under it, that apply where the caller may read."""
    rights.require_member("the list of quotas")
    with database.read() as connection:
        roots = rights.roots(keys.clean_path(path))
        rows = {row for root in roots for row in connection.rows(_AROUND, **surroundings_of(root))}
    return [Quota(p, size, used if rights.can(READ, p) else None) for p, size, used in sorted(rows)]


def usage_by_user(database: Database, rights: Rights, path: str) -> list[UserUsage]:
    """Add up the bytes under a folder by who wrote them, the largest user first."""
    rights.require_member("the usage by user")
    found: dict[str | None, Counter[str]] = {}
    with database.read() as connection:
        for root in rights.roots(keys.clean_path(path)):
            for kind, statement in _USAGE.items():
                for user, size in connection.rows(statement, **bounds_of(root)):
                    found.setdefault(user, Counter())[kind] += int(size)
    items = [UserUsage(user, **sizes) for user, sizes in found.items()]
    return sorted(items, key=lambda one: (-one.live_bytes - one.history_bytes, one.user or ""))
