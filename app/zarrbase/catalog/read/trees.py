"""Builds queries over the tree of keys: the present, a past version, or a transaction's view.

Each of these trees is a union of sources, so one query serves all three.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog.auth.authentication import TOKEN_USER_ID
from zarrbase.catalog.db.database import Among, Connection, Row, StagedAmong, is_under
from zarrbase.catalog.db.schema import entries, past_entries, staged_entries
from zarrbase.errors import AccessError

type Condition = sa.ColumnElement[bool]
type Filter = Callable[[sa.Table], Condition]
type Sources = tuple["Source", ...]

AS_OF = sa.bindparam("as_of", type_=sa.BigInteger)
TRANSACTION = sa.bindparam("transaction", type_=sa.Text)
IS_STAGED_AND_LISTED = StagedAmong(TRANSACTION, sa.bindparam("keys"))
_TOKEN_USER = sa.select(TOKEN_USER_ID.label("holder"))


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


def _unless_staged(source: Source) -> Source:
    staged = staged_entries.alias()
    # A scalar subquery forces one probe for each row. Otherwise the planner might hash every staged
    # row.
    hit = sa.select(staged.c.deleted).where(
        staged.c.transaction_id == TRANSACTION, staged.c.key == source.table.c.key
    )
    return Source(source.table, (*source.conditions, hit.scalar_subquery().is_(None)))


UNCHANGED = Source(entries, (entries.c.revision <= AS_OF,))
REPLACED = Source(
    past_entries, (past_entries.c.revision <= AS_OF, past_entries.c.replaced_by > AS_OF)
)
STAGED = Source(
    staged_entries, (staged_entries.c.transaction_id == TRANSACTION, ~staged_entries.c.deleted)
)
PRESENT: Sources = (Source(entries),)
PAST: Sources = (UNCHANGED, REPLACED)
PENDING: Sources = (*map(_unless_staged, PAST), STAGED)


@dataclass(frozen=True, slots=True)
class Tree:
    """A connection that sees one tree."""

    connection: Connection
    sources: Sources = PRESENT
    parameters: Mapping[str, Any] = field(default_factory=dict)
    unproven: dict[str, Any] = field(default_factory=dict)  # A `User.proof`, until it is checked.

    def run(self, build: Callable[[Sources], sa.ClauseElement], **parameters: Any) -> Any:
        """Run the statement that `build` makes. `build` is called once for each kind of tree."""
        statement = _built(build, self.sources)
        return self.connection.run(statement, **self.parameters, **parameters)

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
            self._accept(self.connection.value(_TOKEN_USER, **self.unproven))

    def _accept(self, user: int | None) -> None:
        if user is None:
            raise StaleRights
        self.unproven.clear()


def past(connection: Connection, revision: int, sources: Sources = PAST) -> Tree:
    return Tree(connection, sources, {"as_of": revision})


def pending(connection: Connection, transaction: str, base: int) -> Tree:
    return Tree(connection, PENDING, {"as_of": base, "transaction": transaction})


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


def is_inside(table: sa.Table) -> Condition:
    return is_under(table.c.key)


def is_document_inside(table: sa.Table) -> Condition:
    return sa.and_(is_under(table.c.key), table.c.text.is_not(None))


@cache
def _proving(build: Callable[[Sources], Any]) -> Callable[[Sources], sa.ClauseElement]:
    def with_user(sources: Sources) -> sa.ClauseElement:
        user, found = _TOKEN_USER.subquery(), build(sources).subquery()
        return sa.select(user, found).outerjoin_from(user, found, sa.true())

    return with_user


@cache
def _built(build: Callable[[Sources], sa.ClauseElement], sources: Sources) -> sa.ClauseElement:
    return build(sources)
