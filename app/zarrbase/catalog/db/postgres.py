"""Implements the database interface for Postgres."""

import logging
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import psycopg
import sqlalchemy as sa

from zarrbase import errors, limits
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Connection, ConstraintError, Database, Row, too_slow
from zarrbase.formats import keys
from zarrbase.formats.checksums import digest

_CONNECTIONS, _SEARCH_CONNECTIONS = 16, 4
_MOST_WRITERS = 12  # Writers that wait for a lock must leave some connections for readers.
# Postgres has room for 64 locks per connection by default.
_MOST_LOCK_KEYS, _MOST_LOCKS = 32, 64
_DEEPEST_LOCK = 16

# These settings override any defaults of the database or its user. Sequential scans are off because
# every query has an index, and a plan prepared while a table was small would keep scanning it.
_SETTINGS = """
    SET statement_timeout = 0; SET lock_timeout = 0;
    SELECT set_config(name, '0', false) FROM pg_settings
    WHERE name IN ('idle_session_timeout', 'transaction_timeout');
    SET DateStyle = 'ISO, YMD'; SET TimeZone = 'UTC'; SET standard_conforming_strings = on;
    SET enable_seqscan = off; SET jit = off;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '10min';
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)
"""
# Searches choose their own plans, which all probe indexes in nested loops.
_SEARCH_SETTINGS = """
    SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET max_parallel_workers_per_gather = 0; SET work_mem = '64MB';
    SET statement_timeout = '{seconds}s'
"""

_LOCK = sa.text("""
    SELECT count(CASE lock ->> 1
        WHEN 'true' THEN pg_advisory_xact_lock(CAST(lock ->> 0 AS bigint))
        ELSE pg_advisory_xact_lock_shared(CAST(lock ->> 0 AS bigint)) END)
    FROM jsonb_array_elements(CAST(:locks AS jsonb)) AS lock
""")


_WRITERS = sa.text("""
    SELECT virtualtransaction, (CAST(classid AS bigint) << 32) | CAST(objid AS bigint),
        mode = 'ExclusiveLock'
    FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND pid <> pg_backend_pid()
""")
# Advisory locks with two-number keys cannot collide with writers' locks, which have one number.
_MAINTENANCE, _DERIVING = 1, 2
_TRY_LOCK = sa.text("SELECT pg_try_advisory_lock(0, CAST(:number AS integer))")
_UNLOCK = sa.text("SELECT pg_advisory_unlock(0, CAST(:number AS integer))")
# This is below Postgres's `deadlock_timeout`, so the other writer is never the one that fails.
_GIVE_WAY = sa.text("SELECT set_config('lock_timeout', '100ms', true)")
_PING = sa.text("SELECT 1")
_IDENTITY = sa.text("""
    SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database
    WHERE datname = current_database()
""")
# Without these options, a connection to a dead machine would hang for two hours.
_CONNECTING = {
    "application_name": "zarrbase",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
# These count as outages too: a session that Postgres ended, and a server that became a standby.
_OUTAGES = (
    psycopg.OperationalError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,
    sa.exc.TimeoutError,
)
_THIS_REVISION = "currval('revisions_id_seq')"
_JSON_COLUMNS = [column.name for column in schema.entries.c if column.type is schema.JSON]


class Postgres(Database):
    setup_sql = (
        f"BEGIN; SET LOCAL lock_timeout = '5min'; SELECT pg_advisory_xact_lock({digest(b'/setup')})"
    )
    snapshot_sql = """
        BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL enable_seqscan = on;
        SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL work_mem = '64MB';
        SET LOCAL cursor_tuple_fraction = 1
    """
    placeholder = "%({})s"
    among = "{} = ANY(ARRAY(SELECT json_array_elements_text(CAST({} AS json))))"
    spread = "({} IN (SELECT json_array_elements_text(CAST({} AS json)))) IS TRUE"
    among_rows = "{} = ANY(ARRAY{})"
    # This probes the index once for each key. With `key = ANY(...)`, a plan made while the table
    # was small would filter all of the transaction's rows.
    staged_among = """ctid = ANY(ARRAY(
        SELECT (SELECT s.ctid FROM staged_entries AS s WHERE s.transaction_id = {} AND s.key = k)
        FROM json_array_elements_text(CAST({} AS json)) AS k
    ))"""
    listed = "json_array_elements_text(CAST({} AS json)) AS {}(value)"
    # Without the OFFSET, Postgres may read the inner rows once, and compare all with each outer
    # row.
    probing = (
        "FROM {outer} CROSS JOIN LATERAL (SELECT * FROM {table} {alias} WHERE {test} OFFSET 0) "
        "{alias} WHERE TRUE"
    )
    this_revision = _THIS_REVISION

    def __init__(self, url: sa.URL) -> None:
        engine = _engine(url, _CONNECTIONS, _SETTINGS)
        # Searches have their own pool, so slow ones delay only each other.
        own = _SEARCH_SETTINGS.format(seconds=limits.QUERY_SECONDS)
        self._searches = _engine(url, _SEARCH_CONNECTIONS, f"{_SETTINGS}; {own}")
        # psycopg warns of each statement that a pipeline skips after an error, which we handle.
        logging.getLogger("psycopg").setLevel(logging.ERROR)
        super().__init__(engine)
        self._writers = threading.Semaphore(_MOST_WRITERS)
        self._queues: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._queues_lock = threading.Lock()
        self._maintainer: Connection | None = None

    @contextmanager
    def write(self, lock_keys: Collection[str]) -> Iterator[Connection]:
        # Every writer takes its locks in numeric order, so writers cannot deadlock.
        locks = msgspec.json.encode(sorted(_locks(lock_keys).items())).decode()
        with self._queue_for(locks), self._writers, self.read() as connection:
            with connection.driver.pipeline():
                connection.driver.execute("BEGIN")
                connection.run(_LOCK, locks=locks)
                yield connection
                connection.driver.execute("COMMIT")
            connection.keep_promises()

    def _queue_for(self, locks: str) -> threading.Lock:
        """Return the in-process lock on which writers that need the same locks wait.

        A writer that waits there holds no connection.
        """
        with self._queues_lock:
            return self._queues.setdefault(locks, threading.Lock())

    @contextmanager
    def search(self) -> Iterator[Connection]:
        with self.read(self._searches) as connection:
            try:
                yield connection
            except psycopg.errors.QueryCanceled as error:
                raise too_slow() from error

    def close(self) -> None:
        super().close()
        self._searches.dispose()

    def like(self, pattern: str) -> tuple[str, str]:
        return "LIKE", pattern

    def insert_texts(self, connection: Connection, table: sa.Table, rows: Sequence[Row]) -> None:
        if rows:
            columns = (msgspec.json.encode(column).decode() for column in zip(*rows, strict=True))
            connection.run(_insert_texts(table), **dict(zip(table.c.keys(), columns, strict=True)))

    def put_rows(
        self, connection: Connection, table: sa.Table, rows: Sequence[dict[str, Any]]
    ) -> None:
        embedded = [
            row | {name: msgspec.Raw(row[name]) for name in _JSON_COLUMNS if row.get(name)}
            for row in rows
        ]
        connection.run(_put_rows(table), rows=msgspec.json.encode(embedded).decode())

    def writers(self, connection: Connection, path: str) -> set[str]:
        return _writers_under(path, connection.rows(_WRITERS))

    def wait_for_writers(self, connection: Connection, path: str) -> bool:
        awaited = _writers_under(path, held := connection.rows(_WRITERS))
        is_everyone, pause = awaited == {row[0] for row in held}, 0.001
        while awaited:
            time.sleep(pause := min(pause * 1.5, 0.1))
            awaited &= {row[0] for row in connection.rows(_WRITERS)}
        return is_everyone

    @contextmanager
    def _try_maintenance(self) -> Iterator[bool]:
        with self._try_lock(_MAINTENANCE) as holder:
            if holder is None:
                yield False
                return
            self._maintainer = holder
            try:
                yield True
            finally:
                self._maintainer = None

    @contextmanager
    def try_deriving(self) -> Iterator[bool]:
        with self._try_lock(_DERIVING) as holder:
            yield holder is not None

    @contextmanager
    def _try_lock(self, number: int) -> Iterator[Connection | None]:
        """Yield the connection that holds a lock, or None if another has it."""
        with self.read() as connection:
            if not connection.value(_TRY_LOCK, number=number):
                yield None
                return
            try:
                yield connection
            finally:
                connection.run(_UNLOCK, number=number)

    def give_way(self, connection: Connection) -> None:
        connection.run(_GIVE_WAY)

    def confirm_maintenance(self) -> None:
        # A Postgres restart ends the lock's session, while the pool carries on with new
        # connections.
        if self._maintainer is not None:
            self._maintainer.rows(_PING)

    def names(self, chunks: str) -> list[str]:
        with self.read() as connection:
            return [connection.value(_IDENTITY)]

    def verify(self) -> None:
        pass  # With data checksums, each read of a page verifies it.

    def scrub(self) -> None:
        pass  # Only VACUUM FULL erases deleted rows, and it would block the catalog.

    def after_loading(self, connection: sa.Connection, revision: int) -> None:
        connection.exec_driver_sql("SELECT setval('users_id_seq', max(id)) FROM users")
        connection.exec_driver_sql(f"SELECT setval('revisions_id_seq', {revision + 1:d}, false)")

    def is_broken(self, driver: Any) -> bool:
        return bool(driver.closed)

    def translate(self, error: BaseException | None) -> errors.ZarrbaseError | None:
        if isinstance(error, psycopg.IntegrityError):
            return ConstraintError(error.diag.message_primary)
        if isinstance(error, psycopg.errors.DiskFull):
            return errors.StorageFullError("the database's disk is full")
        if isinstance(error, psycopg.errors.ProgramLimitExceeded):
            return errors.LimitError(f"Postgres cannot hold this: {error.diag.message_primary}")
        if isinstance(error, psycopg.errors.DataCorrupted | psycopg.errors.IndexCorrupted):
            return errors.CorruptionError(f"the database is damaged: {error.diag.message_primary}")
        if isinstance(error, _OUTAGES):
            return errors.UnavailableError(f"the database failed: {' '.join(str(error).split())}")
        return None


def _or_replace(table: sa.Table) -> str:
    """Return the ON CONFLICT clause that makes an INSERT replace the row with the same key."""
    others = ", ".join(f"{c.name} = excluded.{c.name}" for c in table.c if not c.primary_key)
    return f" ON CONFLICT ({', '.join(table.primary_key.columns.keys())}) DO UPDATE SET {others}"


@cache
def _put_rows(table: sa.Table) -> sa.TextClause:
    names = table.c.keys()
    given = {} if table is schema.staged_entries else {"revision": _THIS_REVISION}
    return sa.text(f"""
        INSERT INTO {table.name} ({", ".join(names)})
        SELECT {", ".join(given.get(name, name) for name in names)}
        FROM json_populate_recordset(NULL::{table.name}, CAST(:rows AS json)) {_or_replace(table)}
    """)


@cache
def _insert_texts(table: sa.Table) -> sa.TextClause:
    names = table.c.keys()
    arrays = ", ".join(f"json_array_elements_text(CAST(:{name} AS json))" for name in names)
    sql = f"INSERT INTO {table.name} ({', '.join(names)}) SELECT {arrays}"
    if table.info.get("replaces"):
        sql += _or_replace(table)
    return sa.text(sql)


def _engine(url: sa.URL, size: int, settings: str) -> sa.Engine:
    engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg", query={**_CONNECTING, **url.query}),
        isolation_level="AUTOCOMMIT",
        connect_args={"client_encoding": "utf8"},
        pool_size=size,
        max_overflow=0,
        pool_use_lifo=True,
    )
    sa.event.listen(engine, "connect", lambda driver, _: _configure(driver, settings), insert=True)
    return engine


def _configure(driver: psycopg.Connection[Any], settings: str) -> None:
    encoding = driver.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        raise errors.SetupError(
            f"the database's encoding is {encoding}; create it with ENCODING 'UTF8'"
        )
    driver.execute(settings)
    driver.commit()


def _locks(lock_keys: Collection[str]) -> dict[int, bool]:
    """Map the id of each advisory lock that a write needs to whether it is exclusive.

    A lock key is locked exclusively, and the folders above it are shared. If that would take too
    many locks, the keys' common folder is locked instead.
    """
    exclusive = {"/".join(key.split("/")[:_DEEPEST_LOCK]) for key in lock_keys}
    if len(exclusive) > _MOST_LOCK_KEYS or len(paths := _lineages(exclusive)) > _MOST_LOCKS:
        paths = _lineages(exclusive := {keys.common_folder(exclusive)})
    return {digest(path.encode()): path in exclusive for path in paths}


def _writers_under(path: str, held: list[Row]) -> set[str]:
    """Return the holders of those locks that a write to all of `path` would wait for."""
    ours = _locks([path])
    return {
        writer
        for writer, lock, is_exclusive in held
        if lock in ours and (is_exclusive or ours[lock])
    }


def _lineages(lock_keys: set[str]) -> set[str]:
    return {path for key in lock_keys for path in keys.lineage_of(key)}
