"""The page of an array, a group or a folder."""

import json
from typing import Annotated, Any

from fastapi import Query, Response

from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.read import listings
from zarrbase.catalog.search import results
from zarrbase.catalog.versions import moves
from zarrbase.catalog.write import metadata
from zarrbase.conventions import ome
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.server.http import routes
from zarrbase.server.web import contents, dataset_facts, page_items, schema_fields, snippets, visits
from zarrbase.server.web.paging import Paged, Place
from zarrbase.server.web.renderer import redirect
from zarrbase.server.web.visits import PostedForm, Submitter, Visit, Visitor
from zarrbase.values.typed import Attributes

router = visits.router()

Start = Annotated[int, Query(ge=0)]


@router.get("/")
def home(
    visit: Visitor,
    place: Paged,
    name: str = "",
    start: Start = 0,
    edit: str = "",
    seen: str = "",
    done: str = "",
) -> Response:
    return browse(visit, "", place, name, start, edit, seen, done)


@router.get(f"/browse/{routes.PATH}")
def browse(
    visit: Visitor,
    path: str,
    place: Paged,
    name: str = "",
    start: Start = 0,
    edit: str = "",
    seen: str = "",
    done: str = "",
) -> Response:
    """Show a node. `name` begins the first child to list, and `start` is the first attribute.

    `edit` is an attribute to edit, and `seen` its hash when the editing began. That is in the URL
    because a browser that comes back to the page puts the typed text into a newly fetched form.
    """
    draft = page_items.Draft(page_items.name_in(edit), began=seen) if edit else None
    return node_page(visit, path, place, name.strip(), start, draft, done=done)


@router.get(f"/size/{routes.PATH}")
def size(visit: Visitor, path: str) -> Response:
    return visit.page("size", usage=listings.usage(visit.database, visit.scope, path))


@router.post(f"/delete/{routes.PATH}")
def delete(visit: Submitter, form: PostedForm, path: str) -> Response:
    moves.delete(visit.database, visit.with_message(form["message"] or None), path, recursive=True)
    return redirect(visit.url("trash", keys.parent_of(keys.clean_path(path)), done="deleted"))


def node_page(
    visit: Visit,
    path: str,
    place: Place | None = None,
    name: str = "",
    start: int = 0,
    draft: page_items.Draft | None = None,
    **context: Any,
) -> Response:
    path = keys.clean_path(path)
    node = json.loads(results.describe(visit.database, visit.scope, path, []))
    attributes, is_node = Attributes({}), node["kind"] != "folder"
    if is_node:
        attributes = metadata.load_attributes(visit.database, visit.scope, metadata.NodeRef(path))
    listed, image = None, ome.image_in(attributes.plain)
    if node["kind"] == "array":
        key = keys.join(path, keys.ZARR_JSON if node["format"] == 3 else keys.ZARRAY)
        structure = metadata.load_document(visit.database, visit.scope, key).structure
        context |= {"structure": structure, "inner": nodes.inner_chunks(structure)}
    else:
        listed = contents.of(visit, node, place or Place(), name)
    is_openable = is_node and visit.rights.can(READ, path)
    return visit.page(
        "array" if node["kind"] == "array" else "folder",
        path=path,
        node=node,
        listed=listed,
        image=image,
        extents=dataset_facts.extents_of(visit, path) if is_openable else None,
        citations=dataset_facts.citations_of(visit, path) if is_openable else [],
        branches=dataset_facts.branches_of(visit, path),
        attributes=page_items.attributes(attributes, start, draft),
        schema=schema_fields.view_of(visit, path, attributes),
        snippets=snippets.for_node(visit, node, attributes, listed) if is_openable else {},
        **context,
    )
