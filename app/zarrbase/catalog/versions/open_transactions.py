"""Lists open transactions, such as one whose process was killed."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog.auth.access import ADMIN, WRITE, Rights
from zarrbase.catalog.db.database import Connection, Database, time_of, time_text
from zarrbase.catalog.db.schema import TIME, staged_entries, stagings, transactions, users
from zarrbase.formats import keys
from zarrbase.formats.wire.reports import OpenTransaction

IDLE_SINCE = sa.bindparam("idle_since", type_=TIME)
_IS_OWN_REQUEST = stagings.c.transaction_id == transactions.c.id
IS_ALIVE = ~transactions.c.ended & (
    (transactions.c.began > IDLE_SINCE)
    | sa.exists().where(_IS_OWN_REQUEST, stagings.c.time > IDLE_SINCE).correlate_except(stagings)
)
_staged = sa.select().where(staged_entries.c.transaction_id == transactions.c.id)
_OPEN = (
    sa.select(*transactions.c["id", "path"], users.c.name, *transactions.c["message", "base"])
    .add_columns(
        transactions.c.began,
        sa.select(sa.func.max(stagings.c.time)).where(_IS_OWN_REQUEST).scalar_subquery(),
        _staged.add_columns(sa.func.count(staged_entries.c.key)).scalar_subquery(),
        _staged.add_columns(sa.func.sum(staged_entries.c.size)).scalar_subquery(),
    )
    .join_from(transactions, users, users.c.id == transactions.c.author_id)
    .where(IS_ALIVE)
    .order_by(transactions.c.began)
)


def idle_since() -> datetime:
    """Return the idle deadline: a transaction that has not written since then has expired."""
    return datetime.now(UTC) - timedelta(days=limits.IDLE_TRANSACTION_DAYS)


def every(connection: Connection) -> list[OpenTransaction]:
    rows = connection.rows(_OPEN, idle_since=time_text(idle_since()))
    return [
        OpenTransaction(
            name,
            path,
            author,
            message,
            base,
            time_of(began),
            time_of(last or began),
            count,
            int(size or 0),
        )
        for name, path, author, message, base, began, last, count, size in rows
    ]


def list_open(database: Database, rights: Rights, path: str) -> list[OpenTransaction]:
    """List the transactions at, above or under `path` that the caller may abort, oldest first."""
    rights.require_member("the list of transactions")
    rights.roots(path := keys.clean_path(path))
    with database.read() as connection:
        return [
            one
            for one in every(connection)
            if keys.overlap(one.path, path)
            and rights.can(WRITE if one.author == rights.name else ADMIN, one.path)
        ]
