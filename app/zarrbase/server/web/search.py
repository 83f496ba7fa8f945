"""The search page: its results as a table, a gallery or CSV, and its hints."""

import csv
import difflib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse

from zarrbase import limits
from zarrbase.catalog.search import results
from zarrbase.errors import InvalidError
from zarrbase.formats.csv_cells import cell_of
from zarrbase.query import query_text
from zarrbase.query.result_fields import STRUCTURE_COLUMNS, pick, row_of
from zarrbase.server.web import facets, page_items, pictures, renderer, visits
from zarrbase.server.web.paging import Paged, Place
from zarrbase.server.web.search_view import Searched, View

router = visits.router()

_RESULTS, _HINTED_WORDS = 50, 10

type Row = tuple[dict[str, Any], list[Any]]  # A node, and its value in each column.


@dataclass(frozen=True, slots=True)
class Unknown:
    """A field that nothing has. `near` is a similar one, and `link` searches with that."""

    name: str
    near: str | None = None
    link: str = ""


@router.get("/search")
def search(
    view: Searched, place: Paged, more: str = "", field: str = "", low: str = "", high: str = ""
) -> Response:
    """Show results. `field`, `low` and `high` come from a facet's form, and join the query.

    `more` is a facet to show all the values of.
    """
    if field:
        bounded = query_text.bounded(view.given.q, field, low.strip(), high.strip())
        return renderer.redirect(view.link(q=bounded))
    try:
        return _results(view, place, more)
    except InvalidError as error:
        return view.visit.page("search", view=view, box=_mendable(view), error=error)


@router.get("/search.csv")
def download(view: Searched) -> Response:
    """Send all the results, in the columns of `zarrbase search --format csv`."""

    def pages() -> Iterator[bytes]:
        rows, after = _rows(view, None, limits.PAGE_ITEMS)
        yield "\N{BYTE ORDER MARK}".encode() + _csv([[*STRUCTURE_COLUMNS, *view.columns]])
        while True:
            yield _csv([row_of(*row) for row in rows])
            if after is None:
                return
            rows, after = _rows(view, after, limits.PAGE_ITEMS)

    first = next(parts := pages())  # A bad query fails here, while it can still get its page.
    headers = renderer.HEADERS | {"content-disposition": 'attachment; filename="results.csv"'}
    return StreamingResponse(chain([first], parts), headers=headers, media_type="text/csv")


def _results(asked: View, place: Place, more: str) -> Response:
    view, (rows, after) = asked, _rows(asked, place.after or None, _RESULTS)
    may_widen = not (rows or asked.given.show or place.after)
    if may_widen and (nodes := _rows(other := asked.changed(show="nodes"), None, _RESULTS))[0]:
        view, (rows, after) = other, nodes
    typed, visit = view.given.q, view.visit
    paths = [node["path"] for node, _ in rows]
    return visit.page(
        "search",
        view=view,
        box=asked,
        rows=rows,
        thumbnails=pictures.sources(visit, paths) if view.given.layout else None,
        chips={
            view.meaning_of(part): query_text.toggled(typed, part)
            for part in query_text.parts_of(typed)
        },
        unknown=_unknown(asked, rows),
        field_words=[] if rows else _field_words(view),
        held=[]
        if rows
        else [f for f in facets.in_use(visit, view.given.under) if f.name in view.named],
        more=more,
        pages=place.links(view.link(), after),
    )


def _rows(view: View, after: str | None, limit: int) -> tuple[list[Row], str | None]:
    """Return a page. Where a dataset lacks a column's attribute, its nodes' values stand in."""
    database, matching, columns = view.visit.database, view.matching, view.columns
    found = results.search(database, matching, results.Search(view.order, columns, limit, after))
    rows = [(node, [pick(node, name) for name in columns]) for node in page_items.parsed(found)]
    groups = [row for row in rows if row[0]["kind"] == "group" and matching.is_of_datasets]
    for column, name in enumerate(columns):
        if name[0] != "@" and (lacking := [row for row in groups if row[1][column] == ""]):
            paths = [node["path"] for node, _ in lacking]
            values = results.member_values(database, matching, paths, name)
            for (_, cells), own in zip(lacking, values, strict=True):
                cells[column] = own if len(own) > 1 else next(iter(own), "")
    return rows, found.next


def _csv(rows: list[list[Any]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(map(cell_of, row) for row in rows)
    return text.getvalue().encode()


def _unknown(view: View, rows: list[Row]) -> list[Unknown]:
    seen = {
        name
        for _, cells in rows
        for name, cell in zip(view.columns, cells, strict=True)
        if cell != ""
    }
    if not (absent := view.absent([name for name in view.named if name not in seen])):
        return []
    known = {
        field.name.lower(): field.name for field in facets.in_use(view.visit, view.given.under)
    }
    found = []
    for name in absent:
        found.append(Unknown(name))
        for near in map(known.__getitem__, difflib.get_close_matches(name.lower(), known, 1)):
            texts = view.hidden("q", "sort", "columns")
            mended = {own: query_text.renamed(text, name, near) for own, text in texts.items()}
            found[-1] = Unknown(name, near, view.link(**mended) if mended != texts else "")
    return found


def _field_words(view: View) -> list[str]:
    """Return the names of fields that were searched for as words."""
    words = " ".join(re.findall(r"\btext\('([^']*)'\)", view.query)).split()
    return [query_text.field_named(w) for w in words[:_HINTED_WORDS] if view.is_field(w)]


def _mendable(view: View) -> View:
    """Return a failed search for the search box, without an order or columns that are at fault."""
    for name in ("sort", "columns"):
        alone = view.changed(**{"q": "", "sort": "", "columns": ""} | view.hidden(name))
        try:
            _rows(alone, None, 1)
        except InvalidError:
            view = view.changed(**{name: ""})
    return view
