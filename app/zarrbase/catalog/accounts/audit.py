"""Keeps the audit log, which has every change to people, grants, tokens and share links."""

import sqlalchemy as sa

from zarrbase.catalog.auth.access import ADMIN, Rights
from zarrbase.catalog.db.database import Connection, Database, time_of
from zarrbase.catalog.db.schema import audit_log
from zarrbase.catalog.read import listings
from zarrbase.catalog.read.listings import Page
from zarrbase.errors import InvalidError
from zarrbase.formats.wire.accounts import AuditEntry

SERVER = "(server)"  # The author of what is done on the server's own machine.

_c, _name = audit_log.c, sa.bindparam("name", type_=sa.Text)
# The writers of accounts take turns, so the numbers have no gaps and follow the commits.
_NEXT = sa.select(sa.func.coalesce(sa.func.max(_c.id), 0) + 1).scalar_subquery()
_ADD = audit_log.insert().values(
    {name: sa.bindparam(name) for name in ("author", "action", "subject", "path", "detail")}
    | {"id": _NEXT, "time": sa.func.clock_timestamp()}
)
_ENTRIES = (
    sa.select(audit_log)
    .where(_c.id < sa.bindparam("before"), (_name == "") | _name.in_([_c.author, _c.subject]))
    .order_by(_c.id.desc())
    .limit(sa.bindparam("limit"))
)


def record(
    connection: Connection,
    author: str,
    action: str,
    subject: str,
    path: str | None = None,
    detail: str = "",
) -> None:
    """Add an entry, within the write that makes the change. That must hold the accounts' lock."""
    connection.run(_ADD, author=author, action=action, subject=subject, path=path, detail=detail)


def list_entries(
    database: Database, rights: Rights, name: str, after: str, limit: int
) -> Page[AuditEntry]:
    """List the entries, the latest first. With a `name`, only those by or about that one."""
    rights.require(ADMIN, "")
    if not name.isprintable():
        raise InvalidError("a name must be printable")
    with database.read() as connection:
        before = listings.revision_in(after)
        rows = connection.rows(_ENTRIES, name=name, before=before, limit=limit + 1)
    found = [AuditEntry(number, time_of(time), *rest) for number, time, *rest in rows[:limit]]
    return Page(found, str(found[-1].id) if rows[limit:] else None)
