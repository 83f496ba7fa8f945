"""All that is particular to SQLite."""

import sqlite3
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from zarrbase.blobs.opening import make_private_folder
from zarrbase.catalog import schema
from zarrbase.catalog.database import Among, Connection, ConstraintError, Database, ThisRevision
from zarrbase.errors import SetupError, StorageFullError, UnavailableError, ZarrbaseError

_BUSY_SECONDS = 120
_THIS_REVISION = "(SELECT max(id) FROM revisions)"  # There is one writer at a time.
_COLUMNS = [column.name for column in schema.entries.c if column.name != "revision"]
_PUT_ENTRIES = (
    f"INSERT OR REPLACE INTO entries (revision, {', '.join(_COLUMNS)})"
    f" VALUES ({_THIS_REVISION}, {', '.join('?' * len(_COLUMNS))})"
)
_OUTAGES = ("SQLITE_BUSY", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_NOTADB")


@compiles(Among, "sqlite")
def _among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    column, items = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({items}))"


@compiles(ThisRevision, "sqlite")
def _this_revision(*_: Any, **_options: Any) -> str:
    return _THIS_REVISION


class SQLite(Database):
    setup_sql = "BEGIN IMMEDIATE"

    def __init__(self, url: sa.URL) -> None:
        if url.database in (None, "", ":memory:"):
            raise SetupError("a SQLite database needs a file, as in sqlite:///catalog.sqlite")
        path = Path(str(url.database))
        make_private_folder(path.parent)
        try:
            if not path.exists():
                path.touch(mode=0o600)
        except OSError as error:
            raise SetupError(f"cannot make the database {path}: {error.strerror}") from error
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
        # SQLite's own waiting polls and sleeps, so it is left to writers in other processes.
        self._writing = threading.Lock()

    @contextmanager
    def write(self, claims: Collection[str]) -> Iterator[Connection]:
        with self._writing, self.read() as connection:
            connection.driver.execute("BEGIN IMMEDIATE")
            yield connection
            connection.keep_promises()
            connection.driver.execute("COMMIT")

    def put_entries(self, connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
        connection.driver.executemany(_PUT_ENTRIES, (tuple(map(row.get, _COLUMNS)) for row in rows))

    def is_broken(self, driver: Any) -> bool:
        return False

    def translate(self, error: BaseException | None) -> ZarrbaseError | None:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_CONSTRAINT"):
            return ConstraintError(str(error))
        if name == "SQLITE_FULL":
            return StorageFullError("the database's disk is full")
        if name.startswith(_OUTAGES):
            return UnavailableError(f"the database failed: {error}")
        return None


def _configure(driver: sqlite3.Connection, _record: object) -> None:
    driver.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        "PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 67108864"
    )
    # The functions of Postgres that shared statements call.
    driver.create_function("strpos", 2, lambda text, part: text.find(part) + 1, deterministic=True)
    driver.create_function(
        "clock_timestamp", 0, lambda: datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    )
