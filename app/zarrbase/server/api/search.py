"""Searching and browsing nodes."""

from dataclasses import asdict
from typing import Annotated, Any

import msgspec
from fastapi import Query, Request, Response

from zarrbase import limits
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.search import aggregates, results
from zarrbase.server.api.folders import After, Folder, Limit
from zarrbase.server.http import routes
from zarrbase.server.http.context import Call
from zarrbase.server.http.envelopes import answer, answer_body, openapi, page_of, spliced

router = routes.router("Search")

_PageSize = Annotated[int, msgspec.Meta(ge=1, le=limits.PAGE_ITEMS)]
_NODE = {
    "type": "object",
    "description": "path, kind, format, dtype, shape, chunks, dims, codecs, modified, author, "
    "attributes and types. A folder that is no node has a path, and the kind `folder`.",
}
_NODES = page_of(_NODE)


class Matching(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The nodes at or below `under` that match `query`."""

    query: str = ""
    under: str = ""


class Search(Matching, frozen=True):
    """`sort` is a field, with `-` in front to descend. `attributes` names those to return."""

    sort: str = ""
    attributes: list[str] | None = None
    limit: _PageSize = 100
    after: str | None = None


class Facets(Matching, frozen=True):
    """`limit` is how many of each field's values to give."""

    fields: list[str] = []
    limit: _PageSize = 20


@router.post("/search", openapi_extra=openapi(Search, _NODES))
async def search(request: Request) -> Response:
    """Find nodes, a page at a time."""

    def work(call: Call, asked: Search) -> bytes:
        given = msgspec.structs.asdict(asked)
        return spliced(results.search(call.database, call.rights, results.Search(**given)))

    return await answer_body(request, Search, work)


@router.post("/search/count", openapi_extra=openapi(Matching, {"count": {"type": "integer"}}))
async def count(request: Request) -> Response:
    """Count the nodes that match."""

    def work(call: Call, asked: Matching) -> dict[str, Any]:
        return {"count": aggregates.count(call.database, call.rights, asked.query, asked.under)}

    return await answer_body(request, Matching, work)


@router.post("/search/facets", openapi_extra=openapi(Facets, {"facets": {"type": "object"}}))
async def facets(request: Request) -> Response:
    """Give each field's commonest values among the matches, and its least and greatest."""

    def work(call: Call, asked: Facets) -> dict[str, Any]:
        found = aggregates.facets(
            call.database, call.rights, asked.query, asked.under, asked.fields, asked.limit
        )
        return {"facets": {name: asdict(facet) for name, facet in found.items()}}

    return await answer_body(request, Facets, work)


@router.get("/search/fields", response_model=Page[aggregates.FieldInUse])
async def list_fields(
    request: Request, under: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the fields in use, with the types of their values."""
    return await answer(
        request,
        lambda call: asdict(
            aggregates.fields_in_use(call.database, call.rights, under, after, limit)
        ),
    )


@router.get("/nodes", openapi_extra=openapi(None, _NODES))
async def list_nodes(
    request: Request, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the arrays, groups and other folders directly in a folder, without attributes."""
    return await answer(
        request,
        lambda call: spliced(results.list_nodes(call.database, call.scope, path, after, limit)),
    )


@router.get(f"/node/{routes.PATH}", openapi_extra=openapi(None, {"node": _NODE}))
async def get_node(
    request: Request,
    path: str,
    attributes: Annotated[bool, Query(description="False leaves them out.")] = True,
) -> Response:
    """Describe one array, group or folder."""

    def work(call: Call) -> bytes:
        node = results.describe(call.database, call.rights, path, None if attributes else [])
        return f'{{"node":{node}}}'.encode()

    return await answer(request, work)
