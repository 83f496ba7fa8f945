"""Copies a catalog's rows to another database of either kind, and its blobs to other storage."""

from collections.abc import Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from datetime import UTC, datetime
from itertools import batched
from typing import Any

import sqlalchemy as sa

from zarrbase.blobs.reader import ROUND_BYTES
from zarrbase.blobs.storage import Span, Storage
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Database, time_of
from zarrbase.catalog.lifecycle import Pairing
from zarrbase.catalog.maintenance import blob_scan
from zarrbase.catalog.maintenance.blob_scan import Value
from zarrbase.catalog.maintenance.integrity import verify, verify_documents
from zarrbase.catalog.read.scopes import LATEST
from zarrbase.formats.wire.reports import Checked

_BLOBS_AT_ONCE = 8
_LEAST_SKIPPED, _MOST_REVISIONS_PER_SECOND = 10**9, 10_000
_LAST_USED = sa.select(sa.func.max(schema.erasures.c.until))
# These tables are not copied: `catalog` is updated in place, and the rest hold transient state.
_LEFT_OUT = {"catalog", "pending_deletes", "sessions", "invitations", "receipts"}
_LEFT_OUT |= {"transactions", "stagings", "staged_entries"}
_TABLES = [table for table in schema.metadata.sorted_tables if table.name not in _LEFT_OUT]


def copy_rows(reading: sa.Connection, target: Database, paired: Pairing, is_fork: bool) -> None:
    """Atomically replace the target's rows with those of a snapshot.

    Set `is_fork` if the original may make, or has made, revisions that the copy lacks.
    """
    with target.setup() as writing:
        own = reading.execute(
            sa.select(*schema.catalog.c["retention_cutoff", "retention", "thinned"])
        ).one()
        writing.execute(schema.catalog.update().values(own._asdict() | asdict(paired)))
        for table in reversed(_TABLES):
            writing.execute(table.delete())
        for table in _TABLES:
            # JSON travels as text, so that neither driver parses it.
            texts = [column for column in table.c if column.type is schema.JSON]
            chosen = [sa.cast(c, sa.Text) if c.type is schema.JSON else c for c in table.c]
            insert = table.insert().values(
                {c: sa.cast(sa.bindparam(f"{c.name}_text", type_=sa.Text), c.type) for c in texts}
            )
            rows = reading.execute(sa.select(*chosen).execution_options(yield_per=200))
            for some in rows.partitions():
                writing.execute(insert, [_parameters(table, row) for row in some])
        if is_fork:
            _skip_revisions(writing)
        target.after_loading(writing, max(writing.scalar(_LAST_USED) or 0, writing.scalar(LATEST)))


def copy_blobs(
    database: Database, source: Storage, target: Storage, is_trusted: bool
) -> tuple[Checked, list[str]]:
    """Copy the blobs that `database` refers to and the target lacks, and verify the copies.

    Blobs that the target already has are verified too, unless `is_trusted`. Returns the result of
    the verification, and the names of the target's unused blobs.
    """
    present, checked = {blob.name: blob.size for blob in target.blobs()}, Checked()
    with database.snapshot() as snapshot, ThreadPoolExecutor(_BLOBS_AT_ONCE) as pool:
        # A blob may hold any number of values, so they are streamed anew for each step.
        def values_in(names: Container[str]) -> Iterator[Value]:
            found = blob_scan.values(snapshot) if names else ()
            return (value for value in found if value.location.blob in names)

        def damaged(storage: Storage, names: Container[str], tally: Checked) -> Iterator[str]:
            for name, held in blob_scan.by_blob(values_in(names)):
                before = tally.damaged
                if verify(tally, storage, held).damaged > before:
                    yield name

        verify_documents(checked, snapshot)
        blobs = blob_scan.by_blob(blob_scan.values(snapshot))
        sizes = {name: max(value.location.end for value in held) for name, held in blobs}
        wanted = {name for name, size in sizes.items() if present.get(name, -1) < size}
        wanted.update(() if is_trusted else [*damaged(target, sizes.keys() - wanted, Checked())])
        # Never overwrite an earlier backup's copy of a blob with a damaged one.
        wanted.difference_update([*damaged(source, wanted & present.keys(), checked)])
        for some in batched(sorted(wanted), 100 * _BLOBS_AT_ONCE, strict=False):
            list(pool.map(lambda name: _copy(source, target, name, sizes[name]), some))
        before = checked.bytes
        verify(checked, target, values_in(wanted))
    return replace(checked, bytes=checked.bytes - before), [*present.keys() - sizes.keys()]


def _skip_revisions(connection: sa.Connection) -> None:
    """Skip more revision numbers than the original, or an earlier copy, can have used by now.

    A reader that is pinned to one of those numbers then gets an error, rather than different data.
    """
    latest = sa.select(*schema.revisions.c["id", "time"]).order_by(schema.revisions.c.id.desc())
    number, time = connection.execute(latest.limit(1)).first() or (0, datetime.now(UTC))
    seconds = max((datetime.now(UTC) - time_of(time)).total_seconds(), 0)
    until = number + _LEAST_SKIPPED + int(seconds * _MOST_REVISIONS_PER_SECOND)
    connection.execute(schema.erasures.insert().values(path="", since=number + 1, until=until))


def _parameters(table: sa.Table, row: sa.Row[*tuple[Any, ...]]) -> dict[str, Any]:
    return {
        f"{column.name}_text" if column.type is schema.JSON else column.name: (
            time_of(value) if value and column.type is schema.TIME else value
        )
        for column, value in zip(table.c, row, strict=True)
    }


def _copy(source: Storage, target: Storage, name: str, size: int) -> None:
    """Copy one blob. Bytes that the source lacks are skipped, and the verification reports them."""
    writer, last = target.create(name), list[memoryview]()
    try:
        for start in range(0, size, ROUND_BYTES):
            if last:
                writer.write(last)
            [data] = source.read([Span(name, start, min(ROUND_BYTES, size - start))])
            last = [data] if data else []
        writer.finish(last)
    except BaseException:
        writer.abandon()
        raise
