"""Routes that search and browse nodes."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import Field

from zarrbase import limits
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.search import aggregates, results
from zarrbase.catalog.search.branch_index import searchable
from zarrbase.server.http import routes
from zarrbase.server.http.context import OnBranch
from zarrbase.server.http.parameters import After, Body, Folder, Limit
from zarrbase.server.http.responses import ApiResponse, page_of_json
from zarrbase.values import media_types

router = routes.router("Search")

_PageSize = Annotated[int, Field(ge=1, le=limits.PAGE_ITEMS)]
_MEMBERS = (
    "path, kind, format, dtype, shape, chunks, dims, codecs, modified, author, attributes and "
    "types. A folder that is no node has a path, and the kind `folder`."
)
_Node = Annotated[dict[str, Any], Field(description=_MEMBERS)]


class Matching(Body):
    """The nodes at or below `under` that match `query`."""

    query: str = ""
    under: str = ""


class Search(Matching):
    """`sort` is a field, with `-` in front to descend. `attributes` names those to return."""

    sort: str = ""
    attributes: list[str] | None = None
    limit: _PageSize = 100
    after: str | None = None


class Facets(Matching):
    """`limit` is how many of each field's values to give."""

    fields: list[str] = Field(default_factory=list)
    limit: _PageSize = 20


@router.post("/search", response_model=Page[_Node])
def search(caller: OnBranch, body: Search = Search()) -> Response:
    """Find nodes, a page at a time."""
    wanted = results.Search(**dict(body))
    with searchable(caller.database, caller.scope, body.under) as database:
        return page_of_json(results.search(database, caller.rights, wanted))


@router.post("/search/count", response_model=dict[Literal["count"], int])
def count(caller: OnBranch, body: Matching = Matching()) -> Response:
    """Count the nodes that match."""
    with searchable(caller.database, caller.scope, body.under) as database:
        found = aggregates.count(database, caller.rights, body.query, body.under)
    return ApiResponse({"count": found})


@router.post("/search/facets", response_model=dict[Literal["facets"], dict[str, aggregates.Facet]])
def facets(caller: OnBranch, body: Facets = Facets()) -> Response:
    """Give each field's commonest values among the matches, and its least and greatest."""
    with searchable(caller.database, caller.scope, body.under) as database:
        found = aggregates.facets(
            database, caller.rights, body.query, body.under, body.fields, body.limit
        )
    message = {"facets": {name: asdict(facet) for name, facet in found.items()}}
    return ApiResponse(media_types.dumps(message, media_types.JSON))  # It holds users' values.


@router.get("/search/fields", response_model=Page[aggregates.FieldInUse])
def list_fields(
    caller: OnBranch, under: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the fields in use, with the types of their values."""
    with searchable(caller.database, caller.scope, under) as database:
        found = aggregates.fields_in_use(database, caller.rights, under, after, limit)
    return ApiResponse(found)


@router.get("/nodes", response_model=Page[_Node])
def list_nodes(
    caller: OnBranch, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the arrays, groups and other folders directly in a folder, without attributes."""
    return page_of_json(results.list_nodes(caller.database, caller.scope, path, after, limit))


@router.get(f"/node/{routes.PATH}", response_model=dict[Literal["node"], _Node])
def get_node(
    caller: OnBranch,
    path: str,
    attributes: Annotated[bool, Query(description="False leaves them out.")] = True,
) -> Response:
    """Describe one array, group or folder."""
    node = results.describe(caller.database, caller.scope, path, None if attributes else [])
    return ApiResponse(f'{{"node":{node}}}'.encode())
