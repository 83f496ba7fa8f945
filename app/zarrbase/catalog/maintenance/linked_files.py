"""Follows linked files that have moved, copies their values in, and forgets the unused ones."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import batched

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.blobs import link_roots
from zarrbase.blobs.linked_files import LinkedFile
from zarrbase.catalog.auth.access import ADMIN, WRITE, Rights
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Among, Database, as_list, bounds_of
from zarrbase.catalog.db.schema import entries, is_linked, linked_files
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.maintenance import blob_scan, expiry, integrity
from zarrbase.catalog.maintenance.blob_scan import Value
from zarrbase.catalog.maintenance.compaction import Mover
from zarrbase.catalog.read import linked_files as reading
from zarrbase.catalog.read import trees
from zarrbase.catalog.rules import quotas, registry
from zarrbase.catalog.write.linked_files import timestamp
from zarrbase.errors import AccessError, CorruptionError, InvalidError
from zarrbase.formats import keys, locations
from zarrbase.formats.wire.reports import Materialized, Repointed

_ROWS_AT_ONCE = 2000
_PAGE_KEYS, _PAGE_BYTES = 20_000, 1024 * limits.MIB  # Of one request to materialize.
_MOST_PASSES = 10

_file = linked_files.c
_AFTER = (
    sa.select(*reading.COLUMNS)
    .where(_file.id > sa.bindparam("after"))
    .order_by(_file.id)
    .limit(sa.literal_column(str(_ROWS_AT_ONCE)))
)
_REPOINT = (
    linked_files.update()
    .where(_file.id == sa.bindparam("name"))
    .values(location=sa.bindparam("to"))
)
_IS_OLD = _file.linked < sa.bindparam("before")
_UNUSED = sa.except_(
    sa.select(_file.id).where(_IS_OLD),
    *(sa.select(table.c.blob).where(is_linked(table)) for table in schema.VALUE_TABLES),
)
_ANY_FILE = sa.select(_file.id).limit(trees.ONE)
_FORGET = linked_files.delete().where(Among(_file.id, sa.bindparam("ids")), _IS_OLD)
_NEXT_KEYS = [
    sa.select(table.c.key, table.c.size)
    .where(trees.is_inside(table), is_linked(table))
    .order_by(table.c.key)
    .limit(sa.literal_column(str(_PAGE_KEYS)))
    for table in schema.VALUE_TABLES
]
_ANY_LINKED = sa.select(entries.c.key).where(trees.is_inside(entries), is_linked(entries))
_LINKED_BYTES = sa.select(sa.func.sum(entries.c.size)).where(
    trees.is_inside(entries), is_linked(entries)
)
_DROP_PROVENANCE = (
    entries.update()
    .where(trees.is_inside(entries), schema.IS_DOCUMENT, entries.c.provenance.is_not(None))
    .where(~_ANY_LINKED.correlate(None).exists())
    .values(provenance=sa.null())
)


def repoint(catalog: Catalog, rights: Rights, old: str, new: str) -> Repointed:
    """Point the files that were under `old` at the same names under `new`, in every version.

    A file is left as it is unless one that may be the same is found at its new location.
    """
    rights.require(ADMIN, "")
    [new] = catalog.linked_files.roots.resolve([link_roots.real(new)])
    # The old folder may now be a symlink to the new one, so it is first taken as it is written.
    for folder in dict.fromkeys([locations.check(old).removesuffix("/"), link_roots.real(old)]):
        done = Repointed()
        for files in _files_under(catalog.database, folder):
            _repoint(catalog, files, [new + file.location[len(folder) :] for file in files], done)
        if done.files or done.left:
            return done
    raise InvalidError(f"no linked file is under {old}; `zarrbase show PATH` says where they are")


def _files_under(database: Database, folder: str) -> Iterator[list[LinkedFile]]:
    after = ""
    while True:
        with database.read() as connection:
            files = [LinkedFile(*row) for row in connection.rows(_AFTER, after=after)]
        if not files:
            return
        after = files[-1].id
        yield [file for file in files if locations.is_within(file.location, folder)]


def _repoint(catalog: Catalog, files: list[LinkedFile], places: list[str], done: Repointed) -> None:
    moved = []
    for file, place, found in zip(files, places, catalog.linked_files.look(places), strict=True):
        there = LinkedFile(file.id, place, file.origin, file.stamp, file.verified_by)
        if found.failure is None and there.may_have(found.stamp):
            moved.append(there)
            continue
        done.left += 1
        if len(done.problems) < integrity.MOST_PROBLEMS:
            failure = (found.failure or "is not as it was linked").replace("has gone", "is missing")
            done.problems.append(f"{place} {failure}")
    with catalog.database.write([expiry.LOCK_KEY]) as connection:
        for file in moved:
            connection.run(_REPOINT, name=file.id, to=file.location)
    done.files += len(moved)


def materialize(
    catalog: Catalog, rights: Rights, path: str, after: str, patience: float
) -> Materialized:
    """Copy the linked values of the next keys under `path` to the chunk storage, in every version.

    The rows change in place, so no revision is made. Raises BusyError.
    """
    rights.require(WRITE, path := keys.clean_path(path))
    database, bounds, done = catalog.database, bounds_of(path), Materialized()
    if after:
        bounds["low"] = max(bounds["low"], keys.check_key(after) + "\x01")
    with database.maintenance(patience):
        if (last := _end_of_page(database, bounds)) is not None:
            bounds["high"], done.next = last + "\x01", last
        failed: set[tuple[str, int]] = set()
        with _within_quotas(database, path, bounds):
            # A writer may move a row to the history meanwhile, and the next pass finds it there.
            for _ in range(_MOST_PASSES):
                if not _copy_in(catalog, bounds, failed, done):
                    break
        if last is None:
            # The nodes are now copies, which a later `import --link` must not take for links.
            with expiry.alone(database) as connection:
                connection.run(_DROP_PROVENANCE, **bounds_of(path))
    return done


@contextmanager
def _within_quotas(database: Database, path: str, bounds: dict[str, str]) -> Iterator[None]:
    """Raise QuotaError unless the linked values between the bounds fit. Count them afterwards."""
    for folder in (limited := quotas.around(registry.current(database), path)):
        low, high = bounds_of(folder).values()
        both = {"low": max(low, bounds["low"]), "high": min(high, bounds["high"])}
        with database.read() as connection:
            size = int(connection.value(_LINKED_BYTES, **both) or 0)
            quotas.check(connection, folder, size, size)
    try:
        yield
    finally:
        for folder in limited:
            with database.write([folder]) as connection:
                quotas.recount(connection, [folder])


def _end_of_page(database: Database, bounds: dict[str, str]) -> str | None:
    """Return the last key to materialize in this request, or None to take all that are left."""
    with database.read() as connection:
        rows = sorted(row for keys_of in _NEXT_KEYS for row in connection.rows(keys_of, **bounds))
    total = 0
    for count, (key, size) in enumerate(rows, 1):
        if (total := total + size) >= _PAGE_BYTES or count == _PAGE_KEYS:
            return str(key)
    return None


def _copy_in(
    catalog: Catalog, bounds: dict[str, str], failed: set[tuple[str, int]], done: Materialized
) -> bool:
    """Copy the linked values between the bounds, and return whether there were any."""

    def is_wanted(table: sa.Table) -> trees.Condition:
        return (table.c.key >= bounds["low"]) & (table.c.key < bounds["high"])

    with catalog.database.snapshot() as snapshot:
        found = blob_scan.values(snapshot, is_wanted, own_blobs=False)
        wanted = [v for v in found if (v.location.blob, v.location.offset) not in failed]
    mover = Mover(catalog, partial(reading.read, catalog))

    def take(some: list[Value]) -> None:
        try:
            mover.take(some)
        except (CorruptionError, AccessError) as error:
            if len(some) > 1:
                take(some[: len(some) // 2])
                take(some[len(some) // 2 :])
            else:
                failed.add((some[0].location.blob, some[0].location.offset))
                done.problems += integrity.damages(some[0], error)
        else:
            done.values += len(some)
            done.bytes += sum(value.location.size for value in some)

    try:
        for some in batched(wanted, 200, strict=False):
            take(list(some))
        mover.flush()
    except BaseException:
        mover.abandon()
        raise
    return bool(wanted)


def forget_unused(database: Database) -> None:
    """Drop the records of files to which no row refers. The caller holds the maintenance lock.

    Linking a file renews its record, so an old one can gain a row only as the copy of another.
    """
    before = timestamp(time.time() - limits.UPLOAD_HOURS * 3600)
    with database.snapshot() as snapshot:
        if snapshot.scalar(_ANY_FILE) is None:
            return
        unused = list(snapshot.scalars(_UNUSED, {"before": before}))
    for some in batched(unused, _ROWS_AT_ONCE, strict=False):
        with expiry.alone(database) as connection:
            connection.run(_FORGET, ids=as_list(some), before=before)
