"""Opens a catalog: migrates its database, and pairs it with its chunk storage."""

import hashlib
import os
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING

import sqlalchemy as sa

from zarrbase.blobs import ownership as blobs
from zarrbase.blobs.link_roots import LinkRoots
from zarrbase.blobs.linked_files import LinkedFiles
from zarrbase.blobs.storage import Storage
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Database
from zarrbase.errors import SetupError

if TYPE_CHECKING:
    from alembic.config import Config

_RETENTION_SECONDS = 30 * 86400
_MOVED = "moved to "
_PAIRING = sa.select(*schema.catalog.c["id", "storage_id", "chunks"])


@dataclass(frozen=True, slots=True)
class Pairing:
    """Ties a database to its chunk storage.

    `id` is the catalog's id, which its copies share. `storage_id` and `chunks` are the id and the
    last known location of this copy's storage.
    """

    id: str
    storage_id: str
    chunks: str | None


@dataclass(frozen=True, slots=True)
class Catalog:
    """An open catalog: the database, chunk storage and linked files of one tree of keys."""

    database: Database
    storage: Storage
    linked_files: LinkedFiles

    def close(self) -> None:
        self.database.close()


def open_catalog(database_url: str | sa.URL, chunks: str, link_roots: Iterable[str]) -> Catalog:
    """Open a catalog without connecting yet.

    Call `prepare` once before serving. Raises SetupError.
    """
    storage, database = blobs.open_storage(chunks), open_database(database_url)
    own = [storage.location.rstrip("/") + "/"]
    if "://" not in storage.location:
        own = [os.path.realpath(storage.location) + "/"]
    if (url := database.engine.url).get_backend_name() == "sqlite":
        own.append(os.path.realpath(url.database or ""))  # Its other files start with its name.
    return Catalog(database, storage, LinkedFiles(LinkRoots(link_roots, own)))


def prepare(catalog: Catalog, take_over: bool = False) -> str:
    """Migrate the database, pair it with the storage, and return the catalog's id.

    Raises SetupError for a database from a newer release, or storage that is not this catalog's.
    With `take_over`, a copy of the database gets the storage, and the original loses it.
    """
    # The storage id is committed before the marker file is written, so a crash in between is
    # harmless.
    migrate(catalog.database)
    names = names_of(catalog)
    with catalog.database.setup() as connection:
        found = Pairing(*connection.execute(_PAIRING).one())
        if found.chunks is None and blobs.read_marker(catalog.storage) is None:
            blobs.write_marker(catalog.storage, found.storage_id)
        _check_marker(catalog, found)
        if blobs.read_owner(catalog.storage) != names:
            if not take_over:
                _check_owner(catalog, names)
            blobs.write_owner(catalog.storage, names)
        connection.execute(schema.catalog.update().values(chunks=catalog.storage.location))
    return found.id


def migrate(database: Database) -> Pairing:
    """Create or upgrade the schema. Raises SetupError."""
    from alembic import command

    with database.setup() as connection:
        command.upgrade(_migrations(connection, database.name)[0], "head")
        if connection.execute(_PAIRING).first() is None:
            ids = {"id": str(uuid.uuid4()), "storage_id": str(uuid.uuid4())}
            values = {"retention": _RETENTION_SECONDS, "collected": sa.func.clock_timestamp()}
            connection.execute(schema.catalog.insert().values(retention_cutoff=0, **ids, **values))
    return pairing(database)


def check_version(database: Database, may_be_older: bool = False) -> bool:
    """Whether the database has this release's schema. Raises SetupError if it cannot be used."""
    with database.snapshot() as connection:
        _, found, latest = _migrations(connection.execution_options(yield_per=None), database.name)
    if found is None or not (found == latest or may_be_older):
        raise SetupError(
            f"{database.name} has no catalog of this release; run `zarrbase serve` on it once"
        )
    return found == latest


def check_storage(catalog: Catalog) -> Pairing:
    """Return the pairing. Raises SetupError unless the storage belongs to this database."""
    _check_marker(catalog, found := pairing(catalog.database))
    return found


def check_ownership(catalog: Catalog) -> None:
    """Raise SetupError unless the storage belongs to this database, and to this copy of it."""
    check_storage(catalog)
    _check_owner(catalog, names_of(catalog))


def names_of(catalog: Catalog) -> list[str]:
    """Return hashes that distinguish this copy of the database from its other copies."""
    names = catalog.database.names(catalog.storage.location)
    return [hashlib.sha256(os.fsencode(name)).hexdigest()[:32] for name in names]


def pairing(database: Database) -> Pairing:
    with database.read() as connection:
        return Pairing(*connection.rows(_PAIRING)[0])


def unpair(database: Database, successor: str) -> None:
    """Record that the storage has moved to another database, so this one cannot be served."""
    with database.setup() as connection:
        connection.execute(schema.catalog.update().values(storage_id=_MOVED + successor))


def open_database(text: str | sa.URL) -> Database:
    try:
        url = sa.make_url(text)
    except sa.exc.ArgumentError, ValueError:
        url = sa.URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        from zarrbase.catalog.db.postgres import Postgres

        return Postgres(url)
    if url.get_backend_name() == "sqlite":
        from zarrbase.catalog.db.sqlite import SQLite

        return SQLite(url)
    raise SetupError("the database must be postgresql://user:password@host/name or sqlite:///file")


def _migrations(connection: sa.Connection, name: str) -> tuple[Config, str | None, str]:
    """Return the Alembic config, the database's schema version, and this release's version."""
    from alembic.config import Config
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    location = str(resources.files("zarrbase") / "migrations")
    config.set_main_option("script_location", location.replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    found = MigrationContext.configure(connection).get_current_revision()
    if found is not None and found not in known:
        raise SetupError(
            f"{name} has schema version {found}, from a newer release of zarrbase or from another "
            f"program; this release knows up to {max(known)}. Upgrade zarrbase."
        )
    taken = set(sa.inspect(connection).get_table_names()) & set(schema.metadata.tables)
    if found is None and taken:
        raise SetupError(
            f"{name} has tables of another program ({', '.join(sorted(taken))}); "
            "give zarrbase a database of its own"
        )
    return config, found, max(known)


def _check_marker(catalog: Catalog, found: Pairing) -> None:
    name, location = catalog.database.name, catalog.storage.location
    if found.storage_id.startswith(_MOVED):
        raise SetupError(f"the catalog in {name} has {found.storage_id}; pass that as --database")
    if (marker := blobs.read_marker(catalog.storage)) is None:
        raise SetupError(
            f"{location} is not the chunk storage of {name}: it has no {blobs.MARKER} "
            f"file. The chunks were last at {found.chunks}; pass their location as --chunks."
        )
    if marker != found.storage_id:
        raise SetupError(
            f"the chunk storage {location} belongs to another catalog than {name}; "
            "pass the --database and --chunks that go together"
        )


def _check_owner(catalog: Catalog, names: list[str]) -> None:
    """Raise SetupError if another copy of the database owns the storage.

    If two copies shared it, the gc of each would delete the other's new blobs as abandoned.
    """
    if (owner := blobs.read_owner(catalog.storage)) and set(owner).isdisjoint(names):
        raise SetupError(
            f"the chunk storage {catalog.storage.location} was last served with another copy of "
            f"{catalog.database.name}. If no other server will use these chunks again, run "
            "`zarrbase serve --take-over` once"
        )
