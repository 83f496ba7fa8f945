"""The page of an array, a group or a folder, and the parts of it that load later."""

import json
import re
from typing import Annotated, Any

from fastapi import Query, Response

from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.read import listings
from zarrbase.catalog.search import results
from zarrbase.catalog.versions import moves
from zarrbase.catalog.write import metadata
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.server.http import routes
from zarrbase.server.previews.workers import PreviewWorkers
from zarrbase.server.web import page_items, schema_fields, snippets, visits
from zarrbase.server.web.renderer import PAGE_ITEMS, redirect
from zarrbase.server.web.visits import PostedForm, Submitter, Visit, Visitor
from zarrbase.values.typed import Attributes

router = visits.router()

Start = Annotated[int, Query(ge=0)]


@router.get("/")
def home(
    visit: Visitor,
    after: str = "",
    start: Start = 0,
    edit: str = "",
    seen: str = "",
    done: str = "",
) -> Response:
    return browse(visit, "", after, start, edit, seen, "", done)


@router.get(f"/browse/{routes.PATH}")
def browse(
    visit: Visitor,
    path: str,
    after: str = "",
    start: Start = 0,
    edit: str = "",
    seen: str = "",
    at: str = "",
    done: str = "",
) -> Response:
    """Show a node. `start` is the first attribute to list, and `at` the place to preview.

    `edit` is an attribute to edit, and `seen` its hash when the editing began. That is in the URL
    because a browser that comes back to the page puts the typed text into a newly fetched form.
    """
    draft = page_items.Draft(page_items.name_in(edit), began=seen) if edit else None
    return node_page(visit, path, after, start, draft, at=at, done=done)


@router.get(f"/size/{routes.PATH}")
def size(visit: Visitor, path: str) -> Response:
    return visit.page("size", usage=listings.usage(visit.database, visit.scope, path))


@router.get(f"/preview/{routes.PATH}")
async def preview(visit: Visitor, path: str, at: str = "") -> Response:
    previews: PreviewWorkers = visit.request.app.state.previews
    place = list(map(int, re.findall(r"[0-9]{1,19}", at)))
    picture = await previews.picture_of(visit.scope, path := keys.clean_path(path), place)
    return visit.page("preview", path=path, picture=picture)


@router.post(f"/delete/{routes.PATH}")
def delete(visit: Submitter, form: PostedForm, path: str) -> Response:
    moves.delete(visit.database, visit.with_message(form["message"] or None), path, recursive=True)
    return redirect(visit.url("trash", keys.parent_of(keys.clean_path(path)), done="deleted"))


def node_page(
    visit: Visit,
    path: str,
    after: str = "",
    start: int = 0,
    draft: page_items.Draft | None = None,
    **context: Any,
) -> Response:
    path = keys.clean_path(path)
    node = json.loads(results.describe(visit.database, visit.scope, path, []))
    attributes = Attributes({})
    if node["kind"] != "folder":
        attributes = metadata.load_attributes(visit.database, visit.scope, metadata.NodeRef(path))
    if node["kind"] == "array":
        key = keys.join(path, keys.ZARR_JSON if node["format"] == 3 else keys.ZARRAY)
        structure = metadata.load_document(visit.database, visit.scope, key).structure
        context |= {"structure": structure, "inner": nodes.inner_chunks(structure)}
    else:
        found = results.list_nodes(visit.database, visit.scope, path, after, PAGE_ITEMS)
        context |= {"children": page_items.parsed(found), "after": after, "next": found.next}
    is_openable = node["kind"] != "folder" and visit.rights.can(READ, path)
    return visit.page(
        "array" if node["kind"] == "array" else "folder",
        path=path,
        node=node,
        attributes=page_items.attributes(attributes, start, draft),
        schema=schema_fields.view_of(visit, path, attributes),
        snippets=snippets.for_node(visit, node) if is_openable else {},
        **context,
    )
