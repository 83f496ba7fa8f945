"""Finds a page of matches in sort order.

If there are few candidates, they are all fetched and sorted. If there are many, an index that is
already in the wanted order is walked until the page is full. The two strategies alternate under a
growing budget, so a search costs a small multiple of the cheaper one.
"""

import base64
import json
from dataclasses import dataclass
from functools import reduce

from zarrbase.catalog.db.database import Connection
from zarrbase.catalog.index.paths import UNLIMITED, above
from zarrbase.catalog.search import planner
from zarrbase.catalog.search.matching import Matching
from zarrbase.catalog.search.planner import EVERY_NODE, Counts
from zarrbase.catalog.search.statements import Scan, Statement, scan_of
from zarrbase.errors import InvalidError
from zarrbase.query import fields, parser, terms
from zarrbase.query.fields import Field
from zarrbase.query.tree import Is, Span

# A node's rank is the term that it sorts by, and its path. A page resumes after a rank.
type Rank = tuple[str, str]

_SORTED = Span(terms.BOOLEAN, terms.UNSORTED)
# A walk that passes rows of other folders gets this many times the budget, as those need no probe.
_SKIP_FACTOR = 8


@dataclass(frozen=True, slots=True)
class Order:
    field: Field
    descending: bool

    @staticmethod
    def parse(text: str) -> Order:
        field = parser.parse_field(text.removeprefix("-")) if text else fields.PATH
        if field == fields.VALID:
            raise InvalidError("a search cannot be sorted by @valid; search for `@valid = false`")
        return Order(field, text.startswith("-"))

    @property
    def missing(self) -> str:
        """The term of a node with no value in the sort field. Such nodes come last."""
        return "" if self.descending else "~"

    @property
    def divide(self) -> str:
        """A term that sorts after the nodes that have a value, and before `missing`."""
        return "a" if self.descending else "}"

    @property
    def direction(self) -> str:
        return "DESC" if self.descending else "ASC"

    @property
    def after(self) -> str:
        return "<" if self.descending else ">"

    @property
    def up_to(self) -> str:
        return ">=" if self.descending else "<="

    def cursor(self, rank: Rank) -> str:
        return base64.urlsafe_b64encode(json.dumps([repr(self), *rank]).encode()).decode()

    def rank_in(self, cursor: str) -> Rank:
        try:
            order, term, path = json.loads(base64.urlsafe_b64decode(cursor))
            if order == repr(self) and terms.storable(term + path) == term + path:
                return term, path
        except ValueError, TypeError, RecursionError:
            pass
        raise InvalidError("`after` is not the `next` of a search with this sort")


def first_budget(limit: int) -> int:
    return max(4 * limit, 400)


class Finder:
    """Finds the ranks of up to `limit` matches that follow `position`."""

    def __init__(
        self, connection: Connection, matching: Matching, order: Order, position: Rank | None
    ) -> None:
        self._connection, self._order, self._position = connection, order, position
        self._query, self._under = matching.query, matching.roots
        # A dataset sorts by the values of all its nodes, but by its own name.
        self._by_members = matching.is_of_datasets and order.field.key not in ("@name", "@kind")
        self._by_path = order.field == fields.PATH
        self._required = planner.required(self._query)

    def find(self, limit: int) -> list[Rank]:
        cover = planner.cover_of(self._query)
        scans = [*planner.scans_in(cover), planner.several_of(self._order.field)]
        found: list[Rank] = []
        budget = first_budget(limit)
        while True:
            counts = planner.count(self._connection, self._under, scans, budget)
            rows, best = planner.cheapest(cover, counts)
            if rows < budget:
                return found + (self._gather(best, limit - len(found)) if rows else [])
            ranks, is_done = self._walk(counts, budget, limit - len(found))
            found += ranks
            if is_done or len(found) == limit:
                return found
            budget *= planner.GROWTH

    def _is_at(self, *some: str) -> bool:
        return self._position is not None and self._position[0] in some

    def _statement(self) -> Statement:
        return Statement(self._connection, self._under)

    def _term(self, sql: Statement) -> str:
        """Return SQL for the sort term of the node at `w.path`.

        That is its least value, or its greatest if the order is descending.
        """
        missing = sql.bind(self._order.missing)
        if self._by_path:
            return f"CAST({missing} AS text)"
        source = sql.index_rows_of(self._order.field, "w.path", self._by_members)
        source += f" AND l.term < '{terms.UNSORTED}'"
        first = f"SELECT l.term {source} ORDER BY 1 {self._order.direction} LIMIT 1"
        return f"coalesce(({first}), {missing})"

    def _gather(self, scans: list[Scan], limit: int) -> list[Rank]:
        sql = self._statement()
        return self._sorted(sql, sql.matches(scans, self._query), "TRUE", limit)

    def _sorted(self, sql: Statement, matches: str, later: str, limit: int) -> list[Rank]:
        """Return the first ranks after the position among some matches, if they pass `later`."""
        order = self._order
        ranked = f"SELECT {self._term(sql)} AS term, w.path FROM ({matches}) w"
        if self._position is not None:
            later += (
                f" AND (w.term, w.path) {order.after} ({', '.join(map(sql.bind, self._position))})"
            )
        sort = f"ORDER BY 1 {order.direction}, 2 {order.direction} LIMIT {limit}"
        return sql.rows(f"SELECT w.term, w.path FROM ({ranked}) w WHERE {later} {sort}")

    def _walk(self, counts: Counts, budget: int, limit: int) -> tuple[list[Rank], bool]:
        """Walk about `budget` index rows.

        Returns the matches, and whether the walk is complete.

        Each statement has only one bound for each end of its walk. Given two, the database may use
        the wrong one for the index scan.
        """
        if self._by_path or self._is_at(self._order.missing, self._order.divide):
            ranks, end = self._walk_paths(counts, budget, limit)
            self._position = end
            return ranks, end is None
        if self._by_members:
            ranks, end = self._walk_members(budget, limit)
        else:
            ranks, end = self._walk_terms(self._span(counts), budget, limit)
        # The nodes with no value follow, unless the query rules them out.
        self._position = end or (self._order.divide, "")
        return ranks, end is None and any(span & _SORTED == span for span in self._own_spans())

    def _walk_paths(
        self, counts: Counts, budget: int, limit: int
    ) -> tuple[list[Rank], Rank | None]:
        order = self._order
        scans = [scan for scan in map(scan_of, self._required) if scan.is_in_path_order]
        scan = min(scans, key=counts.__getitem__, default=EVERY_NODE)

        def rows(sql: Statement, edge: str | None) -> str:
            ends = sql.ends("w.path")
            if self._position and self._is_at(order.missing):
                ends[order.descending] = f"w.path {order.after} {sql.bind(self._position[1])}"
            if edge is not None:
                ends[not order.descending] = f"w.path {order.up_to} {sql.bind(edge)}"
            return f"{sql.anywhere(scan)} AND {' AND '.join(ends)}"

        sql, sort = self._statement(), f"ORDER BY w.path {order.direction}"
        budget *= _SKIP_FACTOR if len(self._under.searched) > 1 else 1
        edge = sql.rows(f"SELECT w.path {rows(sql, None)} {sort} LIMIT 1 OFFSET {budget}")
        sql = self._statement()
        tests = [sql.condition(self._query)]
        tests += [] if self._by_path else [f"{self._term(sql)} = {sql.bind(order.missing)}"]
        source = rows(sql, edge[0][0] if edge else None)
        found = sql.rows(
            f"SELECT DISTINCT w.path {source} AND {' AND '.join(tests)} {sort} LIMIT {limit}"
        )
        end = (order.missing, edge[0][0]) if edge else None
        return [(order.missing, path) for (path,) in found], end

    def _walk_terms(self, span: Span, budget: int, limit: int) -> tuple[list[Rank], Rank | None]:
        order, rank = self._order, "(w.term, w.path)"

        def rows(sql: Statement, edge: Rank | None) -> str:
            ends = [f"w.term >= {sql.bind(span.low)}", f"w.term < {sql.bind(span.high)}"]
            first, last = (1, 0) if order.descending else (0, 1)
            position = self._position
            if position and (
                position[0] < span.high if order.descending else position[0] >= span.low
            ):
                ends[first] = f"{rank} {order.after} ({', '.join(map(sql.bind, position))})"
            if edge:
                ends[last] = f"{rank} {order.up_to} ({', '.join(map(sql.bind, edge))})"
            return f"{sql.by_value(order.field.key)} AND {' AND '.join(ends)}"

        sql, sort = self._statement(), f"ORDER BY 1 {order.direction}, 2 {order.direction}"
        budget *= 1 if self._under.is_everything else _SKIP_FACTOR
        edges = sql.rows(f"SELECT w.term, w.path {rows(sql, None)} {sort} LIMIT 1 OFFSET {budget}")
        edge = edges[0] if edges else None
        sql = self._statement()
        tests = f"{sql.condition(self._query)} AND (w.term || '') = {self._term(sql)}"
        found = f"SELECT DISTINCT w.term, w.path {rows(sql, edge)} AND {tests}"
        return sql.rows(f"{found} {sort} LIMIT {limit}"), edge

    def _walk_members(self, budget: int, limit: int) -> tuple[list[Rank], Rank | None]:
        """Walk the sort field's rows, and rank the datasets that their nodes are in.

        Those are not in the order of the rows, so each walk takes all the rows of its last term.
        """
        order = self._order

        def rows(sql: Statement, edge: str | None, is_open: bool) -> str:
            ends = [f"w.term >= {sql.bind(_SORTED.low)}", f"w.term < {sql.bind(_SORTED.high)}"]
            if self._position:
                sign = order.after if is_open else f"{order.after}="
                ends[order.descending] = f"w.term {sign} {sql.bind(self._position[0])}"
            if edge is not None:
                ends[not order.descending] = f"w.term {order.up_to} {sql.bind(edge)}"
            return f"{sql.by_value(order.field.key)} AND {' AND '.join(ends)}"

        sql, sort = self._statement(), f"ORDER BY 1 {order.direction}"
        edges = sql.rows(
            f"SELECT w.term {rows(sql, None, True)} AND (w.term || '') < '{_SORTED.high}' {sort} "
            f"LIMIT 1 OFFSET {budget}"
        )
        edge = edges[0][0] if edges else None
        sql = self._statement()
        nodes = f"SELECT w.path {rows(sql, edge, False)} AND {sql.is_under('w.path')}"
        matches = f"SELECT w.path FROM ({above(nodes, True)}) w WHERE {sql.condition(self._query)}"
        within = f"w.term {order.up_to} {sql.bind(edge or order.divide)}"
        # The next walk starts after every path that has the last term.
        end = edge and (edge, "" if order.descending else terms.BEYOND)
        return self._sorted(sql, matches + UNLIMITED, within, limit), end

    def _own_spans(self) -> list[Span]:
        """Return the spans that the query requires of the sort field."""
        return [
            Span(min(c.terms), max(c.terms) + "\x01") if isinstance(c, Is) else c.span
            for c in self._required
            if c.field == self._order.field
        ]

    def _span(self, counts: Counts) -> Span:
        """Return the span that contains the sort terms of all matches.

        The query narrows it only if the field has no lists, since a list can match by one value and
        sort by another.
        """
        field = self._order.field
        has_lists = field.may_have_lists or counts[planner.several_of(field)]
        return reduce(Span.__and__, [] if has_lists else self._own_spans(), _SORTED)
