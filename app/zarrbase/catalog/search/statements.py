"""Builds the SQL for searches.

Every name and value from a user is bound as a parameter.

The SQL is assembled as text, since SQLAlchemy would take longer to compile a query than the
database takes to run it. Each statement is shaped to leave the database's planner only one way to
run it.
"""

from dataclasses import dataclass, replace

from zarrbase.catalog.db import schema
from zarrbase.catalog.index.node_tests import NodeTests
from zarrbase.catalog.index.paths import UNLIMITED, above, below
from zarrbase.query import extents
from zarrbase.query.fields import Field
from zarrbase.query.tree import And, Has, Inside, Is, Leaf, Meets, Or, Query, Span, Within


@dataclass(frozen=True, slots=True)
class Scan:
    """A range of the by-value index: a span or some terms of a field, or its extents in a range.

    With no field, it covers every node. With `via`, it holds the nodes that match that condition's
    part, and stands for the nodes above or below those.
    """

    field: str | None = None
    terms: Span | tuple[str, ...] | Meets = ()
    via: Has | Inside | None = None

    @property
    def is_in_path_order(self) -> bool:
        return isinstance(self.terms, tuple) and len(self.terms) <= 1


def scan_of(condition: Leaf) -> Scan:
    if isinstance(condition, Meets):
        return Scan(extents.field_of(condition.field.key), condition)
    return Scan(
        condition.field.key, condition.terms if isinstance(condition, Is) else condition.span
    )


def _split(query: Query, scans: list[Scan]) -> tuple[list[Leaf], Query]:
    """Split `query` into the alternatives that the scans answer by themselves, and the rest."""
    parts = query.parts if isinstance(query, And) else (query,)
    for part in parts:
        options = part.parts if isinstance(part, Or) else (part,)
        simple = [option for option in options if isinstance(option, Is | Within | Meets)]
        is_simple = len(simple) == len(options) and set(map(scan_of, simple)) == set(scans)
        if is_simple or {scan.via for scan in scans} == {part}:
            return simple, And(tuple(other for other in parts if other is not part))
    return [], query


class Statement(NodeTests):
    """Makes the pieces of one statement over the nodes in the searched folders, and runs it."""

    def source(self, scan: Scan) -> str:
        """Return FROM and WHERE for a scan's rows `w`. Some may be outside the searched folders.

        For a scan with `via`, they only tell how many nodes it stands for.
        """
        if isinstance(scan.via, Inside):
            return self._below(f"SELECT w.path {self.anywhere(scan)}")
        if scan.field is None:
            return self.all_of("node_summaries")
        within = self.is_near("w.path") if scan.is_in_path_order else "TRUE"
        return f"{self.anywhere(scan)} AND {within}"

    def anywhere(self, scan: Scan) -> str:
        """Return FROM and WHERE for a scan's rows `w` in all folders."""
        if scan.field is None:
            return "FROM node_summaries w WHERE TRUE"
        if not isinstance(wanted := scan.terms, Meets):
            return f"{self.by_value(scan.field)} AND {self.has_terms('w.term', wanted, True)}"
        levels = self.listed(extents.starts(wanted.low), "r")
        last = f"substr(r.value, 1, {extents.LEVEL_CHARACTERS}) || "
        last += self.bind(extents.digits(wanted.high) + "~")
        test = (
            f"w.{schema.BY_VALUE} AND w.field = {self.bind(scan.field)} AND w.term >= r.value "
            f"AND w.term < ({last}) AND {self.meets('w.term', wanted)}"
        )
        return self.probing(levels, "index_rows", "w", test)

    def by_value(self, field: str) -> str:
        return f"FROM index_rows w WHERE w.{schema.BY_VALUE} AND w.field = {self.bind(field)}"

    def matches(self, scans: list[Scan], query: Query) -> str:
        """Return a SELECT of the matching paths, given scans that contain every match."""
        selects, rest = self._candidates(scans, query, True)
        return f"SELECT w.path FROM ({selects}) w WHERE {self.condition(rest)}"

    def condition(self, query: Query) -> str:
        """Return a test that the node at `w.path` matches, which probes the index by path."""
        return f"{self.is_under('w.path')} AND {self.test(query, 'w.path')}"

    def rows_in(self, nodes: str, field: Field, with_below: bool) -> str:
        """Return FROM and WHERE for the index rows `l` of a field in the nodes that a SELECT gives.

        `m.root` is each row's node, or `with_below` the node that it is at or below.
        """
        members = self.members(nodes, with_below)
        test = f"l.path = m.path AND {self.is_of('l', field)}"
        return self.probing(f"({members}{UNLIMITED}) m", "index_rows", "l", test)

    def members(self, nodes: str, with_below: bool) -> str:
        """Return a SELECT of each node as `root`, with its own `path` and any below it."""
        if not with_below:
            return f"SELECT s.path AS root, s.path FROM ({nodes}) s"
        inside = below("n.path", "s.path", True)
        source = self.probing(f"({nodes}{UNLIMITED}) s", "node_summaries", "n", inside)
        return f"SELECT s.path AS root, n.path {source}"

    def _candidates(self, scans: list[Scan], query: Query, is_near: bool) -> tuple[str, Query]:
        """Return a SELECT of the scans' distinct paths, and what is left to test of the query."""
        answered, rest = _split(query, scans)
        source = self.source if is_near else self.anywhere
        sources = [f"{source(scan_of(c))}{self.details('w', c)}" for c in answered]
        sources = sources or [source(scan) for scan in scans if scan.via is None]
        for via in dict.fromkeys(scan.via for scan in scans if scan.via):
            own = [replace(scan, via=None) for scan in scans if scan.via == via]
            selects, inner = self._candidates(own, via.part, isinstance(via, Has))
            found = f"SELECT w.path FROM ({selects}) w WHERE {self.test(inner, 'w.path')}"
            if isinstance(via, Has):
                sources.append(f"FROM ({above(found, via.with_self)}) w")
            else:
                sources.append(self._below(f"{found} AND {self.is_visible('w.path')}"))
        # The LIMIT keeps a condition from being moved inside, ahead of the DISTINCT.
        return " UNION ".join(f"SELECT DISTINCT w.path {s}" for s in sources) + UNLIMITED, rest

    def _below(self, groups: str) -> str:
        """Return FROM and WHERE for the nodes `w` below those that a SELECT gives."""
        inside = below("w.path", "g.path", False)
        return self.probing(f"({groups}{UNLIMITED}) g", "node_summaries", "w", inside)
