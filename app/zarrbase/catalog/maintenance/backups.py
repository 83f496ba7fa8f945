"""Backs up and recovers catalogs.

A backup is a data folder with a SQLite database and its chunks, whatever the catalog runs on.
"""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import sqlalchemy as sa

from zarrbase.blobs import ownership as blobs
from zarrbase.blobs.descriptors import sync_folder
from zarrbase.blobs.directory import Directory
from zarrbase.blobs.storage import Storage
from zarrbase.catalog import lifecycle
from zarrbase.catalog.db.database import Database
from zarrbase.catalog.lifecycle import Catalog, Pairing
from zarrbase.catalog.maintenance import catalog_copy, expiry
from zarrbase.catalog.read import scopes
from zarrbase.catalog.settings import Settings, sqlite_url
from zarrbase.errors import SetupError
from zarrbase.formats.wire.reports import Checked

_LABEL = "zarrbase-backup.json"


class _Label(msgspec.Struct):
    """Marks a folder as a backup of the catalog with this storage, up to `revision`."""

    storage_id: str
    revision: int = 0
    is_sound: bool = False  # If False, the next backup verifies the blobs that are already there.


@dataclass(frozen=True, slots=True)
class Copied:
    """The result of a backup or a recovery: its latest revision, and the check of its blobs.

    `revision` is None if damage was found, so that the earlier backup was kept instead.
    """

    revision: int | None
    checked: Checked


def back_up(catalog: Catalog, folder: Path, patience: float) -> Copied:
    """Copy a consistent snapshot of a live catalog to `folder`.

    Raises SetupError.

    An earlier backup in `folder` is updated, and stays usable until the new one is complete.
    """
    place = Settings(folder)
    with catalog.database.maintenance(patience):
        label = _prepare_folder(place, (own := lifecycle.check_storage(catalog)).storage_id)
        if _latest(catalog.database) < label.revision:
            raise SetupError(f"{place.folder} is newer than the catalog; back up to a new folder")
        storage = Directory(place.folder / "chunks")
        partial = place.embedded.with_suffix(".partial")
        for suffix in ("", "-wal", "-shm"):
            Path(f"{partial}{suffix}").unlink(missing_ok=True)
        with closing(lifecycle.open_database(sqlite_url(partial))) as copy:
            lifecycle.migrate(copy)
            with _between_writes(catalog.database) as reading:
                paired = Pairing(own.id, _marked(storage), storage.location)
                catalog_copy.copy_rows(reading, copy, paired, is_fork=True)
            _write_label(place, _Label(label.storage_id, label.revision))
            checked, unused = catalog_copy.copy_blobs(
                copy, catalog.storage, storage, label.is_sound
            )
            revision = _latest(copy)
    if checked.damaged and place.embedded.exists():
        partial.unlink()
        return Copied(None, checked)
    _write_label(place, _Label(label.storage_id, revision, not checked.damaged))
    partial.replace(place.embedded)
    sync_folder(str(place.folder))
    storage.delete(unused)
    return Copied(revision, checked)


def recover(folder: Path, target: Settings) -> Copied:
    """Fill a new catalog from a backup, or from the data folder of a stopped server.

    If the target's chunks are the source's own, they stay in place and change owner.
    """
    if not (place := Settings(folder)).embedded.is_file():
        raise SetupError(
            f"{place.folder} is not a backup or a data folder: it has no catalog.sqlite"
        )
    with (
        place.existing(may_be_older=True) as source,
        closing(target.open()) as new,
        ExitStack() as exits,
    ):
        _check_unused(place, source.database)
        rows = exits.enter_context(_upgraded(place, source.database))
        if target.database is None:
            _check_unused(target, new.database)
        own, theirs = lifecycle.pairing(source.database), lifecycle.migrate(new.database)
        if _latest(new.database):
            raise SetupError(f"{new.database.name} holds a catalog; recover into a new database")
        marker = blobs.read_marker(new.storage)
        is_in_place, checked = marker == own.storage_id, Checked()
        if is_in_place and (place.folder / _LABEL).exists():
            raise SetupError(f"{new.storage.location} is a part of the backup; pass other --chunks")
        if not is_in_place:
            if marker not in (None, theirs.storage_id):
                raise SetupError(f"{new.storage.location} holds other chunks; pass new --chunks")
            if blobs.read_marker(source.storage) is None and own.chunks:
                source = replace(source, storage=blobs.open_storage(own.chunks))
            lifecycle.check_storage(source)
            blobs.write_marker(new.storage, theirs.storage_id)
            checked, _ = catalog_copy.copy_blobs(rows, source.storage, new.storage, False)
        storage_id = own.storage_id if is_in_place else theirs.storage_id
        with rows.snapshot() as reading:
            paired = Pairing(own.id, storage_id, new.storage.location)
            catalog_copy.copy_rows(reading, new.database, paired, is_fork=not is_in_place)
        if is_in_place:
            # Otherwise the old database's gc would delete the new one's blobs as abandoned.
            lifecycle.unpair(source.database, new.database.name)
            blobs.write_owner(new.storage, lifecycle.names_of(new))
        return Copied(_latest(new.database), checked)


@contextmanager
def _between_writes(database: Database) -> Iterator[sa.Connection]:
    """Open a snapshot that has every revision up to its latest.

    Revisions can commit out of order, so the snapshot is taken while no one writes.
    """
    with database.snapshot() as snapshot:
        with expiry.alone(database):
            snapshot.scalar(scopes.LATEST)  # A snapshot is fixed by its first statement.
        yield snapshot


@contextmanager
def _upgraded(place: Settings, database: Database) -> Iterator[Database]:
    """The database itself, or a migrated copy if it is from an earlier release."""
    if lifecycle.check_version(database, may_be_older=True):
        yield database
        return
    with tempfile.TemporaryDirectory(prefix="zarrbase-") as folder:
        file = shutil.copyfile(place.embedded, Path(folder, place.embedded.name))
        with closing(lifecycle.open_database(sqlite_url(file))) as copy:
            lifecycle.migrate(copy)
            yield copy


def _prepare_folder(place: Settings, storage_id: str) -> _Label:
    """Check that a backup may be written to this folder, and return its label, new or existing."""
    blobs.make_private_folder(place.folder)
    try:
        label = msgspec.json.decode((place.folder / _LABEL).read_bytes(), type=_Label)
    except OSError, msgspec.DecodeError:
        if any(
            path.name not in ("lost+found", f"{_LABEL}.partial") for path in place.folder.iterdir()
        ):
            raise SetupError(f"{place.folder} is not a backup; choose an empty folder") from None
        _write_label(place, label := _Label(storage_id))
    if label.storage_id != storage_id:
        raise SetupError(f"{place.folder} is a backup of another catalog, or of another copy of it")
    if place.embedded.exists():
        with closing(lifecycle.open_database(sqlite_url(place.embedded))) as earlier:
            if _latest(earlier) > label.revision:
                raise SetupError(f"{place.folder} has been written to; back up to a new folder")
            _check_unused(place, earlier)
    return label


def _check_unused(place: Settings, database: Database) -> None:
    database.close()  # Closing the last connection removes the WAL file.
    if Path(f"{place.embedded}-wal").exists():
        raise SetupError(f"{place.embedded} is in use; stop its server first")


def _write_label(place: Settings, label: _Label) -> None:
    with (written := place.folder / f"{_LABEL}.partial").open("wb") as file:
        file.write(msgspec.json.encode(label))
        file.flush()
        os.fsync(file.fileno())
    written.replace(place.folder / _LABEL)


def _marked(storage: Storage) -> str:
    if (marker := blobs.read_marker(storage)) is None:
        blobs.write_marker(storage, marker := str(uuid.uuid4()))
    return marker


def _latest(database: Database) -> int:
    with database.read() as connection:
        return int(connection.value(scopes.LATEST))
