"""Deletes blobs after moving their live values out.

The caller holds the maintenance lock.

A blob is first recorded as a pending delete, which stops uploads from publishing into it. After
that, a new reference to the blob can only be a copy of an existing one. So if a snapshot taken
after all earlier writers have ended shows no reference, there will never be one.
"""

from collections.abc import Iterable
from itertools import batched

import sqlalchemy as sa

from zarrbase.blobs import reader
from zarrbase.blobs.packer import FULL_BLOB_BYTES, Location, Packer
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Among, as_list
from zarrbase.catalog.db.schema import dead_ranges, pending_deletes
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.maintenance import blob_scan, expiry
from zarrbase.catalog.maintenance.blob_scan import Value
from zarrbase.errors import CorruptionError, StorageFullError

_MOST_PASSES = 10
_ROWS_PER_WRITE = 2000

_BLOBS = sa.bindparam("blobs", type_=sa.Text)
_WAITING = sa.select(pending_deletes.c.blob).where(~pending_deletes.c.deleted)
_USED = sa.union(*(sa.select(t.c.blob).where(t.c.blob.in_(_WAITING)) for t in schema.VALUE_TABLES))
_FORGET = pending_deletes.delete().where(Among(pending_deletes.c.blob, _BLOBS))
_ADD_PENDING = pending_deletes.insert().values(
    blob=sa.bindparam("name"), deleted=sa.false(), time=sa.func.clock_timestamp()
)
_DONE = [
    pending_deletes.update().where(Among(pending_deletes.c.blob, _BLOBS)).values(deleted=sa.true()),
    dead_ranges.delete().where(Among(dead_ranges.c.blob, _BLOBS)),
]
_REPOINT = {
    table: table.update()
    .where(*(column == sa.bindparam(f"own_{column.name}") for column in table.primary_key))
    .where(table.c.blob == sa.bindparam("old"), table.c.blob_offset == sa.bindparam("old_offset"))
    .where(table.c.size == sa.bindparam("old_size"))
    .values(blob=sa.bindparam("new"), blob_offset=sa.bindparam("new_offset"))
    .values(checksum=sa.bindparam("sum"))  # A linked value may have had none of its content.
    for table in schema.VALUE_TABLES
}


def reclaim(catalog: Catalog, blobs: Iterable[str]) -> dict[str, str]:
    """Delete these blobs, and any pending deletes that a crash left.

    Returns the reason for each blob that could not be deleted.
    """
    database = catalog.database
    for some in batched(blobs, _ROWS_PER_WRITE, strict=False):
        with expiry.alone(database) as connection:
            connection.run(_FORGET, blobs=as_list(some))
            for name in some:
                connection.run(_ADD_PENDING, name=name)
    with database.read() as connection:
        waiting = {name for (name,) in connection.rows(_WAITING)}
    damaged: dict[str, str] = {}
    for _ in range(_MOST_PASSES):
        # Deleting comes first, since on a full disk it makes the room for moving.
        if (waiting := waiting and _delete_unused(catalog, waiting)) <= damaged.keys():
            break
        _move_out(catalog, damaged)
    return {name: damaged.get(name, f"the blob {name} is in constant use") for name in waiting}


def _delete_unused(catalog: Catalog, waiting: set[str]) -> set[str]:
    """Delete the blobs in `waiting` that no row refers to, and return the rest."""
    database = catalog.database
    catalog.storage.stop_appending()
    with expiry.alone(database):
        pass
    with database.snapshot() as snapshot:
        used = set(snapshot.scalars(_USED))
    for some in batched(sorted(waiting - used), _ROWS_PER_WRITE, strict=False):
        catalog.storage.delete(some)
        with database.write([expiry.LOCK_KEY]) as connection:
            for statement in _DONE:
                connection.run(statement, blobs=as_list(some))
    return waiting & used


def _move_out(catalog: Catalog, damaged: dict[str, str]) -> None:
    """Move the values out of the blobs that are pending deletion, as far as free space allows."""
    mover = Mover(catalog)
    try:
        with catalog.database.snapshot() as snapshot:
            found = blob_scan.values(snapshot, lambda table: table.c.blob.in_(_WAITING))
            for blob, held in blob_scan.by_blob(found):
                try:
                    mover.take([] if blob in damaged else list(held))
                except CorruptionError as error:
                    damaged[blob] = str(error)
        mover.flush()
    except StorageFullError:
        mover.abandon()
        if not mover.has_flushed:
            raise


class Mover:
    """Copies values to new blobs, and points their rows there.

    With `read_linked` they may lie in linked files. They then need new space, so they may not use
    the room that is kept for maintenance.
    """

    def __init__(self, catalog: Catalog, read_linked: reader.ReadLinked | None = None) -> None:
        self._catalog, self._read_linked = catalog, read_linked
        self._packer = Packer(catalog.storage, is_maintenance=read_linked is None)
        self._moved: list[tuple[Value, Location]] = []
        self._bytes, self.has_flushed = 0, False

    def take(self, held: list[Value]) -> None:
        """Copy the values. If one cannot be read, none of their rows will change."""
        parts = (value.part for value in held)
        rounds = reader.read(self._catalog.storage, parts, None, self._read_linked)
        pieces, moved = (piece for some in rounds for piece in some), []
        for value in held:
            rest = value.location.size
            try:
                while rest:
                    self._packer.write(piece := next(pieces))
                    rest -= len(piece)
            finally:
                location = self._packer.end_value()
            moved.append((value, location))
            self._bytes += location.size
        self._moved += moved
        if self._bytes >= FULL_BLOB_BYTES or len(self._moved) >= 10 * _ROWS_PER_WRITE:
            self.flush()

    def flush(self) -> None:
        self._packer.finish()
        rows = ((ref, v.location, new) for v, new in self._moved for ref in v.refs)
        for some in batched(rows, _ROWS_PER_WRITE, strict=False):
            with expiry.alone(self._catalog.database) as connection:
                for ref, old, new in some:
                    own = {f"own_{c.name}": getattr(ref, c.name) for c in ref.table.primary_key}
                    own |= {"old": old.blob, "old_offset": old.offset, "old_size": old.size}
                    own |= {"new": new.blob, "new_offset": new.offset, "sum": new.checksum}
                    connection.run(_REPOINT[ref.table], **own)
        self._moved, self._bytes, self.has_flushed = [], 0, True

    def abandon(self) -> None:
        self._packer.abandon()
