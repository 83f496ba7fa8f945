"""Drops the rows that are past their retention. The caller holds the maintenance lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Connection, Database, bounds_of, is_within, time_text
from zarrbase.catalog.db.schema import (
    branch_bases,
    branch_entries,
    catalog,
    past_entries,
    revisions,
    tags,
    transactions,
)
from zarrbase.catalog.read import scopes, trees
from zarrbase.catalog.read.retention import CUTOFF
from zarrbase.catalog.read.trees import ONE
from zarrbase.catalog.versions.open_transactions import IDLE_SINCE, IS_ALIVE, idle_since
from zarrbase.catalog.write.dead_ranges import note_dead_ranges
from zarrbase.formats import versions

_ROWS_PER_WRITE = 20_000
LOCK_KEY = "\x01upkeep"  # For maintenance writes that cannot conflict with other writers.

_CUTOFF = sa.bindparam("new_cutoff", type_=sa.BigInteger)
_past = past_entries.c


def is_pinned(pins: sa.Table, *conditions: trees.Condition) -> trees.Condition:
    """Build the condition that a row of `tags` or `branch_bases` keeps a past row.

    It probes only the folders above the past row.
    """
    lengths = sa.select(sa.func.length(pins.c.low).label("n")).distinct()
    folders = lengths.cte(nesting=True).prefix_with("MATERIALIZED")
    pin = (
        sa.select(pins.c.revision)
        .where(pins.c.low == sa.func.substr(_past.key, ONE, folders.c.n), *conditions)
        .where(pins.c.revision >= _past.revision, pins.c.revision < _past.replaced_by)
        .correlate_except(pins)
    )
    found = sa.select(folders.c.n).where(pin.limit(ONE).scalar_subquery().is_not(None))
    return found.correlate(past_entries).limit(ONE).scalar_subquery().is_not(None)


def _has_ended(table: sa.Table, since: str, until: str) -> trees.Condition:
    """Build the condition that neither the history nor a transaction needs a row of a branch."""
    own, row = transactions.c, table.c
    reader = sa.select(own.base).where(
        own.branch == row.branch, own.base >= row[since], own.base < row[until], IS_ALIVE
    )
    return (row[until] <= _CUTOFF) & reader.correlate(table).limit(ONE).scalar_subquery().is_(None)


def _is_read_by_a_transaction() -> trees.Condition:
    """Build the condition that an open transaction needs a past row.

    A transaction reads its own folder, and its commit checks the nodes above that folder.
    """
    own = transactions.c
    # Trimming every character but "/" from the end of a key leaves its folder.
    folder = sa.func.rtrim(_past.key, sa.func.replace(_past.key, "/", ""), type_=sa.Text)
    is_above = sa.func.substr(own.path + "/", 1, sa.func.length(folder)) == folder
    reader = sa.select(own.base).where(
        own.base >= _past.revision,
        own.base < _past.replaced_by,
        is_within(_past.key, own.path) | (_past.kind.is_not(None) & is_above),
        IS_ALIVE,
    )
    return reader.correlate(past_entries).limit(1).scalar_subquery().is_not(None)


_IS_OLD_BASE = _has_ended(branch_bases, "since", "until")
IS_EXPIRED = {
    past_entries: sa.and_(
        _past.replaced_by <= _CUTOFF,
        ~is_pinned(tags),
        ~is_pinned(branch_bases, ~_IS_OLD_BASE),
        ~_is_read_by_a_transaction(),
    ),
    branch_entries: _has_ended(branch_entries, "revision", "replaced_by"),
}

_RETENTION = sa.select(catalog.c.retention)
_SET_RETENTION = catalog.update().values(retention=sa.bindparam("seconds", type_=sa.BigInteger))
_END_IDLE = transactions.update().where(~IS_ALIVE).values(ended=sa.true())
# A base's row says that its revision is readable, so it goes before any of that revision's rows.
_ADVANCE = (
    catalog.update().values(retention_cutoff=_CUTOFF),
    branch_bases.delete().where(_IS_OLD_BASE),
)
_ended = sa.select(transactions.c.id).where(transactions.c.ended)
_DROP_ENDED = [
    note_dead_ranges(schema.staged_entries, schema.staged_entries.c.transaction_id.in_(_ended)),
    *(
        t.delete().where(t.c.transaction_id.in_(_ended))
        for t in (schema.staged_entries, schema.stagings)
    ),
    transactions.delete().where(transactions.c.ended),
]
# A revision's row is kept past the retention cutoff for a while, so that a delayed retry of its
# request is still recognised. It also stays while the view `nodes` needs its time, or while a
# transaction must see it at its commit.
_first_base = sa.select(sa.func.min(transactions.c.base)).scalar_subquery()
_unused = sa.except_(
    sa.select(revisions.c.id).where(
        revisions.c.id < _CUTOFF,
        revisions.c.time < IDLE_SINCE,
        revisions.c.id < sa.func.coalesce(_first_base, _CUTOFF),
    ),
    sa.select(schema.entries.c.revision).where(schema.IS_DOCUMENT),
)
_DROP_RECORDS = [
    schema.deletions.delete().where(schema.deletions.c.revision <= _CUTOFF),
    schema.thinnings.delete().where(schema.thinnings.c.until <= _CUTOFF),
    # Moves are kept for ever, since a purge follows them however old they are.
    revisions.delete().where(
        revisions.c.id.in_(_unused), sa.func.coalesce(revisions.c.action, "") != "move"
    ),
    schema.pending_deletes.delete().where(
        schema.pending_deletes.c.deleted, schema.pending_deletes.c.time < IDLE_SINCE
    ),
    schema.pending_bytes.delete().where(
        schema.pending_bytes.c.line.not_in(sa.select(transactions.c.id)),
        schema.pending_bytes.c.line.not_in(sa.select(sa.cast(schema.branches.c.id, sa.Text))),
    ),
    schema.receipts.delete().where(schema.receipts.c.time < IDLE_SINCE),
]


def parse_retention(text: str) -> int | None:
    """Parse a retention into seconds, or None for ever. Raises InvalidError."""
    return versions.seconds_in(text, "a retention")


def retention(database: Database) -> int | None:
    with database.read() as connection:
        seconds: int | None = connection.value(_RETENTION)
    return seconds


def set_retention(database: Database, seconds: int | None) -> None:
    with database.write([LOCK_KEY]) as connection:
        connection.run(_SET_RETENTION, seconds=seconds)


def next_cutoff(connection: Connection, seconds: int | None) -> int:
    """Return the next retention cutoff: the oldest revision that must stay fully readable."""
    cutoff: int = connection.value(CUTOFF)
    if seconds is None:
        return cutoff
    oldest = time_text(datetime.now(UTC) - timedelta(seconds=seconds))
    # Revision times come from the database's clock, which may be ahead of this one. So a retention
    # of 0 takes the latest revision.
    wanted: int = connection.value(scopes.AT_TIME if seconds else scopes.LATEST, time=oldest) or 0
    return max(cutoff, wanted)


def expire(database: Database, seconds: int | None) -> tuple[int, int]:
    """Drop history older than `seconds`.

    Returns the retention cutoff, and the number of past values dropped.
    """
    known = {"idle_since": time_text(idle_since())}
    with alone(database) as connection:
        connection.run(_END_IDLE, **known)
        cutoff = next_cutoff(connection, seconds)
        for statement in _ADVANCE:
            connection.run(statement, new_cutoff=cutoff, **known)
    drop_ended_transactions(database)
    count = sum(_drop_expired(database, table, new_cutoff=cutoff, **known) for table in IS_EXPIRED)
    with database.write([LOCK_KEY]) as connection:
        for statement in _DROP_RECORDS:
            connection.run(statement, new_cutoff=cutoff, **known)
    return cutoff, count


def _drop_expired(database: Database, table: sa.Table, **known: object) -> int:
    """Drop a table's expired rows, a range of keys at a time, and return how many they were."""
    expired = trees.is_inside(table), IS_EXPIRED[table]
    in_order = sa.select(table.c.key).where(trees.is_inside(table)).order_by(table.c.key)
    range_end = in_order.limit(1).offset(_ROWS_PER_WRITE)
    note, drop = note_dead_ranges(table, *expired), table.delete().where(*expired)
    bounds, count, is_last = bounds_of(""), 0, False
    while not is_last:
        with database.write([LOCK_KEY]) as connection:
            is_last = (end := connection.value(range_end, **bounds)) is None
            some = bounds if is_last else bounds | {"high": end + "\x01"}
            connection.run(note, **known, **some)
            dropped = connection.run(drop, **known, **some)
        bounds["low"], count = some["high"], count + dropped.rowcount
    return count


def drop_ended_transactions(database: Database) -> None:
    with database.write([LOCK_KEY]) as connection:
        for statement in _DROP_ENDED:
            connection.run(statement)


@contextmanager
def alone(database: Database) -> Iterator[Connection]:
    """Open a short write that excludes all other writers, so every earlier write has ended."""
    with database.read() as connection:
        # Wait before locking, or new writers would queue behind this one until the slowest current
        # writer ends.
        database.wait_for_writers(connection, "")
    with database.write([""]) as connection:
        database.confirm_maintenance()
        yield connection
