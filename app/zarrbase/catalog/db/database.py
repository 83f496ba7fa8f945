"""What the catalog needs of a database, and the one place where driver errors become ours."""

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
    """`Among(column, parameter)`: an index finds the column's value in a list from `as_list`."""

    inherit_cache = True


class Spread(FunctionElement[bool]):
    """As Among, for a value that no index holds: the list is hashed, and each row tested."""

    inherit_cache = True


class StagedAmong(FunctionElement[bool]):
    """`StagedAmong(transaction, keys)`: the row of `staged_entries` is for one of these keys."""

    inherit_cache = True


@compiles(Among)
@compiles(Spread)
@compiles(StagedAmong)
def _membership(element: FunctionElement[bool], compiler: SQLCompiler, **options: Any) -> str:
    dialect = _DIALECTS[compiler.dialect.name]
    templates = {Among: dialect.among, Spread: dialect.spread, StagedAmong: dialect.staged_among}
    template = templates[type(element)]
    return template.format(*(compiler.process(clause, **options) for clause in element.clauses))


class ThisRevision(FunctionElement[int]):
    """The id of the revision that this transaction has added, with no round trip to learn it."""

    inherit_cache = True
    type = sa.BigInteger()


@compiles(ThisRevision)
def _this_revision(_element: ThisRevision, compiler: SQLCompiler, **_options: Any) -> str:
    return _DIALECTS[compiler.dialect.name].this_revision


class ConstraintError(ConflictError):
    """A row would break a constraint, such as a unique column."""

    code = "constraint"


def as_list(items: Collection[str]) -> str:
    """Any number of texts as one parameter."""
    return msgspec.json.encode(list(items)).decode()


def is_under(key: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """`key` lies in the folder whose parameters come from `bounds_of`."""
    return sa.and_(key >= sa.bindparam("low"), key < sa.bindparam("high"))


def is_within(path: sa.ColumnElement[str], folder: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """As `keys.is_within`, for two columns."""
    return (folder == "") | (path == folder) | ((path > folder + "/") & (path < folder + "0"))


def bounds_of(path: str) -> dict[str, str]:
    # "0" follows "/". No key is long enough to reach the root's upper bound.
    high = path + "0" if path else "\U0010ffff" * (limits.KEY_BYTES // 4 + 1)
    return {"low": keys.prefix_of(path), "high": high}


def is_around(folder: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """`folder` is at, above or under the one whose parameters come from `surroundings_of`."""
    return Among(folder, sa.bindparam("paths")) | is_under(folder)


def surroundings_of(path: str) -> dict[str, str]:
    return {"paths": as_list(keys.lineage_of(path)), **bounds_of(path)}


def time_text(instant: datetime) -> str:
    """An instant as a parameter. SQLite compares it as text."""
    return instant.astimezone(UTC).isoformat(" ", "microseconds")


def time_of(value: datetime | str) -> datetime:
    """An instant from a result. SQLite gives text, in UTC."""
    instant = datetime.fromisoformat(value) if isinstance(value, str) else value
    return instant.astimezone(UTC) if instant.tzinfo else instant.replace(tzinfo=UTC)


def too_slow() -> LimitError:
    return LimitError(f"the query is over the limit of {limits.QUERY_SECONDS} seconds; narrow it")


@dataclass(frozen=True, slots=True)
class _Compiled:
    sql: str
    constants: dict[str, Any]


class Promise:
    """The rows of a statement that has been sent. Asking for them waits for it."""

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
        """An error's traceback can keep an unread cursor, which would stop SQLite's next commit."""
        for cursor in self._cursors:
            cursor.close()

    def later(self, statement: sa.ClauseElement, **parameters: Any) -> Promise:
        """As `rows` within a write, with no wait. The promise outlives the write."""
        self._promised.append(Promise(self.run(statement, **parameters)))
        return self._promised[-1]

    def keep_promises(self) -> list[list[Row]]:
        return [promise.rows for promise in self._promised]

    def rows(self, statement: sa.ClauseElement, **parameters: Any) -> list[Row]:
        return list(self.run(statement, **parameters).fetchall())

    def value(self, statement: sa.ClauseElement, **parameters: Any) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = self.rows(statement, **parameters)
        return rows[0][0] if rows else None


class Database(ABC):
    """A pool of connections in autocommit mode. Transactions are begun by hand."""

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
                    # The others will have been cut too, as when Postgres restarts.
                    pooled.invalidate()
                    self.close()
                else:
                    pooled.close()  # Rolls back a transaction that an error has left open.

    @contextmanager
    def setup(self) -> Iterator[sa.Connection]:
        """A transaction of SQLAlchemy's own, for migrations. One server at a time has it."""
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
        """SQLAlchemy's own connection, for whole tables. It streams rows, all from one moment."""
        with self.translated_errors(), self.engine.connect() as connection, ExitStack() as exits:
            connection.exec_driver_sql(self.snapshot_sql)
            # A result that is not read to its end would keep the snapshot open.
            sa.event.listen(
                connection, "after_execute", lambda *given: exits.enter_context(given[-1])
            )
            yield connection.execution_options(yield_per=1000)

    @contextmanager
    def maintenance(self, patience: float = 0) -> Iterator[None]:
        """While it is held, no one else drops history or deletes a blob. Raises BusyError."""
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
    staged_among: str
    listed: str
    this_revision: str

    @abstractmethod
    def search(self) -> AbstractContextManager[Connection]:
        """As `read`, but work past the time limit for a query raises LimitError."""

    @abstractmethod
    def like(self, pattern: str) -> tuple[str, str]:
        """The operator and pattern that match as LIKE does: by case, with a backslash to escape."""

    @abstractmethod
    def insert_texts(self, connection: Connection, table: sa.Table, rows: Sequence[Row]) -> None:
        """Insert rows of text. They replace those with the same key if `table.info` says so."""

    @abstractmethod
    def write(self, lock_keys: Collection[str]) -> AbstractContextManager[Connection]:
        """A transaction during which no one else writes the claimed keys, or under the paths."""

    @abstractmethod
    def put_rows(
        self, connection: Connection, table: sa.Table, rows: Sequence[dict[str, Any]]
    ) -> None:
        """Insert or replace rows; those of `entries` as ThisRevision. JSON is given as text."""

    @abstractmethod
    def wait_for_writers(self, connection: Connection, path: str) -> bool:
        """Outwait the writes under `path` that have begun, without holding up any others.

        True means that those begun anywhere have ended.
        """

    @abstractmethod
    def _try_maintenance(self) -> AbstractContextManager[bool]: ...

    @abstractmethod
    def confirm_maintenance(self) -> None:
        """For the holder of `upkeep`. Raises UnavailableError if it has been lost."""

    @abstractmethod
    def names(self, chunks: str) -> list[str]:
        """Texts that another copy of it would not have, if it were given the same `chunks`."""

    @abstractmethod
    def verify(self) -> None:
        """Raise CorruptionError if the database can tell that its own pages are damaged."""

    @abstractmethod
    def scrub(self) -> None:
        """Remove deleted rows from the database's files, as far as that can be done live."""

    @abstractmethod
    def after_loading(self, connection: sa.Connection, revision: int) -> None:
        """Make new ids follow those of rows that were copied in, and new revisions this one."""

    @abstractmethod
    def is_broken(self, driver: Any) -> bool: ...

    @abstractmethod
    def translate(self, error: BaseException | None) -> ZarrbaseError | None:
        """Our error for a failure of the database, or None for anything else."""
