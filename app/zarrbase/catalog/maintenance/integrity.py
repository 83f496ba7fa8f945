"""Verifies that every row's bytes exist and match its checksum."""

from collections.abc import Iterable, Iterator
from itertools import batched

import sqlalchemy as sa

from zarrbase.blobs import linked_files, reader
from zarrbase.blobs.packer import Location
from zarrbase.blobs.storage import Storage
from zarrbase.catalog import lifecycle
from zarrbase.catalog.db import schema
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.maintenance import blob_scan
from zarrbase.catalog.maintenance.blob_scan import Value
from zarrbase.catalog.read import stored_keys
from zarrbase.errors import CorruptionError
from zarrbase.formats.wire.reports import Checked, Damage

_MOST_PROBLEMS = 1000
_LINKED_FILES = sa.select(
    *schema.entries.c["key", "revision", "blob", "blob_offset", "size", "checksum"]
).where(~schema.is_own_blob(schema.entries))
_STATES = dict(zip(schema.VALUE_TABLES, ("present", "past", "uncommitted", "branch"), strict=True))


def verify(checked: Checked, storage: Storage, found: Iterable[Value]) -> Checked:
    """Read the values, and add the outcome to `checked`."""
    for some in batched(found, 500, strict=False):
        checked.versions += sum(len(value.refs) for value in some)
        checked.bytes += sum(value.location.size for value in some)
        for value, error in _damaged(storage, some):
            for ref in value.refs:
                message = ref.key + str(error).removeprefix(value.part.key)
                _note(checked, ref.table, ref.key, ref.revision, message)
    return checked


def verify_documents(checked: Checked, snapshot: sa.Connection) -> None:
    for table in blob_scan.value_tables(snapshot):
        rows = sa.select(*table.c["key", "revision", "size", "checksum", "text", "types"])
        documents = rows.where(table.c.text.is_not(None)).execution_options(yield_per=20)
        for key, revision, size, checksum, text, types in snapshot.execute(documents):
            checked.versions, checked.bytes = checked.versions + 1, checked.bytes + size
            try:
                stored_keys.verified(key, text, types, checksum)
                if (length := len(text.encode())) != size:
                    raise CorruptionError(
                        f"{key} is damaged: it has {length:,} bytes, and its row says {size:,}"
                    )
            except CorruptionError as error:
                _note(checked, table, key, revision, str(error))


def _note(checked: Checked, table: sa.Table, key: str, revision: int, message: str) -> None:
    checked.damaged += 1
    if len(checked.problems) < _MOST_PROBLEMS:
        checked.problems.append(Damage(key, revision, _STATES[table], message))


def check(catalog: Catalog, patience: float) -> Checked:
    """Read and verify everything that is kept, including the history. Raises BusyError."""
    checked = Checked()
    # The maintenance lock stops gc, so a missing blob is damage and not a recent compaction.
    with catalog.database.maintenance(patience), catalog.database.snapshot() as snapshot:
        lifecycle.check_storage(catalog)
        verify_documents(checked, snapshot)
        # Only present linked files are checked, since those in the history are expected to go
        # stale.
        for key, revision, *place in snapshot.execute(_LINKED_FILES):
            checked.versions += 1
            try:
                linked_files.verify(key, Location(*place))
            except CorruptionError as error:
                _note(checked, schema.entries, key, revision, str(error))
        verify(checked, catalog.storage, blob_scan.values(snapshot))
    if not checked.damaged:
        catalog.database.verify()
    return checked


def _damaged(storage: Storage, some: tuple[Value, ...]) -> Iterator[tuple[Value, CorruptionError]]:
    try:
        for _ in reader.read(storage, (value.part for value in some)):
            pass
    except CorruptionError as error:
        if len(some) == 1:
            yield some[0], error
        else:
            for half in batched(some, (len(some) + 1) // 2, strict=False):
                yield from _damaged(storage, half)
