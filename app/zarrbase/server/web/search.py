"""The search page, its facets, and the fields that the search box suggests."""

import difflib
from dataclasses import asdict, dataclass
from typing import Any

from fastapi import Response

from zarrbase.catalog.search import aggregates, results
from zarrbase.catalog.search.facets import Facet
from zarrbase.catalog.search.facets import facets as facets_of
from zarrbase.catalog.search.matching import Matching
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.query import fields, parser, query_text
from zarrbase.query.result_fields import pick
from zarrbase.server.http.responses import ApiResponse
from zarrbase.server.web import page_items, renderer, visits
from zarrbase.server.web.urls import Urls
from zarrbase.server.web.visits import Visit, Visitor

router = visits.router()

_RESULTS, _FACETS, _VALUES, _COLUMNS, _SUGGESTIONS = 50, 6, 8, 20, 5000


@dataclass(frozen=True, slots=True)
class View:
    """What the URL of a search says. Without `columns`, they are the attributes that it names."""

    q: str
    under: str
    sort: str
    columns: str | None

    def link(self, url: Urls, page: str = "search", **changes: Any) -> str:
        return url(page, **asdict(self) | changes)

    @property
    def shown(self) -> list[str]:
        if self.columns is not None:
            return query_text.names_in(self.columns)[:_COLUMNS]
        named = [*query_text.attributes_in(parser.parse(self.q)), self.sort.removeprefix("-")]
        return list(dict.fromkeys(name for name in named if name[:1] not in "@"))[:_COLUMNS]


@dataclass(frozen=True, slots=True)
class Choice:
    """A facet's value, and the query that a click on it leads to."""

    label: Any
    count: int
    query: str
    is_chosen: bool


@router.get("/search")
def search(
    visit: Visitor,
    q: str = "",
    under: str = "",
    sort: str = "",
    columns: str | None = None,
    after: str = "",
    field: str = "",
    low: str = "",
    high: str = "",
) -> Response:
    """Show results. `field`, `low` and `high` come from a facet's form, and join the query."""
    view = View(q.strip(), keys.clean_path(under), sort, columns)
    meant = (
        query_text.bounded(q, field, low.strip(), high.strip()) if field else query_text.as_words(q)
    )
    if meant is not None:
        return renderer.redirect(view.link(visit.url, q=meant))
    try:
        return _results(visit, view, after)
    except InvalidError as error:
        return visit.page("search", view=view, error=error)


@router.get("/facets")
def facets(
    visit: Visitor, q: str = "", under: str = "", sort: str = "", columns: str | None = None
) -> Response:
    view, asked = (
        View(q, under, sort, columns),
        (visit.database, Matching.of(visit.database, visit.rights, q, under)),
    )
    shown = view.shown
    names = [*shown[:_FACETS], *aggregates.telling_fields(*asked, _FACETS), "@kind", "@dtype"]
    found = facets_of(*asked, list(dict.fromkeys(names)), _VALUES)
    return visit.page(
        "facets",
        view=view,
        columns=shown,
        count=sum(bucket.count for bucket in found["@kind"].values),
        facets=[(name, f, _choices(q, name, f)) for name, f in found.items() if f.values],
    )


@router.get("/suggestions")
def suggestions(visit: Visitor, under: str = "") -> Response:
    """Give each field's name and types, which the search box suggests."""
    found = aggregates.fields_in_use(visit.database, visit.rights, under, "", _SUGGESTIONS)
    return ApiResponse([field for field in found.items if fields.is_whole(field.name)])


def _unknown(visit: Visit, view: View) -> dict[str, list[str]]:
    """Return the query's attributes that no node has, each with a similar name if there is one."""
    named = set(query_text.attributes_in(parser.parse(view.q)))
    found = aggregates.fields_in_use(
        visit.database, visit.rights, view.under, "", _SUGGESTIONS if named else 1
    )
    known = [field.name for field in found.items]
    absent = () if found.next else sorted(named.difference(known))
    return {name: difflib.get_close_matches(name, known, 1) for name in absent}


def _results(visit: Visit, view: View, after: str) -> Response:
    columns = view.shown
    asked = results.Search(view.sort, columns, _RESULTS, after or None)
    found = results.search(
        visit.database, Matching.of(visit.database, visit.rights, view.q, view.under), asked
    )
    return visit.page(
        "search",
        view=view,
        columns=columns,
        rows=[(node, [pick(node, name) for name in columns]) for node in page_items.parsed(found)],
        chips={part: query_text.toggled(view.q, part) for part in query_text.parts_of(view.q)},
        unknown={} if found.items else _unknown(visit, view),
        after=after,
        next=found.next,
    )


def _choices(text: str, name: str, facet: Facet) -> list[Choice]:
    parts, choices = query_text.parts_of(text), []
    for bucket in facet.values:
        condition = f"{name} = {query_text.literal(bucket.value, bucket.type)}"
        query = query_text.toggled(text, condition)
        choices.append(Choice(bucket.value, bucket.count, query, condition in parts))
    return choices
