"""Builds the SQL for searches.

Every name and value from a user is bound as a parameter.

The SQL is assembled as text, since SQLAlchemy would take longer to compile a query than the
database takes to run it. Each statement is shaped to leave the database's planner only one way to
run it.
"""

from dataclasses import dataclass
from typing import Any

from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Connection, Row, as_list, bounds_of
from zarrbase.formats import keys
from zarrbase.query.fields import Field
from zarrbase.query.tree import And, Is, Not, Or, Query, Span, Within

type Roots = list[str]  # From `Rights.roots`.


@dataclass(frozen=True, slots=True)
class Scan:
    """A range of the by-value index: a span or some terms of a field.

    With no field, it covers every node.
    """

    field: str | None = None
    terms: Span | tuple[str, ...] = ()

    @property
    def is_in_path_order(self) -> bool:
        return not isinstance(self.terms, Span) and len(self.terms) <= 1


def scan_of(condition: Is | Within) -> Scan:
    return Scan(
        condition.field.key, condition.terms if isinstance(condition, Is) else condition.span
    )


def _split(query: Query, scans: list[Scan]) -> tuple[list[Is | Within], Query]:
    """Split `query` into the alternatives that the scans answer by themselves, and the rest."""
    parts = query.parts if isinstance(query, And) else (query,)
    for part in parts:
        options = part.parts if isinstance(part, Or) else (part,)
        simple = [option for option in options if isinstance(option, Is | Within)]
        if len(simple) == len(options) and set(map(scan_of, simple)) == set(scans):
            return simple, And(tuple(other for other in parts if other is not part))
    return [], query


class Statement:
    """Makes the pieces of one statement over the nodes in the folders `under`, and runs it."""

    def __init__(self, connection: Connection, under: Roots) -> None:
        self._connection = connection
        self._database = connection.database
        self._under = under
        self._parameters: dict[str, Any] = {}

    def rows(self, sql: str) -> list[Row]:
        return list(self._connection.driver.execute(sql, self._parameters).fetchall())

    def bind(self, value: str) -> str:
        name = f"p{len(self._parameters)}"
        self._parameters[name] = value
        return self._database.placeholder.format(name)

    def is_under(self, path: str) -> str:
        """Return a per-row test that `path` is in the searched folders. It uses no index."""
        if len(self._under) < 2:
            return self.is_near(f"({path} || '')")
        by_length: dict[int, list[str]] = {}
        for prefix in map(keys.prefix_of, self._under):
            by_length.setdefault(len(prefix), []).append(prefix)
        tests = (
            self._database.spread.format(f"substr({path} || '/', 1, {n})", self.bind(as_list(some)))
            for n, some in by_length.items()
        )
        return f"({' OR '.join(tests)})"

    def is_near(self, path: str) -> str:
        """Return an indexable range test: exact for one folder, and a superset for several."""
        start, end = self.ends(path)
        if self._under in ([], [""]):
            return start
        # The last test drops the siblings such as `a-b`, which lie between `a` and `a/`.
        return (
            f"{start} AND {end} AND ({path} || '/') >= {self.bind(keys.prefix_of(self._under[0]))}"
        )

    def ends(self, path: str) -> list[str]:
        """The lower and the upper bound of `is_near`."""
        if self._under in ([], [""]):
            return ["TRUE" if self._under else "FALSE"] * 2
        low, high = self.bind(min(self._under)), self.bind(bounds_of(self._under[-1])["high"])
        return [f"{path} >= {low}", f"{path} < {high}"]

    def all_of(self, table: str) -> str:
        """Return FROM and WHERE for the searched nodes' rows `w` in `table`, folder by folder."""
        if len(self._under) < 2:
            return f"FROM {table} w WHERE {self.is_near('w.path')}"
        folders = self._database.listed.format(self.bind(as_list(self._under)), "r")
        inside = "w.path < (r.value || '0') AND (w.path || '/') >= (r.value || '/')"
        return f"FROM {folders} CROSS JOIN {table} w WHERE w.path >= r.value AND {inside}"

    def source(self, scan: Scan) -> str:
        """Return FROM and WHERE for a scan's rows `w`. Some may be outside the searched folders."""
        if scan.field is None:
            return self.all_of("node_summaries")
        within = self.is_near("w.path") if scan.is_in_path_order else "TRUE"
        return f"{self.anywhere(scan)} AND {within}"

    def anywhere(self, scan: Scan) -> str:
        """Return FROM and WHERE for a scan's rows `w` in all folders."""
        if scan.field is None:
            return "FROM node_summaries w WHERE TRUE"
        return f"{self.by_value(scan.field)} AND {self._has_terms('w.term', scan.terms)}"

    def by_value(self, field: str) -> str:
        return f"FROM index_rows w WHERE w.{schema.BY_VALUE} AND w.field = {self.bind(field)}"

    def matches(self, scans: list[Scan], query: Query) -> str:
        """Return a SELECT of the matching paths, given scans that contain every match."""
        answered, rest = _split(query, scans)
        sources = [f"{self.source(scan_of(c))}{self._details('w', c)}" for c in answered]
        union = " UNION ".join(
            f"SELECT DISTINCT w.path {s}" for s in sources or map(self.source, scans)
        )
        # The LIMIT keeps the condition from being moved inside, ahead of the DISTINCT.
        return f"SELECT w.path FROM ({union} LIMIT {1 << 62}) w WHERE {self.condition(rest)}"

    def condition(self, query: Query) -> str:
        """Return a test that the node at `w.path` matches, which probes the index by path."""
        return f"{self.is_under('w.path')} AND {self._condition(query)}"

    def index_rows_of(self, field: Field) -> str:
        """Return FROM and WHERE for the index rows `l` of a field in the node at `w.path`."""
        return f"FROM index_rows l WHERE l.path = w.path AND {self.is_of('l', field)}"

    def is_of(self, alias: str, field: Field) -> str:
        placed = f" AND {self._like(f'{alias}.place', field.place)}" if field.place else ""
        return f"{alias}.field = {self.bind(field.key)}{placed}"

    def _condition(self, query: Query) -> str:
        match query:
            case And(()) | Or(()):
                return "TRUE" if isinstance(query, And) else "FALSE"
            case And(parts) | Or(parts):
                word = " AND " if isinstance(query, And) else " OR "
                return f"({word.join(map(self._condition, parts))})"
            case Not(part):
                return f"NOT {self._condition(part)}"
            case Is(_, terms):
                test = self._has_terms("l.term" if len(terms) == 1 else "(l.term || '')", terms)
            case Within(_, span):
                test = self._has_terms("l.term", span)
        source = (
            f"{self.index_rows_of(Field(query.field.key))} AND {test}{self._details('l', query)}"
        )
        # As EXISTS, Postgres could turn this into a scan of the whole field.
        return f"((SELECT 1 {source} LIMIT 1) IS NOT NULL)"

    def _details(self, alias: str, condition: Is | Within) -> str:
        """Return the tests of an index row beyond its field and term: its place, and any LIKE."""
        tests = [(f"{alias}.place", condition.field.place)]
        if isinstance(condition, Within):
            tests.append((f"coalesce({alias}.whole, substr({alias}.term, 2))", condition.like))
        return "".join(f" AND {self._like(text, like)}" for text, like in tests if like is not None)

    def _has_terms(self, term: str, terms: Span | tuple[str, ...]) -> str:
        if isinstance(terms, Span):
            return f"{term} >= {self.bind(terms.low)} AND {term} < {self.bind(terms.high)}"
        if len(terms) == 1:
            return f"{term} = {self.bind(terms[0])}"
        template = self._database.among if term == "w.term" else self._database.spread
        return template.format(term, self.bind(as_list(terms)))

    def _like(self, text: str, pattern: str) -> str:
        operator, translated = self._database.like(pattern)
        return f"{text} {operator} {self.bind(translated)}"
