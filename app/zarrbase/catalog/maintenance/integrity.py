"""Verifies that every row's bytes exist and match its checksum."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched

import sqlalchemy as sa

from zarrbase.blobs import reader
from zarrbase.blobs.link_roots import Reading
from zarrbase.blobs.linked_files import file_of
from zarrbase.blobs.storage import Storage
from zarrbase.catalog import lifecycle
from zarrbase.catalog.db import schema
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.maintenance import blob_scan, expiry
from zarrbase.catalog.maintenance.blob_scan import Value
from zarrbase.catalog.read import linked_files, stored_keys, trees
from zarrbase.errors import CorruptionError
from zarrbase.formats.wire.reports import Checked, Damage

MOST_PROBLEMS = 1000
_STATES = dict(zip(schema.VALUE_TABLES, ("present", "past", "uncommitted", "branch"), strict=True))


def verify(checked: Checked, storage: Storage, found: Iterable[Value]) -> Checked:
    """Read the values, and add the outcome to `checked`."""
    for some in batched(found, 500, strict=False):
        checked.versions += sum(len(value.refs) for value in some)
        checked.bytes += sum(value.location.size for value in some)
        for value, error in _damaged(storage, some):
            _note(checked, *damages(value, error))
    return checked


def damages(value: Value, error: Exception) -> list[Damage]:
    """Describe the failure to read a value, for each row that refers to it."""
    rest = str(error).removeprefix(value.part.key)
    rest = f": {rest}" if rest == str(error) else rest
    return [Damage(r.key, r.revision, _STATES[r.table], r.key + rest) for r in value.refs]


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
                _note(checked, Damage(key, revision, _STATES[table], str(error)))


def _verify_linked(checked: Checked, catalog: Catalog, snapshot: sa.Connection) -> None:
    """Look at each linked file that is in use, and read the values of those with a new stamp."""
    if not sa.inspect(snapshot).has_table(schema.linked_files.name):
        return  # This is a backup by an earlier release.
    for some in batched(blob_scan.values(snapshot, _is_in_use, False), 2000, strict=False):
        files = linked_files.find(catalog.database, {value.location.blob for value in some})
        roots, linked = catalog.linked_files.roots, catalog.linked_files
        places = [f.location for f in files.values() if roots.root_of(f.location) is not None]
        readings = dict(zip(places, linked.look(places), strict=True))
        outside = Reading(failure="is not under a link root of the server")
        for value in some:
            checked.versions += len(value.refs)
            try:
                file = file_of(part := replace(value.part, positions=range(0)), files)
                linked.verify(file, part, readings.get(file.location, outside))
            except CorruptionError as error:
                _note(checked, *damages(value, error))


def _is_in_use(table: sa.Table) -> trees.Condition:
    """Build the condition that a row is current or pinned. Other linked rows may well go stale."""
    if table is schema.past_entries:
        return expiry.is_pinned(schema.tags) | expiry.is_pinned(schema.branch_bases)
    return table.c.replaced_by == schema.ALWAYS if table is schema.branch_entries else sa.true()


def _note(checked: Checked, *found: Damage) -> None:
    checked.damaged += len(found)
    checked.problems += found[: MOST_PROBLEMS - len(checked.problems)]


def check(catalog: Catalog, patience: float) -> Checked:
    """Read and verify everything that is kept, including the history. Raises BusyError."""
    checked = Checked()
    # The maintenance lock stops gc, so a missing blob is damage and not a recent compaction.
    with catalog.database.maintenance(patience), catalog.database.snapshot() as snapshot:
        lifecycle.check_storage(catalog)
        verify_documents(checked, snapshot)
        _verify_linked(checked, catalog, snapshot)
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
