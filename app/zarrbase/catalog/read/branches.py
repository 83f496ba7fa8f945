"""Finds the branch that a request names, by its name or its id."""

from dataclasses import dataclass

import sqlalchemy as sa

from zarrbase.catalog.db.database import Among, Connection, Database, as_list
from zarrbase.catalog.db.schema import branches
from zarrbase.catalog.read.trees import BRANCH_ID
from zarrbase.errors import InvalidError, NoVersionError
from zarrbase.formats import keys, versions

_BRANCHES = sa.select(*branches.c["id", "path", "name"])
_BY_ID = _BRANCHES.where(branches.c.id == BRANCH_ID)
_BY_NAME = _BRANCHES.where(
    branches.c.name == sa.bindparam("name"), Among(branches.c.path, sa.bindparam("paths"))
)


@dataclass(frozen=True, slots=True)
class BranchRef:
    id: int
    path: str
    name: str


def find(connection: Connection, branch: str | int, folder: str) -> BranchRef:
    """Return the branch with this name or id that covers `folder`.

    Raises NoVersionError, and not NotFoundError, which zarr would take for an absent key. The
    caller has checked that the user may read `folder`.
    """
    if isinstance(wanted := versions.parse_branch(branch), str):
        for row in connection.rows(_BY_NAME, name=wanted, paths=as_list(keys.lineage_of(folder))):
            return BranchRef(*row)
        raise NoVersionError(f"there is no branch {wanted!r} on {folder or '/'} or above it")
    for row in connection.rows(_BY_ID, branch_id=wanted):
        if not keys.is_within(folder, row[1]):
            raise InvalidError(f"{folder or '/'} is outside the folder that the branch covers")
        return BranchRef(*row)
    raise deleted()


def deleted() -> NoVersionError:
    return NoVersionError("the branch has been deleted, or never existed")


def id_of(database: Database, branch: str, folder: str) -> int:
    """Return a branch's id. An id is taken as it is, so the caller must check it with `find`."""
    if isinstance(wanted := versions.parse_branch(branch), int):
        return wanted
    with database.read() as connection:
        return find(connection, wanted, folder).id


def lock_key_of(branch: int | None, path: str = "") -> str:
    """Return the lock key for a path on a branch, or on the main line if `branch` is None.

    No real key can lie in a branch's folder of locks, so its writers wait only for each other.
    """
    return path if branch is None else keys.join(f"\x01branch {branch}", path)
