"""Runs garbage collection, which reclaims expired history, abandoned uploads and sparse blobs."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.blobs.storage import Blob
from zarrbase.catalog import lifecycle
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Database, time_of, time_text
from zarrbase.catalog.db.schema import staged_entries, transactions
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.maintenance import compaction, expiry, holds, linked_files, partial_writes
from zarrbase.catalog.read import trees
from zarrbase.catalog.versions.open_transactions import IS_ALIVE, idle_since
from zarrbase.formats.wire.reports import Collected

# The server runs gc once per retention period, with the interval clamped to these bounds.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 10, 6 * 3600
_THINNING_SECONDS = 15 * 60  # While there are partial writes to thin.
_ABANDONED_SECONDS = (limits.UPLOAD_HOURS + 1) * 3600


def _survey() -> sa.Select[str, int, int, int]:
    """Select, for each blob, the count and bytes of its live values, and a count of dead ones."""
    zero, one = (sa.literal_column(digit, sa.BigInteger) for digit in "01")

    def rows(table: sa.Table, is_wanted: trees.Condition) -> sa.Select[*tuple[Any, ...]]:
        wanted = sa.case((is_wanted, one), else_=zero).label("wanted")
        chosen = sa.select(*table.c["blob", "blob_offset", "size"], wanted)
        return chosen.where(schema.is_own_blob(table))

    alive = sa.select(transactions.c.id).where(IS_ALIVE)
    row = trees.union(
        [
            rows(schema.entries, sa.true()),
            *(rows(table, ~is_expired) for table, is_expired in expiry.IS_EXPIRED.items()),
            rows(staged_entries, staged_entries.c.transaction_id.in_(alive)),
            sa.select(schema.dead_ranges.c.blob, -one, zero, zero),
        ]
    ).c
    place = row["blob", "blob_offset", "size"]
    value = sa.select(*place, sa.func.max(row.wanted).label("wanted")).group_by(*place).subquery().c
    sums = (sa.func.sum(n) for n in (value.wanted, value.wanted * value.size, one - value.wanted))
    return sa.select(value.blob, *sums).group_by(value.blob).order_by(value.blob)


_SURVEY = _survey()
_EXPIRED = sa.select(sa.func.count()).select_from(
    trees.union(sa.select(t.c.key).where(is_expired) for t, is_expired in expiry.IS_EXPIRED.items())
)
_LAST_RUN = sa.select(schema.catalog.c.collected, schema.catalog.c.retention)
_NOTE_RUN = schema.catalog.update().values(collected=sa.func.clock_timestamp())


def collect(
    catalog: Catalog, retention: str | None = None, dry_run: bool = False, patience: float = 0
) -> Collected:
    """Run gc, by default with the catalog's own retention. Raises BusyError."""
    database = catalog.database
    seconds = expiry.retention(database) if retention is None else expiry.parse_retention(retention)
    with database.maintenance(patience):
        # If the storage were another catalog's, every blob would look abandoned.
        lifecycle.check_ownership(catalog)
        if dry_run:
            with database.read() as connection:
                cutoff = expiry.next_cutoff(connection, seconds)
                versions = connection.value(
                    _EXPIRED, new_cutoff=cutoff, idle_since=time_text(idle_since())
                )
        else:
            with database.write([expiry.LOCK_KEY]) as connection:
                connection.run(_NOTE_RUN)
            cutoff, versions = expiry.expire(database, seconds)
        thinned = (
            partial_writes.Thinned() if seconds is None else partial_writes.thin(database, dry_run)
        )
        garbage = list(_garbage(catalog, cutoff, thinned.blobs))
        problems = {} if dry_run else compaction.reclaim(catalog, (b.name for b, _ in garbage))
        if not dry_run:
            linked_files.forget_unused(database)
        with database.read() as connection:
            held = holds.find(connection, cutoff)
    compacted = sum(kept is not None for _, kept in garbage)
    freed = sum(blob.size - (kept or 0) for blob, kept in garbage)
    if dry_run:
        freed += thinned.bytes
    versions += thinned.versions
    return Collected(
        cutoff, versions, len(garbage) - compacted, compacted, freed, [*problems.values()], held
    )


def seconds_until_due(database: Database) -> float:
    with database.read() as connection:
        [(collected, retention)] = connection.rows(_LAST_RUN)
        is_thinning_due = retention is not None and partial_writes.has_work(connection)
    longest = _THINNING_SECONDS if is_thinning_due else _LONGEST_SECONDS
    span = longest if retention is None else min(retention, longest)
    return max(span, _SHORTEST_SECONDS) - (datetime.now(UTC) - time_of(collected)).total_seconds()


def _garbage(catalog: Catalog, cutoff: int, thinned: set[str]) -> Iterator[tuple[Blob, int | None]]:
    """Yield each blob worth deleting, with the size of its live values, or None if it has none."""
    old = time.time() - _ABANDONED_SECONDS
    with catalog.database.snapshot() as snapshot:
        known = {"new_cutoff": cutoff, "idle_since": idle_since()}
        surveyed = iter(snapshot.execute(_SURVEY, known))
        row = next(surveyed, None)
        for blob in catalog.storage.blobs():
            while row is not None and row[0] < blob.name:
                row = next(surveyed, None)
            wanted, kept, dead = map(int, row[1:]) if row and row[0] == blob.name else (0, 0, 0)
            is_sparse = kept < blob.size * (0.9 if blob.name in thinned else 0.5)
            # In a recent blob, bytes that no row has ever referred to may be an upload in progress.
            if (dead or blob.modified < old) and (not wanted or is_sparse):
                yield blob, kept if wanted else None
