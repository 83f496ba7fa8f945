"""Defines the catalog's database interface, and is the one place that translates driver errors."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import msgspec
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from zarrbase import limits
from zarrbase.errors import BusyError, ConflictError, LimitError, SetupError, ZarrbaseError
from zarrbase.formats import keys

type Row = tuple[Any, ...]

_DIALECTS: dict[str, type[Database]] = {}


class Among(FunctionElement[bool]):
    """`Among(column, parameter)` tests, by index, that the column is in a list from `as_list`."""

    inherit_cache = True


class Spread(FunctionElement[bool]):
    """Tests membership like `Among`, for a value with no index, by hashing the list."""

    inherit_cache = True


class AmongRows(FunctionElement[bool]):
    """`AmongRows(column, subquery)` probes the column's index for each row of the subquery."""

    inherit_cache = True


class StagedAmong(FunctionElement[bool]):
    """`StagedAmong(transaction, keys)` selects a transaction's staged rows for these keys."""

    inherit_cache = True


@compiles(Among)
@compiles(Spread)
@compiles(AmongRows)
@compiles(StagedAmong)
def _membership(element: FunctionElement[bool], compiler: SQLCompiler, **options: Any) -> str:
    dialect = _DIALECTS[compiler.dialect.name]
    templates = {Among: dialect.among, Spread: dialect.spread, StagedAmong: dialect.staged_among}
    template = (templates | {AmongRows: dialect.among_rows})[type(element)]
    return template.format(*(compiler.process(clause, **options) for clause in element.clauses))


class ThisRevision(FunctionElement[int]):
    """The id of the revision that this SQL transaction added. Using it saves a round trip."""

    inherit_cache = True
    type = sa.BigInteger()


@compiles(ThisRevision)
def _this_revision(_element: ThisRevision, compiler: SQLCompiler, **_options: Any) -> str:
    return _DIALECTS[compiler.dialect.name].this_revision


class ConstraintError(ConflictError):
    """A row would break a constraint, such as a unique column."""

    code = "constraint"


def as_list(items: Collection[str]) -> str:
    """Encode any number of strings as one JSON parameter."""
    return msgspec.json.encode(list(items)).decode()


def is_under(key: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """Build the condition that `key` is in a folder. `bounds_of` gives the parameters."""
    return sa.and_(key >= sa.bindparam("low"), key < sa.bindparam("high"))


def is_within(path: sa.ColumnElement[str], folder: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """Build the SQL equivalent of `keys.is_within` for two columns."""
    return (folder == "") | (path == folder) | ((path > folder + "/") & (path < folder + "0"))


def bounds_of(path: str) -> dict[str, str]:
    """Return the parameters `low` and `high`, which bound the keys under `path`."""
    # "0" follows "/". No key is long enough to reach the root's upper bound.
    high = path + "0" if path else "\U0010ffff" * (limits.KEY_BYTES // 4 + 1)
    return {"low": keys.prefix_of(path), "high": high}


def is_around(folder: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """Build the condition that `folder` is at, above or under a path.

    `surroundings_of` gives the parameters.
    """
    return Among(folder, sa.bindparam("paths")) | is_under(folder)


def surroundings_of(path: str) -> dict[str, str]:
    return {"paths": as_list(keys.lineage_of(path)), **bounds_of(path)}


def time_text(instant: datetime) -> str:
    """Format a time as a parameter, in UTC, since SQLite compares times as text."""
    return instant.astimezone(UTC).isoformat(" ", "microseconds")


def time_of(value: datetime | str) -> datetime:
    """Convert a time from a result row to a UTC datetime. SQLite returns times as text."""
    instant = datetime.fromisoformat(value) if isinstance(value, str) else value
    return instant.astimezone(UTC) if instant.tzinfo else instant.replace(tzinfo=UTC)


def too_slow() -> LimitError:
    return LimitError(f"the query is over the limit of {limits.QUERY_SECONDS} seconds; narrow it")


@dataclass(frozen=True, slots=True)
class _Compiled:
    sql: str
    constants: dict[str, Any]


class Promise:
    """The pending result of a statement that has been sent. Reading `rows` waits for it."""

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor

    @cached_property
    def rows(self) -> list[Row]:
        return list(self._cursor.fetchall())


class Connection:
    """Runs SQLAlchemy statements straight on the driver's cursor.

    A batch takes a few short statements, and SQLAlchemy's own execution costs more than they do.
    So parameters and results are the driver's own types, with no conversion.
    """

    def __init__(self, database: Database, driver: Any) -> None:
        self.database = database
        self.driver = driver
        self._promised: list[Promise] = []
        self._cursors = WeakSet[Any]()

    def run(self, statement: sa.ClauseElement, **parameters: Any) -> Any:
        """Send `statement` and return its cursor. In a write, only fetching waits for it."""
        compiled = self.database.compile(statement)
        self._cursors.add(
            cursor := self.driver.execute(compiled.sql, compiled.constants | parameters)
        )
        return cursor

    def abandon(self) -> None:
        """Close every cursor after an error.

        A traceback can keep an unread cursor alive, which would block SQLite's next commit.
        """
        for cursor in self._cursors:
            cursor.close()

    def later(self, statement: sa.ClauseElement, **parameters: Any) -> Promise:
        """Send a statement within a write, without waiting. Its rows stay readable afterwards."""
        self._promised.append(Promise(self.run(statement, **parameters)))
        return self._promised[-1]

    def keep_promises(self) -> list[list[Row]]:
        """Fetch the rows of every promise, so that they outlive the connection."""
        return [promise.rows for promise in self._promised]

    def rows(self, statement: sa.ClauseElement, **parameters: Any) -> list[Row]:
        return list(self.run(statement, **parameters).fetchall())

    def value(self, statement: sa.ClauseElement, **parameters: Any) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = self.rows(statement, **parameters)
        return rows[0][0] if rows else None


class Database(ABC):
    """A pool of connections in autocommit mode. Transactions are begun explicitly."""

    def __init__(self, engine: sa.Engine) -> None:
        _DIALECTS[engine.dialect.name] = type(self)
        self.engine = engine
        self.name = engine.url.set(query={}).render_as_string()
        self._compiled: WeakKeyDictionary[sa.ClauseElement, _Compiled] = WeakKeyDictionary()

    @contextmanager
    def read(self, pool: sa.Engine | None = None) -> Iterator[Connection]:
        """A connection on which each statement sees all that has been committed."""
        with self.translated_errors():
            pooled = (pool or self.engine).raw_connection()
            connection = Connection(self, pooled.driver_connection)
            try:
                yield connection
            except BaseException:
                connection.abandon()
                raise
            finally:
                if self.is_broken(connection.driver):
                    # The pool's other connections are probably broken too, as after a Postgres
                    # restart.
                    pooled.invalidate()
                    self.close()
                else:
                    pooled.close()  # Rolls back a transaction that an error has left open.

    @contextmanager
    def setup(self) -> Iterator[sa.Connection]:
        """Open a SQLAlchemy transaction for migrations. Only one server at a time can hold it."""
        try:
            with self.translated_errors(), self.engine.connect() as connection:
                connection.exec_driver_sql(self.setup_sql)
                yield connection
                connection.exec_driver_sql("COMMIT")
        except sa.exc.DBAPIError as error:
            reason = str(error.orig).splitlines()[0]
            hint = "; its user should own the database" if "permission denied" in reason else ""
            raise SetupError(f"cannot use {self.name}: {reason}{hint}") from error

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """Open a SQLAlchemy connection that streams whole tables from one consistent snapshot."""
        with self.translated_errors(), self.engine.connect() as connection, ExitStack() as exits:
            connection.exec_driver_sql(self.snapshot_sql)
            # A result that is not read to its end would keep the snapshot open.
            sa.event.listen(
                connection, "after_execute", lambda *given: exits.enter_context(given[-1])
            )
            yield connection.execution_options(yield_per=1000)

    @contextmanager
    def maintenance(self, patience: float = 0) -> Iterator[None]:
        """Hold the maintenance lock, so that no one else drops history or deletes a blob.

        Raises BusyError if the lock is not free within `patience` seconds.
        """
        deadline = time.monotonic() + patience
        while True:
            with self._try_maintenance() as is_held:
                if is_held:
                    yield
                    return
            if time.monotonic() >= deadline:
                raise BusyError("a gc, a purge, a check or a backup is running; try again later")
            time.sleep(0.05)

    @contextmanager
    def translated_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            ours = self.translate(error.orig if isinstance(error, sa.exc.DBAPIError) else error)
            if ours is None:
                raise
            raise ours from error

    def compile(self, statement: sa.ClauseElement) -> _Compiled:
        if (known := self._compiled.get(statement)) is None:
            compiled = statement.compile(self.engine)
            constants = compiled.construct_params(_check=False)  # type: ignore[call-arg]
            known = self._compiled[statement] = _Compiled(str(compiled), dict(constants or {}))
        return known

    def close(self) -> None:
        self.engine.dispose()

    # Pieces of SQL, as templates for `str.format`.
    setup_sql: str
    snapshot_sql: str
    placeholder: str
    among: str
    spread: str
    among_rows: str
    staged_among: str
    listed: str
    probing: str  # FROM and WHERE that look up the rows of a table for each outer row.
    this_revision: str

    @abstractmethod
    def search(self) -> AbstractContextManager[Connection]:
        """Open a connection for a search. Exceeding the query time limit raises LimitError."""

    @abstractmethod
    def like(self, pattern: str) -> tuple[str, str]:
        """Return this dialect's operator and pattern for a case-sensitive LIKE.

        In `pattern`, a backslash is the escape character.
        """

    @abstractmethod
    def insert_texts(self, connection: Connection, table: sa.Table, rows: Sequence[Row]) -> None:
        """Insert rows of text.

        If `table.info["replaces"]` is set, replace rows with the same key.
        """

    @abstractmethod
    def write(self, lock_keys: Collection[str]) -> AbstractContextManager[Connection]:
        """Open a write transaction that excludes other writers at or under the lock keys."""

    @abstractmethod
    def put_rows(
        self, connection: Connection, table: sa.Table, rows: Sequence[dict[str, Any]]
    ) -> None:
        """Insert or replace rows, whose JSON columns are given as text.

        Rows get ThisRevision as their revision, unless they are staged.
        """

    @abstractmethod
    def writers(self, connection: Connection, path: str) -> set[str]:
        """Return ids for the writes in progress under `path` that may commit behind later ones."""

    @abstractmethod
    def wait_for_writers(self, connection: Connection, path: str) -> bool:
        """Wait for the writes in progress under `path` to end, without blocking new ones.

        Returns True if the writes that were in progress elsewhere have ended too.
        """

    @abstractmethod
    def _try_maintenance(self) -> AbstractContextManager[bool]: ...

    @abstractmethod
    def try_deriving(self) -> AbstractContextManager[bool]:
        """Take the lock on the derived index if it is free, and yield whether it was."""

    @abstractmethod
    def give_way(self, connection: Connection) -> None:
        """Make a write raise UnavailableError, rather than wait for another writer's rows."""

    @abstractmethod
    def confirm_maintenance(self) -> None:
        """Raise UnavailableError if the caller has lost the maintenance lock that it took."""

    @abstractmethod
    def names(self, chunks: str) -> list[str]:
        """Return strings that tell this database from a copy of it that uses the same `chunks`."""

    @abstractmethod
    def verify(self) -> None:
        """Raise CorruptionError if the database can tell that its own pages are damaged."""

    @abstractmethod
    def scrub(self) -> None:
        """Erase deleted rows from the database's files, as far as is possible while serving."""

    @abstractmethod
    def after_loading(self, connection: sa.Connection, revision: int) -> None:
        """Reset the id sequences after rows were copied in. New revisions follow `revision`."""

    @abstractmethod
    def is_broken(self, driver: Any) -> bool: ...

    @abstractmethod
    def translate(self, error: BaseException | None) -> ZarrbaseError | None:
        """Return the zarrbase error for a database failure, or None for any other exception."""
