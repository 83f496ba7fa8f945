"""Chooses the index scans that start a search, by counting their rows.

Neither database has statistics that tell a rare term from a common one in a new catalog. So each
possible scan is counted, up to a budget that grows until some plan fits in it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import batched

from zarrbase.catalog.db.database import Connection
from zarrbase.catalog.index.paths import Roots
from zarrbase.catalog.search.statements import Scan, Statement, scan_of
from zarrbase.query import terms
from zarrbase.query.fields import Field
from zarrbase.query.tree import And, Has, Inside, Is, Meets, Or, Query, Span, Within

EVERY_NODE = Scan()
GROWTH = 4

type Counts = dict[Scan, int]


@dataclass(frozen=True, slots=True)
class _Union:
    """A cover that needs all its parts: every match is in at least one of them."""

    parts: list[Cover]


@dataclass(frozen=True, slots=True)
class _Choice:
    """A cover that needs any one of its parts: each of them contains every match."""

    parts: list[Cover]


type Cover = Scan | _Union | _Choice


def cover_of(query: Query) -> Cover:
    """Return the query's cover: the alternative sets of scans that contain every match."""
    return _Choice([_cover(query), EVERY_NODE])


def several_of(field: Field) -> Scan:
    """Return the scan of the nodes that have more than one value in `field`."""
    return Scan(field.key, (terms.SEVERAL,))


def required(query: Query) -> list[Is | Within]:
    """The conditions that every match meets."""
    parts = query.parts if isinstance(query, And) else [query]
    return [part for part in parts if isinstance(part, Is | Within)]


def scans_in(cover: Cover) -> Iterator[Scan]:
    if isinstance(cover, Scan):
        yield cover
    else:
        for part in cover.parts:
            yield from scans_in(part)


def count(connection: Connection, under: Roots, scans: list[Scan], budget: int) -> Counts:
    """Count the rows in each scan, stopping at `budget`."""
    counts: Counts = {}
    for some in batched(dict.fromkeys(scans), 100, strict=False):
        sql = Statement(connection, under)
        columns = (
            f"(SELECT count(*) FROM (SELECT 1 {sql.source(s)} LIMIT {budget}) c)" for s in some
        )
        counts.update(zip(some, sql.rows(f"SELECT {', '.join(columns)}")[0], strict=True))
    return counts


def cheapest(cover: Cover, counts: Counts) -> tuple[int, list[Scan]]:
    """The scans with the fewest rows that hold every match, and how many rows that is."""
    if isinstance(cover, Scan):
        return counts[cover], [cover]
    plans = [cheapest(part, counts) for part in cover.parts]
    if isinstance(cover, _Choice):
        return min(plans, key=lambda plan: plan[0])
    return sum(rows for rows, _ in plans), list(dict.fromkeys(s for _, some in plans for s in some))


def scans_for(connection: Connection, under: Roots, query: Query) -> list[Scan]:
    """The best scans for work that must see every match."""
    cover, budget = cover_of(query), 1000
    while True:
        rows, scans = cheapest(cover, count(connection, under, list(scans_in(cover)), budget))
        if rows < budget:
            return scans
        budget *= GROWTH * GROWTH


def _cover(query: Query) -> Cover:
    match query:
        case Is() | Within() | Meets():
            return scan_of(query)
        case Has(part) | Inside(part):
            return _through(query, _cover(part))
        case Or(parts):
            return _Union(list(map(_cover, parts)))
        case And(parts) if parts:
            return _Choice([*_between(query), *map(_cover, parts)])
        case _:
            return EVERY_NODE


def _through(via: Has | Inside, cover: Cover) -> Cover:
    """Return the cover of the nodes above or below those in a cover. It goes one step only."""
    if isinstance(cover, Scan):
        return EVERY_NODE if cover.field is None or cover.via else replace(cover, via=via)
    return type(cover)([_through(via, part) for part in cover.parts])


def _between(query: And) -> Iterator[Cover]:
    """Yield covers that combine several bounds on one field into one scan.

    `4 < t and t < 5` needs a value between the bounds, unless `t` is a list that meets each bound
    with a different value. So the nodes with several values are scanned too.
    """
    spans: dict[Field, list[Span]] = {}
    for condition in required(query):
        if isinstance(condition, Within):
            spans.setdefault(condition.field, []).append(condition.span)
    for field, some in spans.items():
        is_single = field.may_have_lists and field.place is not None
        if len(some) > 1 and (is_single or not field.may_have_lists):
            between = Scan(field.key, reduce(Span.__and__, some))
            yield between if is_single else _Union([between, several_of(field)])
