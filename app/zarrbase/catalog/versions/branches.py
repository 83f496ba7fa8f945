"""Starts, lists and deletes branches, and moves their bases.

A branch is a version of a folder on the main line, its base, with the branch's own rows on top. So
starting one copies nothing.
"""

from contextlib import suppress
from dataclasses import replace

import sqlalchemy as sa

from zarrbase.catalog.auth.access import ADMIN, READ, WRITE, Rights
from zarrbase.catalog.db import database as db
from zarrbase.catalog.db.database import Connection, Database
from zarrbase.catalog.db.schema import (
    ALWAYS,
    branch_bases,
    branch_entries,
    branches,
    by_revision,
    transactions,
    users,
)
from zarrbase.catalog.db.schema import revisions as log
from zarrbase.catalog.read import branches as lookup
from zarrbase.catalog.read import listings, retention, scopes, trees
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.trees import BRANCH_ID
from zarrbase.catalog.versions import moves
from zarrbase.catalog.write import idempotency, revisions
from zarrbase.catalog.write.dead_ranges import note_dead_ranges
from zarrbase.catalog.write.drafts import THIS_REVISION, Draft
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.errors import ExistsError, InvalidError, NoNodeError, NoVersionError, UnavailableError
from zarrbase.formats import keys, versions
from zarrbase.formats.wire.reports import Branch

_base, _always = branch_bases.c, sa.literal_column(str(ALWAYS), sa.BigInteger)
_BRANCHES = (
    sa.select(*branches.c["path", "name", "id"], _base.revision, branches.c.time)
    .add_columns(users.c.name, branches.c.message)
    .join_from(branches, branch_bases, (_base.branch == branches.c.id) & (_base.until == _always))
    .join(users, users.c.id == branches.c.author_id)
)
_ONE = _BRANCHES.where(branches.c.id == BRANCH_ID)
_AROUND = _BRANCHES.where(db.is_around(branches.c.path)).order_by(branches.c.id)
_SAME_NAME = _AROUND.where(branches.c.name == sa.bindparam("wanted"))
_START = [
    branches.insert().from_select(
        branches.c.keys(),
        sa.select(*log.c["id", "path", "branch_name", "time", "author_id", "message"]).where(
            log.c.id == BRANCH_ID
        ),
    ),
    log.update().where(log.c.id == BRANCH_ID).values(branch=BRANCH_ID, branch_name=None),
]
_IS_OWN = (branch_entries.c.branch == BRANCH_ID) & by_revision(branch_entries)
_REBASE = [
    branch_entries.update()
    .where(_IS_OWN, branch_entries.c.replaced_by == _always)
    .values(replaced_by=THIS_REVISION),
    branch_bases.update()
    .where(_base.branch == BRANCH_ID, _base.until == _always)
    .values(until=THIS_REVISION),
    branch_bases.insert().values(
        branch=BRANCH_ID,
        until=_always,
        since=THIS_REVISION,
        revision=trees.AS_OF,
        low=sa.bindparam("prefix"),
    ),
]
_DROP = [
    note_dead_ranges(branch_entries, _IS_OWN),
    branch_entries.delete().where(_IS_OWN),
    branch_bases.delete().where(_base.branch == BRANCH_ID),
    branches.delete().where(branches.c.id == BRANCH_ID),
    transactions.update().where(transactions.c.branch == BRANCH_ID).values(ended=sa.true()),
]


def start(database: Database, origin: Origin, path: str, name: str, as_of: str | None) -> Branch:
    """Start a branch from the present, or from the version `as_of`.

    Raises NoNodeError if the folder is empty, and ExistsError if the name is taken.
    """
    path, name = keys.clean_path(path), versions.check_tag_name(name, "branch")
    origin.author.rights.require(WRITE, path)
    if name == "main":
        raise InvalidError("a branch cannot be named 'main', which means the main line")
    base = scopes.pin(database, Scope(origin.author, as_of), path)

    def work(draft: Draft) -> None:
        # gc moves the retention cutoff while no one writes, so it cannot miss this branch.
        if as_of is None and base < draft.connection.value(retention.CUTOFF):
            raise UnavailableError("gc ran while the branch was starting; try again")
        retention.check_kept(connection := draft.connection, base, path)
        if listings.is_empty(then := trees.past(connection, base), path):
            raise NoNodeError(f"there is nothing to branch at {path!r} in revision {base}")
        if array := moves.array_above(then, path):
            raise InvalidError(f"{path} is a part of the array {array}; branch that as a whole")
        # With one name on nested folders, a key could be on either branch.
        for other, *_ in connection.rows(_SAME_NAME, wanted=name, **db.surroundings_of(path)):
            raise ExistsError(f"{other or '/'} has a branch {name!r} already; choose another name")
        for statement in _START:
            connection.run(statement, branch_id=draft.revision)
        rebase(draft, draft.revision, path, base)

    plan = replace(Plan.of_folder("branch", path, base), branch_name=name)
    made = revisions.commit(database, origin, plan, ("branch", path, name, as_of), work)
    with database.read() as connection:
        return get(connection, path, str(made))


def delete(database: Database, origin: Origin, path: str, name: str) -> Branch:
    """Delete a branch, with any changes that were not merged. Raises NoVersionError."""
    (rights := origin.author.rights).require(WRITE, path := keys.clean_path(path))

    def work(connection: Connection) -> Branch:
        if (found := get(connection, path, name)).author != rights.name:
            rights.require(ADMIN, path)
        drop(connection, found.id)
        return found

    lock = lookup.lock_key_of(0)
    with suppress(NoVersionError):  # A repeated request finds no branch, and gets its first reply.
        lock = lookup.lock_key_of(lookup.id_of(database, name, path))
    return idempotency.once(
        database, origin, lock, ("delete branch", path, name), Branch, work, path
    )


def drop(connection: Connection, branch: int) -> None:
    """Delete a branch's rows. The write must exclude the branch's writers."""
    for statement in _DROP:
        connection.run(statement, branch_id=branch)


def rebase(draft: Draft, branch: int, path: str, base: int) -> None:
    """Make a branch show the main line's revision `base`, with no changes of its own."""
    for statement in _REBASE:
        draft.connection.run(statement, branch_id=branch, as_of=base, prefix=keys.prefix_of(path))


def list_branches(
    database: Database, rights: Rights, path: str, after: str, limit: int
) -> Page[Branch]:
    """List the branches on `path`, above it and under it, the oldest first."""
    rights.require_member("the list of branches")
    roots, first = rights.roots(keys.clean_path(path)), after and listings.revision_in(after)
    with database.read() as connection:
        seen = {one.id: one for root in roots for one in around(connection, root)}
    # A branch above the caller's folder covers it, but its message may describe other folders.
    found = [
        one if rights.can(READ, one.path) else replace(one, message=None)
        for number, one in sorted(seen.items())
        if number > (first or 0)
    ]
    return Page(found[:limit], str(found[limit - 1].id) if len(found) > limit else None)


def describe(database: Database, rights: Rights, path: str, name: str) -> Branch:
    """Return the branch of this name that covers `path`. Raises NoVersionError."""
    rights.require_member("reading a branch")
    rights.roots(path := keys.clean_path(path))
    with database.read() as connection:
        found = _covering(connection, path, name)
    return found if rights.can(READ, found.path) else replace(found, message=None)


def around(connection: Connection, path: str) -> list[Branch]:
    return list(map(_branch, connection.rows(_AROUND, **db.surroundings_of(path))))


def get(connection: Connection, path: str, name: str) -> Branch:
    """Return the branch with this name or id on exactly `path`. Raises InvalidError."""
    if (found := _covering(connection, path, name)).path != path:
        raise InvalidError(f"the branch {found.name!r} is on {found.path or '/'}; give that path")
    return found


def _covering(connection: Connection, path: str, name: str) -> Branch:
    found = lookup.find(connection, name, path)
    for row in connection.rows(_ONE, branch_id=found.id):
        return _branch(row)
    raise lookup.deleted()


def _branch(row: db.Row) -> Branch:
    path, name, number, base, time, author, message = row
    return Branch(path, name, number, base, db.time_of(time), author, message)
