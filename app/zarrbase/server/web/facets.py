"""The parts of pages that say what can be searched: facets, suggestions and the home page's."""

from dataclasses import dataclass
from typing import Any

from fastapi import Response

from zarrbase.catalog.search import aggregates, results
from zarrbase.catalog.search.aggregates import FieldInUse
from zarrbase.catalog.search.facets import Facet
from zarrbase.catalog.search.facets import facets as facets_of
from zarrbase.catalog.search.matching import Matching
from zarrbase.query import fields, query_text
from zarrbase.server.http.responses import ApiResponse
from zarrbase.server.web import page_items, pictures, visits
from zarrbase.server.web.search_view import Searched
from zarrbase.server.web.visits import Visit, Visitor

router = visits.router()

_FACETS, _VALUES, _ALL_VALUES, _SUGGESTIONS = 6, 8, 1000, 5000
_MANY_DATASETS = 10_000
_RECENT, _OFFERED = 6, 12
_DERIVED = ["@coords.time", "@coords.lat", "@coords.lon", "@ome.channel", "@ome.pixel_size.x"]


@dataclass(frozen=True, slots=True)
class Choice:
    """A facet's value, and the query that a click on it leads to."""

    label: Any
    count: int
    query: str
    is_chosen: bool


@router.get("/facets")
def facets(view: Searched, more: str = "") -> Response:
    database, matching = view.visit.database, view.matching
    count = aggregates.count(database, matching)
    # With no query, the values in all nodes are the same, and far quicker to count.
    if count > _MANY_DATASETS and not view.query:
        matching = view.changed(show="nodes").matching
    own = [name for name in view.columns if name != fields.PATH.key][:_FACETS]
    structure = ["@dtype"] if view.matching.is_of_datasets else ["@kind", "@dtype"]
    names = [*own, *aggregates.telling_fields(database, matching, _FACETS), *structure]
    found = facets_of(database, matching, list(dict.fromkeys(names)), _VALUES)
    found |= facets_of(database, matching, [more], _ALL_VALUES) if more in found else {}
    return view.visit.page(
        "facets",
        view=view,
        more=more,
        count=count,
        counts_nodes=view.matching.is_of_datasets and not matching.is_of_datasets,
        facets=[(n, f, _choices(view.given.q, n, f)) for n, f in found.items() if f.values],
    )


@router.get("/suggestions")
def suggestions(visit: Visitor, under: str = "") -> Response:
    """Give each field's name and types, which the search box suggests."""
    return ApiResponse(in_use(visit, under))


@router.get("/recent")
def recent(visit: Visitor) -> Response:
    """Show the datasets that changed last, and fields to search them by."""
    matching = Matching.of(visit.database, visit.rights, "", "", True)
    latest = results.search(visit.database, matching, results.Search("-@modified", [], _RECENT))
    nodes = page_items.parsed(latest)
    absent = aggregates.absent_fields(visit.database, visit.rights, "", _DERIVED)
    telling = aggregates.telling_fields(visit.database, matching, _OFFERED)
    return visit.page(
        "recent",
        nodes=nodes,
        thumbnails=pictures.sources(visit, [node["path"] for node in nodes]),
        fields=[*telling, *(name for name in _DERIVED if name not in absent)],
    )


def in_use(visit: Visit, under: str) -> list[FieldInUse]:
    found = aggregates.fields_in_use(visit.database, visit.rights, under, "", _SUGGESTIONS)
    return [field for field in found.items if fields.is_whole(field.name)]


def _choices(text: str, name: str, facet: Facet) -> list[Choice]:
    parts, choices = query_text.parts_of(text), []
    for bucket in facet.values:
        condition = f"{name} = {query_text.literal(bucket.value, bucket.type)}"
        query = query_text.toggled(text, condition)
        choices.append(Choice(bucket.value, bucket.count, query, condition in parts))
    return choices
