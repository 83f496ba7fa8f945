"""Builds queries over the tree of keys: the present, a past version, or a transaction's view.

Each of these trees is a union of sources, on the main line or on a branch, so one query serves all.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog.auth.authentication import TOKEN_USER_ID
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import (
    Among,
    Connection,
    Promise,
    Row,
    StagedAmong,
    is_under,
    is_within,
)
from zarrbase.catalog.db.schema import branch_entries, entries, past_entries, staged_entries
from zarrbase.errors import AccessError

type Condition = sa.ColumnElement[bool]
type Filter = Callable[[sa.Table], Condition]
type Sources = tuple["Source", ...]

AS_OF = sa.bindparam("as_of", type_=sa.BigInteger)
TRANSACTION = sa.bindparam("transaction", type_=sa.Text)
IS_STAGED_AND_LISTED = StagedAmong(TRANSACTION, sa.bindparam("keys"))
BRANCH_ID = sa.bindparam("branch_id", type_=sa.BigInteger)
NOW = schema.ALWAYS - 1  # As a revision, this stands for the present.
ONE = sa.literal_column("1", sa.Integer)
# True if the branch exists, and covers the folder `branch_folder`.
BRANCH_COVERS = sa.exists().where(
    schema.branches.c.id == BRANCH_ID,
    is_within(sa.bindparam("branch_folder", type_=sa.Text), schema.branches.c.path),
)


class StaleRights(AccessError):
    """The cached rights are out of date. Look the user up again, and repeat the read."""


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """Some rows of a table. No key is in two sources of one tree."""

    table: sa.Table
    conditions: tuple[Condition, ...] = ()

    def select(self, names: Iterable[str], where: Filter) -> sa.Select[*tuple[Any, ...]]:
        columns = (self.table.c[name] for name in names)
        if self is STAGED and where is is_listed:
            return sa.select(*columns).where(IS_STAGED_AND_LISTED, ~staged_entries.c.deleted)
        return sa.select(*columns).where(*self.conditions, where(self.table))

    def where(self, *conditions: Condition) -> Source:
        return Source(self.table, (*self.conditions, *conditions))


@dataclass(frozen=True, slots=True, eq=False)
class Line:
    """Where the rows of the main line, or of a branch, are.

    `present`, `past` and `pending` are its trees. Each row of `added` was written by its
    `revision`, and each row of `removed` was replaced or deleted by its `replaced_by`. `made`
    selects the line's own rows of `revisions`.
    """

    present: Sources
    past: Sources
    pending: Sources
    added: Sources
    removed: Source
    made: Condition


def version(revision: sa.ColumnElement[int]) -> tuple[Source, Source]:
    """Return the sources of the main line at a revision: the unchanged rows, and the replaced."""
    past = past_entries.c
    return (
        Source(entries, (entries.c.revision <= revision,)),
        Source(past_entries, (past.revision <= revision, past.replaced_by > revision)),
    )


def base_at(revision: sa.ColumnElement[int]) -> sa.ScalarSelect[int]:
    """Select the revision of the main line that a branch was based on at one of its revisions."""
    base = schema.branch_bases.c
    covers = base.branch == BRANCH_ID, base.until > revision, base.since <= revision
    return sa.select(base.revision).where(*covers).scalar_subquery()


def _is_on_branch(table: sa.FromClause) -> tuple[Condition, ...]:
    own = table.c
    return own.branch == BRANCH_ID, own.replaced_by > AS_OF, own.revision <= AS_OF, ~own.inherited


def _unless_on_branch(source: Source) -> Source:
    own = branch_entries.alias()
    hit = sa.select(own.c.deleted).where(own.c.key == source.table.c.key, *_is_on_branch(own))
    return source.where(hit.limit(ONE).scalar_subquery().is_(None))


def _unless_staged(source: Source) -> Source:
    staged = staged_entries.alias()
    # A scalar subquery forces one probe for each row. Otherwise the planner might hash every staged
    # row.
    hit = sa.select(staged.c.deleted).where(
        staged.c.transaction_id == TRANSACTION, staged.c.key == source.table.c.key
    )
    return source.where(hit.scalar_subquery().is_(None))


UNCHANGED, REPLACED = version(AS_OF)
STAGED = Source(
    staged_entries, (staged_entries.c.transaction_id == TRANSACTION, ~staged_entries.c.deleted)
)
PRESENT: Sources = (Source(entries),)
PAST: Sources = (UNCHANGED, REPLACED)
MAIN = Line(
    PRESENT,
    PAST,
    (*map(_unless_staged, PAST), STAGED),
    (Source(entries), Source(past_entries)),
    Source(past_entries),
    schema.revisions.c.branch.is_(None),
)

# The base is found by the statement that reads it, so a merge cannot move it during the read.
BASE = base_at(AS_OF)
_values = Source(branch_entries, (~branch_entries.c.deleted,))
_written = _values.where(branch_entries.c.branch == BRANCH_ID)
_on_branch = (*map(_unless_on_branch, version(BASE)), _values.where(*_is_on_branch(branch_entries)))
_rebases = sa.select(schema.branch_bases.c.since).where(schema.branch_bases.c.branch == BRANCH_ID)
BRANCH = Line(
    _on_branch,
    _on_branch,
    (*map(_unless_staged, _on_branch), STAGED),
    (_written.where(~branch_entries.c.inherited),),
    _written,
    # Merges and purges are revisions of the main line that change the branch too.
    (schema.revisions.c.id >= BRANCH_ID)
    & (
        (schema.revisions.c.branch == BRANCH_ID)
        | schema.revisions.c.id.in_(_rebases)
        | (schema.revisions.c.action == "purge")
    ),
)


@dataclass(frozen=True, slots=True)
class Tree:
    """A connection that sees one tree."""

    connection: Connection
    sources: Sources = PRESENT
    parameters: Mapping[str, Any] = field(default_factory=dict)
    unproven: dict[str, Any] = field(default_factory=dict)  # A `User.proof`, until it is checked.

    @property
    def branch(self) -> int | None:
        return self.parameters.get("branch_id")

    @property
    def line(self) -> Line:
        return MAIN if self.branch is None else BRANCH

    @property
    def revision(self) -> int:
        """The revision that the tree shows, which is NOW for the present."""
        return int(self.parameters.get("as_of", NOW))

    @property
    def is_present(self) -> bool:
        return self.revision == NOW

    def at(self, revision: int) -> Tree:
        """Return the same line's tree at another revision, or at NOW."""
        return of(self.connection, self.branch, revision)

    def run(self, build: Callable[[Sources], sa.ClauseElement], **parameters: Any) -> Any:
        """Run the statement that `build` makes. `build` is called once for each kind of tree."""
        statement = _built(build, self.sources)
        return self.connection.run(statement, **self.parameters, **parameters)

    def later(self, build: Callable[[Sources], sa.ClauseElement], **parameters: Any) -> Promise:
        return self.connection.later(_built(build, self.sources), **self.parameters, **parameters)

    def rows(self, build: Callable[[Sources], sa.ClauseElement], **parameters: Any) -> list[Row]:
        return list(self.run(build, **parameters).fetchall())

    def proven_rows(self, build: Callable[[Sources], sa.ClauseElement], **given: Any) -> list[Row]:
        """Return the rows of a statement, and recheck cached rights in the same round trip.

        The rows are unordered, and their first column must never be NULL. Raises StaleRights.
        """
        if not self.unproven:
            return self.rows(build, **given)
        rows = self.rows(_proving(build), **self.unproven, **given)
        self._accept(rows[0][0])
        return [row[1:] for row in rows if row[1] is not None]

    def prove(self) -> None:
        """Raise StaleRights if the reader's token, or a grant that it needs, no longer exists."""
        if self.unproven:
            self._accept(self.rows(_token_user, **self.unproven)[0][0])

    def _accept(self, user: int | None) -> None:
        if user is None:
            raise StaleRights
        self.unproven.clear()


def past(connection: Connection, revision: int, sources: Sources = PAST) -> Tree:
    return Tree(connection, sources, {"as_of": revision})


def of(connection: Connection, branch: int | None, revision: int = NOW) -> Tree:
    """Return the tree of a branch, or of the main line if `branch` is None."""
    if branch is not None:
        return Tree(connection, BRANCH.past, {"as_of": revision, "branch_id": branch})
    return Tree(connection) if revision == NOW else past(connection, revision)


def pending(base: Tree, transaction: str) -> Tree:
    return Tree(base.connection, base.line.pending, {**base.parameters, "transaction": transaction})


def rows_of(sources: Sources, names: Iterable[str], where: Filter) -> sa.Subquery:
    names = list(names)
    return union(source.select(names, where) for source in sources)


def first_of(sources: Sources, names: Iterable[str], where: Filter, limit: Any) -> sa.Subquery:
    """The first rows in the order of their keys. No source is read past `limit` rows."""
    names = list(names)
    found = union(
        sa.select(source.select(names, where).order_by(source.table.c.key).limit(limit).subquery())
        for source in sources
    )
    return sa.select(found).order_by(found.c.key).limit(limit).subquery()


def union(selects: Iterable[sa.Select[*tuple[Any, ...]]]) -> sa.Subquery:
    first, *others = selects
    return (sa.union_all(first, *others) if others else first).subquery()


def is_listed(table: sa.Table) -> Condition:
    """Build the condition that the key is in the parameter `keys`, a list from `as_list`."""
    return Among(table.c.key, sa.bindparam("keys"))


def is_any(_: sa.Table) -> Condition:
    return sa.true()


def is_inside(table: sa.Table) -> Condition:
    return is_under(table.c.key)


def is_document_inside(table: sa.Table) -> Condition:
    return sa.and_(is_under(table.c.key), table.c.text.is_not(None))


def _token_user(sources: Sources) -> sa.Select[int]:
    """Select the token's user, or NULL if the token, a grant or the branch no longer exists."""
    user = TOKEN_USER_ID if sources is PRESENT else sa.case((BRANCH_COVERS, TOKEN_USER_ID))
    return sa.select(user.label("holder"))


@cache
def _proving(build: Callable[[Sources], Any]) -> Callable[[Sources], sa.ClauseElement]:
    def with_user(sources: Sources) -> sa.ClauseElement:
        user, found = _token_user(sources).subquery(), build(sources).subquery()
        return sa.select(user, found).outerjoin_from(user, found, sa.true())

    return with_user


@cache
def _built(build: Callable[[Sources], sa.ClauseElement], sources: Sources) -> sa.ClauseElement:
    return build(sources)
