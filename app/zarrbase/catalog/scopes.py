"""Which tree a request means, and whether that tree can be read whole."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from cachetools import LRUCache

from zarrbase import limits
from zarrbase.catalog import trees
from zarrbase.catalog.access import READ, Rights
from zarrbase.catalog.database import (
    Among,
    Connection,
    Database,
    as_list,
    bounds_of,
    time_of,
    time_text,
)
from zarrbase.catalog.schema import (
    catalog,
    entries,
    erasures,
    past_entries,
    revisions,
    tags,
    transactions,
)
from zarrbase.catalog.tokens import User
from zarrbase.catalog.trees import Tree
from zarrbase.errors import ExpiredError, InvalidError, NoMomentError
from zarrbase.formats import keys, moments

LATEST = sa.select(sa.func.coalesce(sa.func.max(revisions.c.id), 0))
HORIZON = sa.select(catalog.c.horizon)
AT_TIME = (
    sa.select(revisions.c.id)
    .where(revisions.c.time <= sa.bindparam("time"))
    .order_by(revisions.c.time.desc(), revisions.c.id.desc())
    .limit(1)
)
_OLDEST = (
    sa.select(revisions.c.id, revisions.c.time)
    .where(revisions.c.id >= HORIZON.scalar_subquery())
    .order_by(revisions.c.id)
    .limit(1)
)
_COVERS = Among(tags.c.path, sa.bindparam("paths"))
_IS_NAMED = tags.c.name == sa.bindparam("name")
_NEAREST_TAG = sa.select(tags.c.revision).where(_COVERS, _IS_NAMED).order_by(tags.c.path.desc())
_ANY_TAG = sa.select(tags.c.path).where(_IS_NAMED).order_by(tags.c.path).limit(1)
# A revision may have changed keys under the folder whose parameters come from `bounds_of`.
OVERLAPS = sa.and_(
    revisions.c.last_key >= sa.bindparam("low"), revisions.c.first_key < sa.bindparam("high")
)
_HAS_TAG = sa.exists().where(_COVERS, tags.c.revision == trees.AS_OF)
_IS_KEPT = sa.select((catalog.c.horizon <= trees.AS_OF) | _HAS_TAG)
_IS_TAGGED_OR_UNTOUCHED = sa.select(
    _HAS_TAG | ~sa.exists().where(revisions.c.id > trees.AS_OF, OVERLAPS)
)
_CHANGED = sa.select(
    sa.or_(
        *(
            sa.exists().where(
                trees.is_inside(column.table),
                column > sa.bindparam("first"),
                column <= sa.bindparam("last"),
            )
            for column in (entries.c.revision, past_entries.c.revision, past_entries.c.replaced_by)
        )
    )
)
_ERASED = sa.select(erasures.c.path).where(
    erasures.c.since <= trees.AS_OF, erasures.c.until > trees.AS_OF
)
_CLOCK_SKEW = timedelta(minutes=5)
_TRANSACTION = sa.select(
    *transactions.c["path", "base", "message", "ended"],
).where(transactions.c.id == trees.TRANSACTION, transactions.c.author_id == sa.bindparam("user"))

# Up to which revision every write under a path is known to have ended. That never goes back.
_settled = LRUCache[tuple[Database, str], int](10_000)
_settled_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Scope:
    """The present, unless it names a moment or one of the user's transactions."""

    user: User
    as_of: str | None = None
    transaction: str | None = None


@dataclass(frozen=True, slots=True)
class Transaction:
    path: str
    base: int
    message: str | None
    ended: bool


@contextmanager
def looking(
    database: Database, scope: Scope, folder: str, wanted: Collection[str] = ()
) -> Iterator[Tree]:
    """The tree for reading under `folder`, or just the `wanted` keys there.

    Raises AccessError, NoMomentError or ExpiredError. It is checked again afterwards, so that rows
    which went during the reading are not missed.
    """
    rights = scope.user.rights
    if wanted:
        folders = rights.require_keys(READ, wanted)
    else:
        rights.require(READ, folder)
        folders = [folder]
    with database.read() as connection:
        present = Tree(
            connection, unproven=scope.user.proof(READ, folders) if scope.user.is_recalled else {}
        )
        if scope.transaction is not None or scope.as_of is not None:
            present.prove()
        if scope.transaction is not None:
            base = open_transaction(connection, scope, folder).base
            try:
                yield trees.pending(connection, scope.transaction, base)
            finally:
                open_transaction(connection, scope, folder)
                _check_not_purged(connection, base, wanted or [folder])
        elif scope.as_of is not None:
            revision = resolve(connection, rights, scope.as_of, folder)
            if rights.is_guest and not _is_shown(connection, revision, folder):
                rights.require_member("reading a moment that has no tag")
            try:
                yield trees.past(connection, revision)
            finally:
                check_kept(connection, revision, folder, wanted)
        else:
            try:
                yield present
            finally:
                present.prove()


def pin(database: Database, rights: Rights, as_of: str | None, path: str) -> int:
    """The revision for a moment, or the latest. What it holds under `path` will never change."""
    rights.require(READ, path := keys.clean_path(path))
    with database.read() as connection:
        return resolve(connection, rights, as_of, path)


def resolve(connection: Connection, rights: Rights, as_of: str | None, path: str) -> int:
    """As `pin`. It waits for writers, so the caller must not be one."""
    match None if as_of is None else moments.parse(as_of):
        case None:
            revision: int = connection.value(LATEST)
        case int(revision):
            check_kept(connection, revision, path)
        case datetime() as time:
            revision = _at_time(connection, time if time.tzinfo else time.replace(tzinfo=UTC))
        case str(name):
            revision = _tagged(connection, rights, name, path)
    _settle(connection, revision, path)
    return revision


def check_kept(
    connection: Connection, revision: int, path: str, wanted: Collection[str] = ()
) -> None:
    """Raise ExpiredError unless all that lay under `path` at `revision` is kept."""
    if not connection.value(_IS_KEPT, as_of=revision, paths=as_list(keys.lineage_of(path))):
        raise _expired(connection, f"revision {revision}")
    _check_not_purged(connection, revision, wanted or [path])


def has_changed(connection: Connection, path: str, first: int, last: int) -> bool:
    """Whether any key under `path` changed after one revision, up to another."""
    return bool(connection.value(_CHANGED, first=first, last=last, **bounds_of(path)))


def _is_shown(connection: Connection, revision: int, path: str) -> bool:
    """To guests: the folder has a tag at this revision, or is still as it was."""
    asked = {"as_of": revision, "paths": as_list(keys.lineage_of(path)), **bounds_of(path)}
    is_plainly = connection.value(_IS_TAGGED_OR_UNTOUCHED, **asked)
    return is_plainly or not has_changed(connection, path, revision, 1 << 62)


def _check_not_purged(connection: Connection, revision: int, wanted: Collection[str]) -> None:
    erased = {path for (path,) in connection.rows(_ERASED, as_of=revision)}
    for name in wanted if erased else ():
        for path in erased.intersection(keys.lineage_of(name)):
            raise ExpiredError(f"what was at {path} in revision {revision} has been purged")


def find_transaction(connection: Connection, scope: Scope) -> Transaction:
    for row in connection.rows(_TRANSACTION, transaction=scope.transaction, user=scope.user.id):
        return Transaction(*row)
    raise ExpiredError(
        "the transaction has ended, or is not yours; one ends with its block, after "
        f"{limits.IDLE_TRANSACTION_DAYS} days without a write, and by a purge"
    )


def open_transaction(connection: Connection, scope: Scope, folder: str | None) -> Transaction:
    """Raises ExpiredError if it has ended, and InvalidError if `folder` is not in it."""
    found = find_transaction(connection, scope)
    if found.ended:
        raise ExpiredError(f"the transaction at {found.path or '/'} has ended, and stored nothing")
    if folder is not None and not keys.is_within(folder, found.path):
        raise InvalidError(f"the transaction covers {found.path}, and not {folder or '/'}")
    return found


def _at_time(connection: Connection, time: datetime) -> int:
    if time > datetime.now(UTC) + _CLOCK_SKEW:
        raise NoMomentError(f"{time.isoformat()} has not come yet")
    try:
        revision: int | None = connection.value(AT_TIME, time=time_text(time))
    except OverflowError:
        raise InvalidError(f"{time} is out of the range of times") from None
    if revision is None or revision < connection.value(HORIZON):
        raise _expired(connection, time.isoformat())
    return revision


def _tagged(connection: Connection, rights: Rights, name: str, path: str) -> int:
    revision = connection.value(_NEAREST_TAG, name=name, paths=as_list(keys.lineage_of(path)))
    if revision is None:
        other = connection.value(_ANY_TAG, name=name)
        hint = f"; there is one on {other}" if other is not None and rights.can(READ, other) else ""
        raise NoMomentError(f"there is no tag {name!r} on {path or '/'} or above it{hint}")
    return int(revision)


def _expired(connection: Connection, what: str) -> ExpiredError:
    for revision, time in connection.rows(_OLDEST):
        start = f"revision {revision}, at {time_of(time).isoformat(timespec='seconds')}"
        return ExpiredError(f"{what} is older than the history, which starts with {start}")
    return ExpiredError(f"there is no history at {what}, since nothing has been written yet")


def _settle(connection: Connection, revision: int, path: str) -> None:
    """A write with a lower number may still be under way, since commits land in any order."""
    database = connection.database
    with _settled_lock:
        if any(_settled.get((database, above), -1) >= revision for above in keys.lineage_of(path)):
            return
    latest = connection.value(LATEST)
    if revision > latest:
        raise NoMomentError(f"there is no revision {revision} yet; the latest is {latest}")
    is_everywhere = database.wait_for_writers(connection, path)
    with _settled_lock:
        _settled[database, "" if is_everywhere else path] = latest
