"""Checks whether a folder can still be read at a past revision, and explains why if it cannot."""

from collections.abc import Collection

import sqlalchemy as sa

from zarrbase.catalog.db import database as db
from zarrbase.catalog.db.database import Among, Connection
from zarrbase.catalog.db.schema import (
    branch_bases,
    branches,
    catalog,
    erasures,
    revisions,
    tags,
    thinnings,
    transactions,
)
from zarrbase.catalog.read.trees import AS_OF, BRANCH_ID, Tree
from zarrbase.errors import ExpiredError
from zarrbase.formats import keys

CUTOFF = sa.select(catalog.c.retention_cutoff)
_PATHS = sa.bindparam("paths", type_=sa.Text)
_OLDEST = (
    sa.select(revisions.c.id, revisions.c.time)
    .where(revisions.c.id >= CUTOFF.scalar_subquery())
    .order_by(revisions.c.id)
    .limit(1)
)
_IS_KEPT = sa.select(
    (catalog.c.retention_cutoff <= AS_OF)
    | sa.exists().where(Among(tags.c.path, _PATHS), tags.c.revision == AS_OF)
    | sa.exists().where(
        Among(transactions.c.path, _PATHS), transactions.c.base == AS_OF, ~transactions.c.ended
    )
    | sa.exists().where(
        Among(branches.c.path, _PATHS),
        branch_bases.c.branch == branches.c.id,
        branch_bases.c.revision == AS_OF,
    )
)
_IS_KEPT_ON_BRANCH = sa.select(
    (catalog.c.retention_cutoff <= AS_OF)
    | sa.exists().where(
        transactions.c.branch == BRANCH_ID, transactions.c.base == AS_OF, ~transactions.c.ended
    )
)
_ERASED = sa.select(erasures.c.path).where(erasures.c.since <= AS_OF, erasures.c.until > AS_OF)
_THINNED = sa.union_all(
    *(
        sa.select(thinnings).where(where, thinnings.c.since <= AS_OF, thinnings.c.until > AS_OF)
        for where in (Among(thinnings.c.path, _PATHS), db.is_under(thinnings.c.path))
    )
)


def check_kept(
    connection: Connection, revision: int, path: str, wanted: Collection[str] = ()
) -> None:
    """Raise ExpiredError unless everything under `path` at `revision` is still kept.

    If `wanted` keys or paths are given, purges and thinning elsewhere under `path` are ignored.
    """
    if not connection.value(_IS_KEPT, as_of=revision, paths=db.as_list(keys.lineage_of(path))):
        raise too_old(connection, f"revision {revision}")
    check_not_erased(connection, revision, wanted or [path])
    for array, since, until in thinned(connection, revision, path):
        if not wanted or any(keys.is_within(name, array) for name in wanted):
            raise ExpiredError(
                f"revision {revision} lies within a run of partial writes to {array or '/'}, of "
                f"which only the first and last are kept; use revision {since - 1} or {until}"
            )


def check_tree(tree: Tree, path: str, wanted: Collection[str] = ()) -> None:
    """Do as `check_kept` does, for a past tree of the main line or of a branch."""
    if tree.branch is None:
        check_kept(tree.connection, tree.revision, path, wanted)
    elif tree.connection.value(_IS_KEPT_ON_BRANCH, **tree.parameters):
        check_not_erased(tree.connection, tree.revision, wanted or [path])
    else:
        raise too_old(tree.connection, f"revision {tree.revision}")


def is_kept(connection: Connection, revision: int, path: str, wanted: Collection[str] = ()) -> bool:
    try:
        check_kept(connection, revision, path, wanted)
    except ExpiredError:
        return False
    return True


def check_not_erased(connection: Connection, revision: int, wanted: Collection[str]) -> None:
    erased = {path for (path,) in connection.rows(_ERASED, as_of=revision)}
    if "" in erased:  # The root cannot be purged, so this marks a recovery.
        raise ExpiredError(
            f"revision {revision} is later than the backup from which this catalog was recovered"
        )
    for name in wanted if erased else ():
        for path in erased.intersection(keys.lineage_of(name)):
            raise ExpiredError(f"what was at {path} in revision {revision} has been purged")


def thinned(connection: Connection, revision: int, path: str) -> list[tuple[str, int, int]]:
    """Return (path, since, until) for each array around `path` with a thinned gap at `revision`."""
    return connection.rows(_THINNED, as_of=revision, **db.surroundings_of(path))


def too_old(connection: Connection, what: str) -> ExpiredError:
    for revision, time in connection.rows(_OLDEST):
        start = f"revision {revision}, at {db.time_of(time).isoformat(timespec='seconds')}"
        return ExpiredError(f"{what} is older than the history, which starts with {start}")
    return ExpiredError(f"there is no history at {what}, since nothing has been written yet")
