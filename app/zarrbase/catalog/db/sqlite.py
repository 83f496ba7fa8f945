"""Implements the database interface for SQLite."""

import os
import re
import sqlite3
import sys
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from operator import methodcaller
from pathlib import Path
from typing import Any, BinaryIO

import sqlalchemy as sa
from filelock import FileLock, Timeout

from zarrbase import errors, limits
from zarrbase.blobs.ownership import make_private_folder
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Connection, ConstraintError, Database, Row, too_slow

if sys.platform != "win32":
    import fcntl

_OLDEST = 3, 38  # For the operator ->>.
_BUSY_SECONDS = 120
# Page cache sizes in KiB. Each connection has its own cache, so only the writer gets a large one.
_CACHE, _WRITERS_CACHE = "PRAGMA cache_size = -2000", "PRAGMA cache_size = -32000"
_THIS_REVISION = "(SELECT max(id) FROM revisions)"  # There is one writer at a time.
_WILDCARDS = {"%": "*", "_": "?"}
_OUTAGES = ("SQLITE_BUSY", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_NOTADB")


class SQLite(Database):
    setup_sql = "BEGIN IMMEDIATE"
    snapshot_sql = "BEGIN"
    placeholder = ":{}"
    among = spread = "{} IN (SELECT value FROM json_each({}))"
    among_rows = "{} IN {}"
    staged_among = "transaction_id = {} AND key IN (SELECT value FROM json_each({}))"
    listed = "json_each({}) AS {}"
    probing = "FROM {outer} CROSS JOIN {table} {alias} WHERE {test}"
    this_revision = _THIS_REVISION

    def __init__(self, url: sa.URL) -> None:
        if url.database in (None, "", ":memory:"):
            raise errors.SetupError(
                "a SQLite database needs a file, as in sqlite:///catalog.sqlite"
            )
        if sqlite3.sqlite_version_info < _OLDEST:
            raise errors.SetupError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and 3.38 is needed"
            )
        path = self._path = Path(os.path.realpath(str(url.database)))
        make_private_folder(path.parent)
        try:
            if not path.exists():
                path.touch(mode=0o600)
        except OSError as error:
            raise errors.SetupError(f"cannot make the database {path}: {error.strerror}") from error
        # A backup may be on read-only storage. If it has no WAL file, it can be opened as
        # immutable.
        self._immutable = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        if self._immutable:
            url = url.set(
                database=path.absolute().as_uri(), query={"immutable": "1", "uri": "true"}
            )
        engine = sa.create_engine(
            url,
            isolation_level="AUTOCOMMIT",
            paramstyle="named",
            connect_args={"timeout": _BUSY_SECONDS},
            pool_size=16,
            max_overflow=-1,
            pool_use_lifo=True,
        )
        sa.event.listen(engine, "connect", _configure)
        super().__init__(engine)
        self.name = f"sqlite:///{path}"
        self._writing = threading.Lock()
        self._lock_file: BinaryIO | None = None

    def close(self) -> None:
        super().close()
        with self._writing:
            if self._lock_file is not None:
                self._lock_file.close()
                self._lock_file = None

    @contextmanager
    def _writer_lock(self) -> Iterator[None]:
        """Hold the lock that admits one writer or checkpoint at a time, across processes.

        SQLite's own busy handler polls, so a writer could starve. Also, before SQLite 3.51.3, a
        checkpoint that races another connection's write can lose a commit.
        """
        with self._writing:
            if sys.platform == "win32":
                with FileLock(f"{self._path}-writer").acquire(poll_interval=0.002):
                    yield
                return
            self._lock_file = self._lock_file or Path(f"{self._path}-writer").open("ab")  # noqa: SIM115
            fcntl.flock(self._lock_file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    @contextmanager
    def write(self, lock_keys: Collection[str]) -> Iterator[Connection]:
        with self._writer_lock(), self.read() as connection:
            connection.driver.execute(_WRITERS_CACHE)
            try:
                connection.driver.execute("BEGIN IMMEDIATE")
                yield connection
                connection.keep_promises()
                connection.driver.execute("COMMIT")
            finally:
                connection.driver.execute(_CACHE)

    @contextmanager
    def search(self) -> Iterator[Connection]:
        deadline = time.monotonic() + limits.QUERY_SECONDS
        with self.read() as connection:
            connection.driver.set_progress_handler(lambda: time.monotonic() > deadline, 1_000_000)
            try:
                yield connection
            finally:
                connection.driver.set_progress_handler(None, 0)

    def like(self, pattern: str) -> tuple[str, str]:
        def translated(found: re.Match[str]) -> str:
            literal = found[0][-1]
            return _WILDCARDS.get(found[0]) or (f"[{literal}]" if literal in "*?[" else literal)

        # SQLite's LIKE ignores case.
        return "GLOB", re.sub(r"\\.|[%_*?\[]", translated, pattern, flags=re.DOTALL)

    def insert_texts(self, connection: Connection, table: sa.Table, rows: Sequence[Row]) -> None:
        verb = "REPLACE" if table.info.get("replaces") else "INSERT"
        names, marks = ", ".join(table.c.keys()), ", ".join("?" * len(table.c))
        connection.driver.executemany(f"{verb} INTO {table.name} ({names}) VALUES ({marks})", rows)

    def put_rows(
        self, connection: Connection, table: sa.Table, rows: Sequence[dict[str, Any]]
    ) -> None:
        sql, names = _put_rows(table)
        connection.driver.executemany(sql, (tuple(map(row.get, names)) for row in rows))

    def writers(self, connection: Connection, path: str) -> set[str]:
        return set()

    def wait_for_writers(self, connection: Connection, path: str) -> bool:
        return True  # Writes are serial, so one in progress is later than every committed revision.

    def _try_maintenance(self) -> AbstractContextManager[bool]:
        return self._try_lock("upkeep")

    def try_deriving(self) -> AbstractContextManager[bool]:
        return self._try_lock("derived")

    def give_way(self, connection: Connection) -> None:
        pass  # There is one writer at a time.

    @contextmanager
    def _try_lock(self, name: str) -> Iterator[bool]:
        if self._immutable:
            yield True
            return
        lock = FileLock(f"{self._path}-{name}", blocking=False)
        with suppress(Timeout):
            lock.acquire()
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def confirm_maintenance(self) -> None:
        pass  # A file lock lasts as long as its process.

    def names(self, chunks: str) -> list[str]:
        # The relative path stays the same when a data folder is moved, copied or mounted as a
        # whole.
        # Windows has no relative path from one drive to another.
        is_beside = Path(chunks).is_absolute() and Path(chunks).drive == self._path.drive
        beside = [os.path.relpath(self._path, os.path.realpath(chunks))] if is_beside else []
        return [str(self._path), *beside]

    def verify(self) -> None:
        with self.read() as connection:
            [(verdict,)] = connection.driver.execute("PRAGMA integrity_check(1)").fetchall()
        if verdict != "ok":
            raise self._damaged(" ".join(verdict.split()))

    def _damaged(self, how: object) -> errors.CorruptionError:
        return errors.CorruptionError(f"the database is damaged ({how}); recover it from a backup")

    def scrub(self) -> None:
        with self._writer_lock(), self.read() as connection:
            # The checkpoint blocks writers while it waits for readers, so keep the wait short.
            connection.driver.execute("PRAGMA busy_timeout = 2000")
            try:
                connection.driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                connection.driver.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")

    def after_loading(self, connection: sa.Connection, revision: int) -> None:
        connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = 'revisions'")
        connection.exec_driver_sql(
            f"INSERT INTO sqlite_sequence VALUES ('revisions', {revision:d})"
        )

    def is_broken(self, driver: Any) -> bool:
        return False

    def translate(self, error: BaseException | None) -> errors.ZarrbaseError | None:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_CONSTRAINT"):
            return ConstraintError(str(error))
        if name == "SQLITE_INTERRUPT":
            return too_slow()
        if name.startswith("SQLITE_CORRUPT"):
            return self._damaged(error)
        if name == "SQLITE_FULL":
            return errors.StorageFullError("the database's disk is full")
        if name.startswith(_OUTAGES):
            return errors.UnavailableError(f"the database failed: {error}")
        return None


@cache
def _put_rows(table: sa.Table) -> tuple[str, list[str]]:
    """Return the REPLACE statement for `table`, and the columns that are its parameters."""
    given = {} if table is schema.staged_entries else {"revision": _THIS_REVISION}
    names = table.c.keys()
    values = ", ".join(given.get(name, "?") for name in names)
    sql = f"REPLACE INTO {table.name} ({', '.join(names)}) VALUES ({values})"
    return sql, [name for name in names if name not in given]


def _configure(driver: sqlite3.Connection, _record: object) -> None:
    driver.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        "PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 67108864;"
        f"{_CACHE}; PRAGMA secure_delete = ON"
    )
    # Invalid UTF-8 then fails the checksum rather than the decoding, so the error names the key.
    driver.text_factory = methodcaller("decode", "utf-8", "replace")
    # Define the Postgres functions that statements for both dialects call.
    driver.create_function("strpos", 2, lambda text, part: text.find(part) + 1, deterministic=True)
    driver.create_function(
        "clock_timestamp", 0, lambda: datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    )
