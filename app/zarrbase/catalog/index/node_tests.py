"""Builds the SQL that tests whether one node matches a query, by probing the index."""

from collections.abc import Collection
from itertools import count

from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Connection, as_list
from zarrbase.catalog.index.paths import Paths, Roots, below, parent
from zarrbase.query import datasets, extents, fields, terms
from zarrbase.query.fields import Field
from zarrbase.query.tree import (
    And,
    Has,
    Inside,
    Is,
    IsDataset,
    Leaf,
    Meets,
    Not,
    Or,
    Query,
    Span,
    Within,
)

_GROUP = Is(fields.KIND, (terms.TEXT + "group",))
_CLOSED = Is(fields.ROOT, (datasets.ALWAYS, datasets.BY_CONVENTION))


def any_row(source: str) -> str:
    # As EXISTS, Postgres could turn this into a scan of a whole field.
    return f"((SELECT 1 {source} LIMIT 1) IS NOT NULL)"


class NodeTests(Paths):
    def __init__(self, connection: Connection, roots: Roots) -> None:
        super().__init__(connection, roots)
        self._aliases = (f"n{number}" for number in count())

    def test(self, query: Query, path: str) -> str:
        """Return a test that the node at `path` matches."""
        match query:
            case And(()) | Or(()):
                return "TRUE" if isinstance(query, And) else "FALSE"
            case And((IsDataset(), *rest)) if rest:
                # A large group that is no dataset must not be searched through.
                others = self.test(And(tuple(rest)), path)
                return f"(CASE WHEN {self._is_dataset(path)} THEN {others} ELSE FALSE END)"
            case And(parts) | Or(parts):
                word = " AND " if isinstance(query, And) else " OR "
                return f"({word.join(self.test(part, path) for part in parts)})"
            case Not(part):
                return f"NOT {self.test(part, path)}"
            case Has():
                return self._has(query, path)
            case Inside(part):
                return self._inside(part, path)
            case IsDataset():
                return self._is_dataset(path)
        return any_row(f"FROM index_rows l WHERE l.path = {path} AND {self._is_met('l', query)}")

    def matching(self, query: Query, paths: Collection[str]) -> list[str]:
        """Return those of the paths whose nodes match."""
        listed = f"SELECT r.value AS path FROM {self.listed(paths, 'r')}"
        source = self.probing(f"({listed}) s", "node_summaries", "w", "w.path = s.path")
        return [
            row[0] for row in self.rows(f"SELECT w.path {source} AND {self.test(query, 'w.path')}")
        ]

    def index_rows_of(self, field: Field, path: str, with_below: bool = False) -> str:
        """Return FROM and WHERE for the index rows `l` of a field in a node, or below it too."""
        if not with_below:
            return f"FROM index_rows l WHERE l.path = {path} AND {self.is_of('l', field)}"
        test = f"l.path = (n.path || '') AND {self.is_of('l', field)}"
        source = self.probing("node_summaries n", "index_rows", "l", test)
        return f"{source} AND {below('n.path', path, True)}"

    def is_of(self, alias: str, field: Field) -> str:
        placed = f" AND {self._like(f'{alias}.place', field.place)}" if field.place else ""
        return f"{alias}.field = {self.bind(field.key)}{placed}"

    def details(self, alias: str, condition: Leaf) -> str:
        """Return the tests of an index row beyond its field and term: its place, and any LIKE."""
        tests = [] if isinstance(condition, Meets) else [(f"{alias}.place", condition.field.place)]
        if isinstance(condition, Within):
            tests.append((f"coalesce({alias}.whole, substr({alias}.term, 2))", condition.like))
        return "".join(f" AND {self._like(text, like)}" for text, like in tests if like is not None)

    def has_terms(self, term: str, wanted: Span | tuple[str, ...], by_index: bool) -> str:
        if isinstance(wanted, Span):
            return f"{term} >= {self.bind(wanted.low)} AND {term} < {self.bind(wanted.high)}"
        if len(wanted) == 1:
            return f"{term} = {self.bind(wanted[0])}"
        if by_index:
            return self._database.among.format(term, self.bind(as_list(wanted)))
        return self._database.spread.format(f"({term} || '')", self.bind(as_list(wanted)))

    def meets(self, term: str, wanted: Meets) -> str:
        """Return a test that the term of an extent meets a range."""
        start, width = extents.LEVEL_CHARACTERS + 1, extents.width(wanted.low[0])
        low, high = (self.bind(extents.digits(end)) for end in (wanted.low, wanted.high))
        return (
            f"substr({term}, 1, 1) = '{wanted.low[0]}' "
            f"AND substr({term}, {start}, {width}) <= {high} "
            f"AND substr({term}, {start + width}) >= {low}"
        )

    def _is_met(self, alias: str, condition: Leaf) -> str:
        key, term = condition.field.key, f"{alias}.term"
        if isinstance(condition, Meets):
            field = self.bind(extents.field_of(key))
            return f"{alias}.field = {field} AND {self.meets(term, condition)}"
        wanted = condition.terms if isinstance(condition, Is) else condition.span
        found = f"{alias}.field = {self.bind(key)} AND {self.has_terms(term, wanted, False)}"
        return found + self.details(alias, condition)

    def _has(self, query: Has, path: str) -> str:
        """Go through the nodes below, or only through those that have a value which is required."""
        alias, parts = next(self._aliases), query.part
        rest = list(parts.parts if isinstance(parts, And) else [parts])
        source = f"FROM node_summaries {alias} WHERE TRUE"
        if required := [part for part in rest if isinstance(part, Is) and len(part.terms) == 1]:
            rest.remove(first := required[0])
            source = f"FROM index_rows {alias} WHERE {alias}.{schema.BY_VALUE} "
            source += f"AND {self._is_met(alias, first)}"
        inside = below(f"{alias}.path", path, query.with_self)
        return any_row(f"{source} AND {inside} AND {self.test(And(tuple(rest)), f'{alias}.path')}")

    def _inside(self, part: Query, path: str) -> str:
        alias = next(self._aliases)
        own = f"{alias}.path"
        return (
            f"((WITH RECURSIVE {alias} (path) AS (SELECT {parent(path)} WHERE {path} <> '' "
            f"UNION ALL SELECT {parent(own)} FROM {alias} WHERE {own} <> '') SELECT 1 FROM {alias} "
            f"WHERE {self.is_visible(own)} AND {self.test(part, own)} LIMIT 1) IS NOT NULL)"
        )

    def _is_dataset(self, path: str) -> str:
        """Apply the rule of docs/datasets.md, to the nodes that the caller may read."""
        folder, mark = parent(path), self._mark(path)
        is_member = (
            f"{path} <> '' AND {self._has_members(folder)} AND {self.is_visible(folder)} "
            f"AND {self.test(_GROUP, folder)} AND {self._mark(folder)} <> '{datasets.NEVER}'"
        )
        is_open = f"NOT {self._inside(_CLOSED, path)}"
        return f"""(CASE {mark}
            WHEN '{datasets.ALWAYS}' THEN TRUE WHEN '{datasets.NEVER}' THEN FALSE
            WHEN '{datasets.BY_CONVENTION}' THEN {is_open}
            ELSE CASE WHEN (CASE WHEN {self.test(_GROUP, path)} THEN {self._has_members(path)}
                ELSE NOT ({is_member}) END) THEN {is_open} ELSE FALSE END END)"""

    def _mark(self, path: str) -> str:
        row = f"l.path = {path} AND l.field = '{fields.ROOT.key}'"
        return f"coalesce((SELECT l.term FROM index_rows l WHERE {row}), '')"

    def _has_members(self, path: str) -> str:
        return any_row(
            f"FROM index_rows l WHERE l.{schema.BY_VALUE} AND l.field = '{fields.MEMBER_OF.key}' "
            f"AND l.term = ('{terms.TEXT}' || {path})"
        )

    def _like(self, text: str, pattern: str) -> str:
        operator, translated = self._database.like(pattern)
        return f"{text} {operator} {self.bind(translated)}"
