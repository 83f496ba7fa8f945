"""Computes the count and the facets of a query's matches, and lists the fields in use."""

import math
from dataclasses import dataclass
from typing import Any

from zarrbase import limits
from zarrbase.catalog.auth.access import Rights
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Connection, Database, Row, as_list
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.search import planner
from zarrbase.catalog.search.pagination import Finder, Order
from zarrbase.catalog.search.statements import Roots, Scan, Statement
from zarrbase.formats import keys
from zarrbase.query import fields, parser, terms
from zarrbase.query.fields import Field
from zarrbase.query.tree import And, Query

_SAMPLE = 300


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


@dataclass(frozen=True, slots=True)
class FieldInUse:
    name: str
    types: list[str]


def count(database: Database, rights: Rights, text: str, under: str) -> int:
    query, roots = parser.parse(text), rights.roots(keys.clean_path(under))
    with database.search() as connection:
        if not (scans := planner.scans_for(connection, roots, query)):
            return 0
        sql = Statement(connection, roots)
        return int(sql.rows(f"SELECT count(*) FROM ({sql.matches(scans, query)}) m")[0][0])


def facets(
    database: Database, rights: Rights, text: str, under: str, names: list[str], limit: int
) -> dict[str, Facet]:
    limits.check("the list of facets", len(names), limits.QUERY_CONDITIONS, "fields")
    query, roots = parser.parse(text), rights.roots(keys.clean_path(under))
    wanted = {name: parser.parse_field(name) for name in names}
    with database.search() as connection:
        is_everything = query == And(()) and roots == [""]
        scans = None if is_everything else planner.scans_for(connection, roots, query)
        return {
            name: _facet(_facet_rows(Statement(connection, roots), scans, query, field, limit))
            for name, field in wanted.items()
        }


def fields_in_use(
    database: Database, rights: Rights, under: str, after: str, limit: int
) -> Page[FieldInUse]:
    """The fields after `after` that some node has, with the kinds of their values."""
    roots, after = rights.roots(keys.clean_path(under)), terms.storable(after)
    # A field has at most one row for each kind, so this many hold more than a page of whole fields.
    most = (limit + 2) * (len(terms.KIND_NAMES) + 1)
    with database.search() as connection:
        pairs = (_pairs_anywhere if roots == [""] else _pairs_under)(connection, roots, after, most)
    found: dict[str, dict[str, None]] = {}
    for name, kind in pairs:
        if name != fields.WORDS.key and kind in terms.KIND_NAMES:
            found.setdefault(name, {})[terms.KIND_NAMES[kind]] = None
    items = [FieldInUse(name, list(kinds)) for name, kinds in found.items()]
    return Page(items[:limit], items[limit - 1].name if len(items) > limit else None)


def telling_fields(
    database: Database, rights: Rights, text: str, under: str, most: int
) -> list[str]:
    """Suggest the attributes that would make the best facets, from a sample of the matches."""
    query, roots = parser.parse(text), rights.roots(keys.clean_path(under))
    with database.search() as connection:
        ranks = Finder(connection, query, roots, Order.parse(""), None).find(_SAMPLE)
        sql = Statement(connection, roots)
        sample = database.listed.format(sql.bind(as_list([path for _, path in ranks])), "r")
        rows = sql.rows(f"""
            SELECT l.field, count(DISTINCT l.path), count(DISTINCT l.term), max(l.term)
            FROM {sample} CROSS JOIN index_rows l WHERE l.path = r.value
            AND l.term < '{terms.OBJECT}' AND substr(l.field, 1, 1) <> '@' GROUP BY l.field
        """)
    ranked = sorted(
        # Repeated values make the best facets, then varied ones. Free text is left out.
        (-nodes * (3 if 1 < values <= nodes / 2 else 2 if values > 1 else 1), name)
        for name, nodes, values, last in rows
        if fields.is_whole(name) and (last[0] != terms.TEXT or values <= max(nodes / 2, 8))
    )
    return [name for _, name in ranked[:most]]


def _pairs_under(connection: Connection, roots: Roots, after: str, most: int) -> list[Row]:
    sql = Statement(connection, roots)
    rows = f"{sql.all_of('index_rows')} AND w.field > {sql.bind(after)}"
    return sql.rows(
        f"SELECT DISTINCT w.field, substr(w.term, 1, 1) {rows} ORDER BY 1, 2 LIMIT {most}"
    )


def _pairs_anywhere(connection: Connection, roots: Roots, after: str, most: int) -> list[Row]:
    """List the (field, kind) pairs in the whole index, with one probe for each pair."""
    sql = Statement(connection, roots)

    def first_past(field: str, kind: str) -> str:
        later = f"(w.field, w.term) > ({field}, {kind} || {sql.bind(terms.BEYOND)})"
        source = f"FROM index_rows w WHERE w.{schema.BY_VALUE} AND {later} ORDER BY w.field, w.term"
        return f"(SELECT substr(w.term, 1, 1) || w.field {source} LIMIT 1)"

    parts = "substr(pair, 2)", "substr(pair, 1, 1)"
    return sql.rows(f"""
        WITH RECURSIVE pairs (pair, n) AS (
            SELECT {first_past(sql.bind(after), "'~'")}, 1 UNION ALL
            SELECT {first_past(*parts)}, n + 1 FROM pairs WHERE pair IS NOT NULL AND n < {most})
        SELECT {", ".join(parts)} FROM pairs WHERE pair IS NOT NULL
    """)


def _facet_rows(
    sql: Statement, scans: list[Scan] | None, query: Query, field: Field, limit: int
) -> list[Row]:
    if scans == []:
        return []
    source = f"index_rows l WHERE l.{schema.BY_VALUE}"
    if scans is not None:
        matches = f"{sql.matches(scans, query)} LIMIT {1 << 62}"
        source = f"({matches}) m CROSS JOIN index_rows l WHERE l.path = m.path"
    extents = (
        f"SELECT '{kind}', min(term), max(term), 0 FROM counted WHERE substr(term, 1, 1) = '{kind}'"
        for kind in (terms.NUMBER, terms.INSTANT)
    )
    return sql.rows(f"""
        WITH counted AS (
            SELECT l.term, min(l.whole) AS whole, count(DISTINCT l.path) AS nodes FROM {source}
            AND {sql.is_of("l", field)} AND l.term < '{terms.OBJECT}' GROUP BY l.term)
        SELECT * FROM (
            SELECT 'value', term, whole, nodes FROM counted ORDER BY 4 DESC, 2 LIMIT {limit}) top
        UNION ALL SELECT 'distinct', NULL, NULL, count(*) FROM counted
        UNION ALL {" UNION ALL ".join(extents)}
    """)


def _facet(rows: list[Row]) -> Facet:
    top = sorted((-nodes, term, whole) for role, term, whole, nodes in rows if role == "value")
    extents = {
        role: Extent(_value(low, None), _value(high, None))
        for role, low, high, _ in rows
        if role in (terms.NUMBER, terms.INSTANT) and low
    }
    return Facet(
        [
            Bucket(_value(term, whole), terms.KIND_NAMES[term[0]], -nodes)
            for nodes, term, whole in top
        ],
        sum(number for role, *_, number in rows if role == "distinct"),
        extents.get(terms.NUMBER),
        extents.get(terms.INSTANT),
    )


def _value(term: str, whole: str | None) -> Any:
    kind = term[0]
    if kind == terms.NUMBER:
        number = terms.number_of(term)
        return {math.inf: "Infinity", -math.inf: "-Infinity"}.get(number, number)
    if kind == terms.INSTANT:
        return terms.instant_text(term)
    if kind == terms.TEXT:
        return whole or term[1:]
    return {terms.NAN: "NaN", terms.NULL: None}.get(kind, term[1:] == "1")
