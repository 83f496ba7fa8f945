"""Resolves which tree a request reads, and checks that it is permitted and still complete."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from cachetools import LRUCache

from zarrbase import limits
from zarrbase.catalog.auth.access import READ, Rights
from zarrbase.catalog.auth.authentication import User
from zarrbase.catalog.db import database as db
from zarrbase.catalog.db.database import Among, Connection, Database
from zarrbase.catalog.db.schema import ALWAYS, entries, past_entries, revisions, tags, transactions
from zarrbase.catalog.read import branches, retention, trees
from zarrbase.catalog.read.trees import Tree
from zarrbase.errors import ExpiredError, InvalidError, NoVersionError
from zarrbase.formats import keys, versions

LATEST = sa.select(sa.func.coalesce(sa.func.max(revisions.c.id), 0))
AT_TIME = (
    sa.select(revisions.c.id)
    .where(revisions.c.time <= sa.bindparam("time"))
    .order_by(revisions.c.time.desc(), revisions.c.id.desc())
    .limit(1)
)
_COVERS = Among(tags.c.path, sa.bindparam("paths"))
_IS_NAMED = tags.c.name == sa.bindparam("name")
TAGGED_AT = sa.func.coalesce(tags.c.renewed, tags.c.time)
_COVERING = sa.select(tags.c.revision, tags.c.path, TAGGED_AT).where(_COVERS)
_NAMED_TAGS = _COVERING.where(_IS_NAMED).order_by(tags.c.path.desc())
_TAGS_AT = _COVERING.where(tags.c.revision == trees.AS_OF)
_ANY_TAG = sa.select(tags.c.path).where(_IS_NAMED).order_by(tags.c.path).limit(1)
# True if a revision may have changed keys in a folder. `bounds_of` gives the parameters.
OVERLAPS = sa.and_(
    revisions.c.last_key >= sa.bindparam("low"), revisions.c.first_key < sa.bindparam("high")
)
# Before the retention cutoff this cannot be known, since gc may have dropped the revision that
# changed the folder.
_IS_UNTOUCHED = sa.select(
    (retention.CUTOFF.scalar_subquery() <= trees.AS_OF)
    & ~sa.exists().where(revisions.c.id > trees.AS_OF, OVERLAPS, trees.MAIN.made)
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
_CLOCK_SKEW = timedelta(minutes=5)
_TRANSACTION = sa.select(
    *transactions.c["path", "base", "message", "ended", "branch"],
).where(transactions.c.id == trees.TRANSACTION, transactions.c.author_id == sa.bindparam("user"))

# For each path, the revision up to which every write under it is known to have ended. That stays
# true, so it can be cached.
_settled = LRUCache[tuple[Database, str], int](10_000)
_settled_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Scope:
    """Who is reading, and what: the present, a version (`as_of`), or one of their transactions.

    `branch` is the name or the id of a branch. A transaction knows its own.
    """

    user: User
    as_of: str | None = None
    transaction: str | None = None
    branch: str | None = None


@dataclass(frozen=True, slots=True)
class Transaction:
    path: str
    base: int
    message: str | None
    ended: bool
    branch: int | None

    def base_tree(self, connection: Connection) -> Tree:
        return trees.of(connection, self.branch, self.base)


@contextmanager
def open_tree(
    database: Database,
    scope: Scope,
    folder: str,
    wanted: Collection[str] = (),
    is_deep: bool = True,
) -> Iterator[Tree]:
    """Open the tree for reading under `folder`, or for reading only the `wanted` keys there.

    With `is_deep=False`, the read looks at the folder's children but not inside them. Raises
    AccessError, NoVersionError or ExpiredError. The tree is checked on exit too, so rows that were
    dropped during the read cause an error rather than an incomplete result.
    """
    rights = scope.user.rights
    if wanted:
        folders = rights.require_keys(READ, wanted)
    else:
        rights.require(READ, folder)
        folders = [folder]
    proof = scope.user.proof(READ, folders) if scope.user.is_cached else {}
    if scope.branch is not None and scope.as_of is scope.transaction is None:
        rights.require_member("reading a branch")
        branch = branches.id_of(database, scope.branch, folder)
        with database.read() as connection:
            unproven = proof and proof | {"branch_folder": folder}
            try:
                yield (tree := replace(trees.of(connection, branch), unproven=unproven))
            finally:
                tree.prove()  # The proof of cached rights checks the branch too.
                if not proof:
                    branches.find(connection, branch, folder)
        return
    with database.read() as connection:
        present = Tree(connection, unproven=proof)
        if scope.transaction is not None or scope.as_of is not None:
            present.prove()
        if scope.transaction is not None:
            found = open_transaction(connection, scope, folder)
            try:
                yield trees.pending(found.base_tree(connection), scope.transaction)
            finally:
                open_transaction(connection, scope, folder)
                retention.check_not_erased(connection, found.base, wanted or [folder])
        elif scope.as_of is not None:
            tree = version_of(connection, scope, folder)
            if rights.is_guest and not _guest_may_read(connection, rights, tree.revision, folder):
                rights.require_member("reading a past version with no shared tag")
            try:
                yield tree
            finally:
                check_whole(tree, folder, wanted if wanted or is_deep else [folder])
        else:
            try:
                yield present
            finally:
                present.prove()


def version_of(connection: Connection, scope: Scope, path: str) -> Tree:
    """Return the tree of the scope's version, or of its line's latest revision.

    What it has under `path` will never change. The caller checks the read role.
    """
    branch = branch_of(connection, scope, path)
    return trees.of(
        connection, branch, resolve(connection, scope.user.rights, scope.as_of, path, branch)
    )


def branch_of(connection: Connection, scope: Scope, path: str) -> int | None:
    """Return the id of the scope's branch, or None for the main line. Guests may read no branch."""
    if scope.branch is None:
        return None
    scope.user.rights.require_member("reading a branch")
    return branches.find(connection, scope.branch, path).id


def check_whole(tree: Tree, path: str, wanted: Collection[str] = ()) -> None:
    """After reading a past tree, raise if gc, a purge or a branch's deletion has taken its rows."""
    if tree.branch is not None:
        branches.find(tree.connection, tree.branch, path)
    retention.check_tree(tree, path, wanted)


def pin(database: Database, scope: Scope, path: str) -> int:
    """Return the revision for the scope's version, or the latest revision if it has none.

    The contents of `path` at that revision will never change.
    """
    scope.user.rights.require(READ, path := keys.clean_path(path))
    with database.read() as connection:
        return version_of(connection, scope, path).revision


def resolve(
    connection: Connection, rights: Rights, as_of: str | None, path: str, branch: int | None = None
) -> int:
    """Resolve a version to a revision, as `pin` does but with no check of the read role.

    It waits for writers, so do not call it inside a write.
    """
    match None if as_of is None else versions.parse(as_of):
        case None:
            revision: int = connection.value(LATEST)
        case int(revision):
            retention.check_tree(trees.of(connection, branch, revision), path, [path])
        case datetime() as time:
            revision = _at_time(connection, time if time.tzinfo else time.replace(tzinfo=UTC))
        case str(name) if branch is None:
            revision = tagged(connection, rights, name, path)
        case _:
            raise InvalidError(
                f"the tag {as_of!r} names a version of the main line, not of a branch"
            )
    if branch is not None and revision < branch:
        raise NoVersionError(f"the branch began in revision {branch}, which is later than {as_of}")
    settle(connection, revision, branches.lock_key_of(branch, path))
    return revision


def has_changed(connection: Connection, path: str, first: int, last: int) -> bool:
    """Whether any key under `path` changed in the revisions (`first`, `last`]."""
    return bool(connection.value(_CHANGED, first=first, last=last, **db.bounds_of(path)))


def _guest_may_read(connection: Connection, rights: Rights, revision: int, path: str) -> bool:
    """Whether a guest may read `path` at `revision`.

    They may if the folder has not changed since, or has a tag at that revision that they may see.
    A share link that was made for a tag may read that tag's revision.
    """
    if revision == rights.as_of or connection.value(
        _IS_UNTOUCHED, as_of=revision, **db.bounds_of(path)
    ):
        return True
    found = connection.rows(_TAGS_AT, as_of=revision, paths=db.as_list(keys.lineage_of(path)))
    is_tagged = any(rights.sees_tag(folder, db.time_of(time)) for _, folder, time in found)
    return is_tagged or not has_changed(connection, path, revision, ALWAYS)


def find_transaction(connection: Connection, scope: Scope) -> Transaction:
    for row in connection.rows(_TRANSACTION, transaction=scope.transaction, user=scope.user.id):
        return Transaction(*row)
    raise ExpiredError(
        "the transaction has ended, or is not yours; a transaction ends with its block, after "
        f"{limits.IDLE_TRANSACTION_DAYS} days without a write, by a purge, and when an admin "
        "aborts it"
    )


def open_transaction(connection: Connection, scope: Scope, folder: str | None) -> Transaction:
    """Return the scope's transaction.

    Raises ExpiredError if it has ended, and InvalidError if `folder` is outside it.
    """
    found = find_transaction(connection, scope)
    if found.ended:
        raise ExpiredError(f"the transaction at {found.path or '/'} has ended, and stored nothing")
    if folder is not None and not keys.is_within(folder, found.path):
        raise InvalidError(f"{folder or '/'} is outside the transaction, which covers {found.path}")
    return found


def _at_time(connection: Connection, time: datetime) -> int:
    if time > datetime.now(UTC) + _CLOCK_SKEW:
        raise NoVersionError(f"{time.isoformat()} is in the future; give an earlier time")
    try:
        revision: int | None = connection.value(AT_TIME, time=db.time_text(time))
    except OverflowError:
        raise InvalidError(f"{time} is out of the range of times") from None
    if revision is None or revision < connection.value(retention.CUTOFF):
        raise retention.too_old(connection, time.isoformat())
    return revision


def tagged(connection: Connection, rights: Rights, name: str, path: str) -> int:
    """Return the revision of the nearest tag with this name on `path` or above it."""
    lineage = db.as_list(keys.lineage_of(path))
    for revision, folder, time in connection.rows(_NAMED_TAGS, name=name, paths=lineage):
        if rights.sees_tag(folder, db.time_of(time)):
            return int(revision)
    other = None if rights.is_guest else connection.value(_ANY_TAG, name=name)
    hint = f"; there is one on {other}" if other is not None and rights.can(READ, other) else ""
    if rights.is_guest:
        hint += "; without a user's token, only tags made while the folder was shared count"
    raise NoVersionError(f"there is no tag {name!r} on {path or '/'} or above it{hint}")


def settle(connection: Connection, revision: int, path: str) -> None:
    """Wait until every write under `path` up to `revision` has ended.

    Revisions can commit out of order, so one with a lower number may still be in progress.
    """
    database = connection.database
    with _settled_lock:
        if any(_settled.get((database, above), -1) >= revision for above in keys.lineage_of(path)):
            return
    latest = connection.value(LATEST)
    if revision > latest:
        raise NoVersionError(f"there is no revision {revision} yet; the latest is {latest}")
    is_everywhere = database.wait_for_writers(connection, path)
    with _settled_lock:
        _settled[database, "" if is_everywhere else path] = latest
