"""What a folder's page lists: its nodes and its other files, and an xarray group's variables."""

from dataclasses import dataclass
from typing import Any

from zarrbase.catalog.read import listings
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.search import results
from zarrbase.conventions import cf
from zarrbase.formats import keys
from zarrbase.server.web import page_items
from zarrbase.server.web.paging import Links, Place
from zarrbase.server.web.renderer import PAGE_ITEMS
from zarrbase.server.web.visits import Visit

_DOCUMENTS = 5  # A folder has at most this many metadata keys, which are not listed.
_DESCRIBING = [
    "long_name",
    "standard_name",
    "units",
    "calendar",
    "coordinates",
    "scale_factor",
    "_FillValue",
]

type Node = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Summary:
    """Arrays that share their dimensions, as xarray shows them."""

    sizes: dict[str, int]
    coordinates: list[Node]
    variables: list[Node]


@dataclass(frozen=True, slots=True)
class Contents:
    """A page of children. `missed` is a name that was asked for, with which none begins."""

    children: list[Node]
    summary: Summary | None
    pages: Links
    missed: str

    @property
    def is_whole(self) -> bool:
        return self.pages == Links()


def of(visit: Visit, node: Node, place: Place, name: str) -> Contents:
    """List a page of a folder, from the first child that begins with `name` if that is given."""
    asked = visit.database, visit.scope, (path := node["path"])
    start = listings.spelling_of(*asked, name) if name else ""
    found = listings.list_children(*asked, place.after, PAGE_ITEMS + _DOCUMENTS + 1, start or "")
    listed = [c for c in found.items if c.type == "folder" or not keys.is_metadata_key(c.name)]
    shown, wanted = listed[:PAGE_ITEMS], _DESCRIBING * (node["kind"] == "group")
    after = shown[-1].name + "/" * (shown[-1].type == "folder") if listed[PAGE_ITEMS:] else None
    nodes = iter(page_items.parsed(results.nodes_among(*asked, Page(shown, None), wanted)))
    children = [
        next(nodes) if c.type == "folder" else {"path": keys.join(path, c.name), "kind": "file"}
        for c in shown
    ]
    first = visit.url.node(path)
    pages = place.links(first, after)
    if start:  # This page has no cursor, so the next one cannot lead back to it.
        pages = Links(first, None, after and visit.url.node(path, after=after))
    summary = _summary(children) if wanted and pages == Links() else None
    if summary:
        children = [child for child in children if child["kind"] != "array"]
    return Contents(children, summary, pages, name if start is None else "")


def _summary(children: list[Node]) -> Summary | None:
    """Return the summary of a group's arrays, unless xarray could not make one dataset of them."""
    arrays = [child for child in children if child["kind"] == "array"]
    sizes: dict[str, int] = {}
    for array in arrays:
        dims, shape = array["dims"] or [], array["shape"]
        if shape is None or len(dims) != len(shape) or not all(dims):
            return None
        if any(sizes.setdefault(dim, n) != n for dim, n in zip(dims, shape, strict=True)):
            return None
    named = {*sizes}.union(*(cf.coordinates_in(a["attributes"]) for a in arrays))
    coordinates = [array for array in arrays if keys.name_of(array["path"]) in named]
    variables = [array for array in arrays if array not in coordinates]
    return Summary(sizes, coordinates, variables) if sizes else None
