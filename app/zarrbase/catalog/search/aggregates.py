"""Counts a query's matches, and lists the fields in use."""

import re
from dataclasses import dataclass

from zarrbase.catalog.auth.access import Rights
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Connection, Database, Row
from zarrbase.catalog.index.paths import Roots
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.search import planner
from zarrbase.catalog.search.matching import Matching
from zarrbase.catalog.search.pagination import Finder, Order
from zarrbase.catalog.search.statements import Statement
from zarrbase.query import conditions, fields, parser, terms

_SAMPLE, _SAMPLED_NODES = 300, 2000
# These attributes say how data is stored, not what it is.
_TECHNICAL = re.compile(
    r"_.*|(ome|multiscales|omero|plate|well)\..*|scale_factor|add_offset|missing_value|coordinates"
)


@dataclass(frozen=True, slots=True)
class FieldInUse:
    name: str
    types: list[str]


def count(database: Database, matching: Matching) -> int:
    query, roots = matching.query, matching.roots
    with database.search() as connection:
        if not (scans := planner.scans_for(connection, roots, query)):
            return 0
        sql = Statement(connection, roots)
        return int(sql.rows(f"SELECT count(*) FROM ({sql.matches(scans, query)}) m")[0][0])


def fields_in_use(
    database: Database, rights: Rights, under: str, after: str, limit: int
) -> Page[FieldInUse]:
    """The fields after `after` that some node has, with the kinds of their values."""
    roots, after = Roots.of(rights, under), terms.storable(after)
    # A field has at most one row for each kind, so this many hold more than a page of whole fields.
    most = (limit + 2) * (len(terms.KIND_NAMES) + 1)
    with database.search() as connection:
        pairs = (_pairs_anywhere if roots.is_everything else _pairs_under)(
            connection, roots, after, most
        )
    found: dict[str, dict[str, None]] = {}
    for name, kind in pairs:
        if kind in terms.KIND_NAMES:
            found.setdefault(name, {})[terms.KIND_NAMES[kind]] = None
    items = [FieldInUse(name, list(kinds)) for name, kinds in found.items()]
    shown = [item for item in items[:limit] if fields.is_searchable(item.name)]
    return Page(shown, items[limit - 1].name if len(items) > limit else None)


def absent_fields(database: Database, rights: Rights, under: str, names: list[str]) -> list[str]:
    """Return those of some fields that no readable node under a folder has. Raises QueryError."""
    everything, found = Matching.of(database, rights, "", under), []
    for name in names:
        matching = everything.narrowed(conditions.exists(parser.parse_field(name)))
        with database.search() as connection:
            found += [name] * (not Finder(connection, matching, Order.parse(""), None).find(1))
    return found


def telling_fields(database: Database, matching: Matching, most: int) -> list[str]:
    """Suggest the attributes that would make the best facets, from a sample of the matches."""
    with database.search() as connection:
        ranks = Finder(connection, matching, Order.parse(""), None).find(_SAMPLE)
        sql = Statement(connection, matching.roots)
        sample = f"SELECT r.value AS path FROM {sql.listed([path for _, path in ranks], 'r')}"
        members = f"({sql.members(sample, matching.is_of_datasets)} LIMIT {_SAMPLED_NODES}) m"
        rows = sql.rows(f"""
            SELECT l.field, count(DISTINCT m.root), count(DISTINCT l.term), max(l.term)
            {sql.probing(members, "index_rows", "l", "l.path = m.path")}
            AND l.term < '{terms.OBJECT}' AND substr(l.field, 1, 1) <> '@' GROUP BY l.field
        """)
    ranked = sorted(
        # Repeated values make the best facets, then varied ones. Free text is left out.
        (-nodes * (3 if 1 < values <= nodes / 2 else 2 if values > 1 else 1), name)
        for name, nodes, values, last in rows
        if fields.is_whole(name)
        and not _TECHNICAL.fullmatch(name)
        and (last[0] != terms.TEXT or values <= max(nodes / 2, 8))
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
