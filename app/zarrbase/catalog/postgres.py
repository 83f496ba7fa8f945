"""All that is particular to Postgres."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from os.path import commonprefix
from typing import Any

import msgspec
import psycopg
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from zarrbase.blobs.checksums import digest
from zarrbase.catalog import schema
from zarrbase.catalog.database import NEW_REVISION, Among, Connection, Database
from zarrbase.errors import (
    LimitError,
    SetupError,
    StorageFullError,
    UnavailableError,
    ZarrbaseError,
)
from zarrbase.formats import keys

_CONNECTIONS = 16
# Postgres has room for 64 locks per connection by default.
_MOST_CLAIMS = 32
_DEEPEST_LOCK = 16

# Every query here has an index. A plan prepared while a table was small would go on scanning it.
_SETTINGS = """
    SET enable_seqscan = off; SET jit = off;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '10min';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""

_REPLACE = ", ".join(f"{c.name} = excluded.{c.name}" for c in schema.entries.c if not c.primary_key)
_PUT_ENTRIES = sa.text(
    "INSERT INTO entries SELECT * FROM json_populate_recordset(NULL::entries, CAST(:rows AS json))"
    f" ON CONFLICT (key) DO UPDATE SET {_REPLACE}"
)
_JSON_COLUMNS = [column.name for column in schema.entries.c if column.type is schema.JSON]


@compiles(Among, "postgresql")
def _among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    column, items = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} = ANY(ARRAY(SELECT json_array_elements_text(CAST({items} AS json))))"


class Postgres(Database):
    setup_sql = (
        f"BEGIN; SET LOCAL lock_timeout = '5min'; SELECT pg_advisory_xact_lock({digest(b'/setup')})"
    )
    add_revision = (
        insert(schema.revisions)
        .values(NEW_REVISION)
        .on_conflict_do_nothing()
        .returning(schema.revisions.c.id)
    )

    def __init__(self, url: sa.URL) -> None:
        defaults = {"connect_timeout": "10", "application_name": "zarrbase"}
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg", query={**defaults, **url.query}),
            isolation_level="AUTOCOMMIT",
            connect_args={"client_encoding": "utf8"},
            pool_size=_CONNECTIONS,
            max_overflow=0,
            pool_use_lifo=True,
        )
        sa.event.listen(engine, "connect", _configure)
        super().__init__(engine)

    def turn(self) -> AbstractContextManager[object]:
        return nullcontext()

    def begin(self, cursor: Any, claims: Collection[str]) -> None:
        # Everyone locks in the order of the numbers, so writers cannot deadlock.
        calls = ", ".join(
            f"pg_advisory_xact_lock{'' if exclusive else '_shared'}({number})"
            for number, exclusive in sorted(_locks(claims).items())
        )
        cursor.execute(f"BEGIN; SELECT {calls}", prepare=False)

    def put_entries(self, connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
        embedded = [
            row | {name: msgspec.Raw(row[name]) for name in _JSON_COLUMNS if row.get(name)}
            for row in rows
        ]
        connection.run(_PUT_ENTRIES, rows=msgspec.json.encode(embedded).decode())

    def is_broken(self, driver: Any) -> bool:
        return bool(driver.closed)

    def translate(self, error: BaseException | None) -> ZarrbaseError | None:
        if isinstance(error, psycopg.errors.DiskFull):
            return StorageFullError("the database's disk is full")
        if isinstance(error, psycopg.errors.ProgramLimitExceeded):
            return LimitError(f"Postgres cannot hold this: {error.diag.message_primary}")
        if isinstance(error, psycopg.OperationalError | sa.exc.TimeoutError):
            return UnavailableError(f"the database failed: {' '.join(str(error).split())}")
        return None


def _configure(driver: psycopg.Connection[Any], _record: object) -> None:
    encoding = driver.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        raise SetupError(f"the database's encoding is {encoding}; create it with ENCODING 'UTF8'")
    driver.execute(_SETTINGS)
    driver.commit()


def _locks(claims: Collection[str]) -> dict[int, bool]:
    """Whether each lock is exclusive: yes for a claim, no for the folders above it."""
    claimed = {"/".join(claim.split("/")[:_DEEPEST_LOCK]) for claim in claims}
    if len(claimed) > _MOST_CLAIMS:
        claimed = {keys.parent_of(commonprefix(list(claimed)))}  # noqa: RUF071
    above = {path for claim in claimed for path in keys.ancestors_of(claim)}
    return {digest(path.encode()): path in claimed for path in above | claimed}
