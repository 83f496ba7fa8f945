"""Opening a catalog: its database, migrated, with the chunk storage that belongs to it."""

import uuid
from dataclasses import dataclass
from importlib import resources

import sqlalchemy as sa

from zarrbase.blobs import opening as blobs
from zarrbase.blobs.storage import Storage
from zarrbase.catalog import schema
from zarrbase.catalog.database import Database
from zarrbase.errors import SetupError


@dataclass(frozen=True, slots=True)
class Catalog:
    """One tree of keys."""

    database: Database
    storage: Storage

    def close(self) -> None:
        self.database.close()


def open_catalog(database_url: str | sa.URL, chunks: str) -> Catalog:
    """Connect lazily. Call `prepare` once before serving. Raises SetupError."""
    storage = blobs.open_storage(chunks)
    return Catalog(_open_database(database_url), storage)


def prepare(catalog: Catalog) -> str:
    """Migrate the database, pair it with the storage, and return the catalog's id.

    Raises SetupError for a database from a newer release, or storage that is not this catalog's.
    """
    database = catalog.database
    # The id is committed before it is written to the storage, so a crash between does no harm.
    with database.setup() as connection:
        _migrate(connection, database.name)
        if connection.scalar(sa.select(schema.catalog.c.id)) is None:
            connection.execute(schema.catalog.insert().values(id=str(uuid.uuid4())))
    with database.setup() as connection:
        return _pair(connection, database.name, catalog.storage)


def _open_database(text: str | sa.URL) -> Database:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        from zarrbase.catalog.postgres import Postgres

        return Postgres(url)
    if url.get_backend_name() == "sqlite":
        from zarrbase.catalog.sqlite import SQLite

        return SQLite(url)
    raise SetupError("the database must be postgresql://user:password@host/name or sqlite:///file")


def _migrate(connection: sa.Connection, name: str) -> None:
    from alembic import command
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
    command.upgrade(config, "head")


def _pair(connection: sa.Connection, name: str, storage: Storage) -> str:
    catalog_id, paired_with = connection.execute(sa.select(schema.catalog)).one()
    marker = blobs.read_marker(storage)
    if marker is None and paired_with is not None:
        raise SetupError(
            f"{storage.location} is not the chunk storage of {name}: it has no {blobs.MARKER} "
            f"file. The chunks were last at {paired_with}; pass their place as --chunks."
        )
    if marker is None:
        blobs.write_marker(storage, catalog_id)
    elif marker != catalog_id:
        raise SetupError(
            f"the chunk storage {storage.location} belongs to another catalog than {name}; "
            "pass the --database and --chunks that go together"
        )
    connection.execute(schema.catalog.update().values(chunks=storage.location))
    return str(catalog_id)
