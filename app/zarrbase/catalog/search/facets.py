"""Counts the values that fields have among the matches of a query."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from zarrbase import limits
from zarrbase.catalog.db.database import Database, Row
from zarrbase.catalog.search import aggregates, planner
from zarrbase.catalog.search.matching import Matching
from zarrbase.catalog.search.statements import Scan, Statement
from zarrbase.query import parser, terms
from zarrbase.query.fields import VALID, Field
from zarrbase.query.tree import And

_FIELDS_AT_ONCE = 2  # This leaves Postgres's other connections to other searches.
_RANGED = terms.NUMBER, terms.INSTANT


@dataclass(frozen=True, slots=True)
class Bucket:
    """A value, and how many nodes have it. NaN and the infinities are text, as in strict JSON."""

    value: Any
    type: str
    count: int


@dataclass(frozen=True, slots=True)
class Extent:
    min: Any
    max: Any


@dataclass(frozen=True, slots=True)
class Facet:
    """A field's commonest values, its number of distinct values, and the range of all of them."""

    values: list[Bucket]
    distinct: int
    numbers: Extent | None
    instants: Extent | None


def facets(
    database: Database, matching: Matching, names: list[str], limit: int
) -> dict[str, Facet]:
    """Summarize fields. A dataset counts once for each value that any of its nodes has."""
    limits.check("the list of facets", len(names), limits.QUERY_CONDITIONS, "fields")
    wanted = {name: parser.parse_field(name) for name in names}
    query, roots = matching.query, matching.roots
    with database.search() as connection:
        scans = None
        if query != And(()) or not roots.is_everything:
            scans = planner.scans_for(connection, roots, query)
        several = planner.count(connection, roots, [*map(planner.several_of, wanted.values())], 1)

    def facet(field: Field) -> Facet:
        if field == VALID:
            return _validity(database, matching)
        has_lists = field.may_have_lists or bool(several[planner.several_of(field)])
        with database.search() as connection:
            sql = Statement(connection, roots)
            if scans is None and not field.place:
                return _facet(_of_all_nodes(sql, field, has_lists, limit))
            return _facet([] if scans == [] else _of_matches(sql, scans, matching, field, limit))

    with ThreadPoolExecutor(_FIELDS_AT_ONCE) as pool:
        return dict(zip(wanted, pool.map(facet, wanted.values()), strict=True))


def _validity(database: Database, matching: Matching) -> Facet:
    counts = (
        (aggregates.count(database, matching.narrowed(matching.valid_is(v))), v)
        for v in (False, True)
    )
    buckets = [Bucket(value, "boolean", n) for n, value in sorted(counts, reverse=True) if n]
    return Facet(buckets, len(buckets), None, None)


def _of_all_nodes(sql: Statement, field: Field, has_lists: bool, limit: int) -> list[Row]:
    """Read only the by-value index, and keep nothing for the many values that occur once."""
    rows = sql.by_value(field.key)
    valued = f"{rows} AND w.term < '{terms.OBJECT}'"
    nodes = "count(DISTINCT w.path)" if has_lists else "count(*)"
    ends = (
        f"(SELECT w.term {rows} AND w.term >= '{kind}' AND w.term < '{chr(ord(kind) + 1)}' "
        f"ORDER BY w.term {direction} LIMIT 1)"
        for kind in _RANGED
        for direction in ("ASC", "DESC")
    )
    extents = (f"SELECT '{kind}', {next(ends)}, {next(ends)}, 0" for kind in _RANGED)
    return sql.rows(f"""
        WITH repeated AS MATERIALIZED (
            SELECT w.term, {nodes} AS nodes, count(*) - 1 AS extra {valued}
            GROUP BY w.term HAVING count(*) > 1),
        top AS MATERIALIZED (SELECT term, nodes FROM repeated ORDER BY 2 DESC, 1 LIMIT {limit}),
        first AS (SELECT DISTINCT w.term {valued} ORDER BY 1 LIMIT {limit})
        SELECT 'value', t.term, (SELECT w.whole {rows} AND w.term = t.term LIMIT 1), t.nodes FROM (
            SELECT term, max(nodes) AS nodes
            FROM (SELECT term, nodes FROM top UNION ALL SELECT term, 1 FROM first) u
            GROUP BY term ORDER BY 2 DESC, 1 LIMIT {limit}) t
        UNION ALL SELECT 'distinct', NULL, NULL, CAST(
            (SELECT count(*) {valued}) - (SELECT coalesce(sum(extra), 0) FROM repeated) AS bigint)
        UNION ALL {" UNION ALL ".join(extents)}
    """)


def _of_matches(
    sql: Statement, scans: list[Scan] | None, matching: Matching, field: Field, limit: int
) -> list[Row]:
    matches = sql.matches([planner.EVERY_NODE] if scans is None else scans, matching.query)
    source = sql.rows_in(matches, field, matching.is_of_datasets)
    extents = (
        f"SELECT '{kind}', min(term), max(term), 0 FROM counted WHERE substr(term, 1, 1) = '{kind}'"
        for kind in _RANGED
    )
    return sql.rows(f"""
        WITH counted AS (
            SELECT l.term, min(l.whole) AS whole, count(DISTINCT m.root) AS nodes
            {source} AND l.term < '{terms.OBJECT}' GROUP BY l.term)
        SELECT * FROM (
            SELECT 'value', term, whole, nodes FROM counted ORDER BY 4 DESC, 2 LIMIT {limit}) top
        UNION ALL SELECT 'distinct', NULL, NULL, count(*) FROM counted
        UNION ALL {" UNION ALL ".join(extents)}
    """)


def _facet(rows: list[Row]) -> Facet:
    top = sorted((-nodes, term, whole) for role, term, whole, nodes in rows if role == "value")
    extents = {
        role: Extent(terms.value_of(low, None), terms.value_of(high, None))
        for role, low, high, _ in rows
        if role in _RANGED and low
    }
    return Facet(
        [
            Bucket(terms.value_of(term, whole), terms.KIND_NAMES[term[0]], -nodes)
            for nodes, term, whole in top
        ],
        sum(number for role, *_, number in rows if role == "distinct"),
        extents.get(terms.NUMBER),
        extents.get(terms.INSTANT),
    )
