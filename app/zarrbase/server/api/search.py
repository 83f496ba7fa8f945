"""Routes that search and browse nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from pydantic import Field

from zarrbase import limits
from zarrbase.catalog import large_documents
from zarrbase.catalog.db.database import Database
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.search import aggregates, matching, results
from zarrbase.catalog.search.branch_index import searchable
from zarrbase.catalog.search.facets import Facet, facets
from zarrbase.query import fields
from zarrbase.query.tree import fields_in
from zarrbase.server.http import routes
from zarrbase.server.http.context import Caller, OnBranch
from zarrbase.server.http.parameters import After, Body, Folder, Limit
from zarrbase.server.http.responses import ApiResponse, page_of_json
from zarrbase.values import media_types

router = routes.router("Search")

_PageSize = Annotated[int, Field(ge=1, le=limits.PAGE_ITEMS)]
_MEMBERS = (
    "path, kind, format, dtype, shape, chunks, dims, codecs, modified, author, attributes and "
    "types, and `fields` if derived ones are asked for. "
    "A folder that is no node has a path, and the kind `folder`."
)
_Node = Annotated[dict[str, Any], Field(description=_MEMBERS)]


class Matching(Body):
    """The nodes at or below `under` that match `query`, or with `datasets` the datasets."""

    query: str = ""
    under: str = ""
    datasets: bool = False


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


class Wait(Body):
    seconds: Annotated[float, Field(gt=0, le=limits.QUERY_SECONDS)] = limits.QUERY_SECONDS


@router.post("/search", response_model=Page[_Node])
def search(request: Request, caller: OnBranch, body: Search = Search()) -> Response:
    """Find nodes or datasets, a page at a time."""
    wanted = results.Search(body.sort, body.attributes, body.limit, body.after)
    named = [body.sort.removeprefix("-"), *(body.attributes or ())]
    with _searching(request, caller, body, named) as (database, matched):
        return page_of_json(results.search(database, matched, wanted))


@router.post("/search/count", response_model=dict[Literal["count"], int])
def count(request: Request, caller: OnBranch, body: Matching = Matching()) -> Response:
    """Count the nodes or the datasets that match."""
    with _searching(request, caller, body, []) as (database, matched):
        return ApiResponse({"count": aggregates.count(database, matched)})


@router.post("/search/facets", response_model=dict[Literal["facets"], dict[str, Facet]])
def list_facets(request: Request, caller: OnBranch, body: Facets = Facets()) -> Response:
    """Give each field's commonest values among the matches, and its least and greatest."""
    with _searching(request, caller, body, body.fields) as (database, matched):
        found = facets(database, matched, body.fields, body.limit)
    message = {"facets": {name: asdict(facet) for name, facet in found.items()}}
    return ApiResponse(media_types.dumps(message, media_types.JSON))  # It holds users' values.


@router.post("/search/wait", response_model=dict[Literal["current"], bool])
async def wait(request: Request, caller: Caller, body: Wait = Wait()) -> Response:
    """Wait until the derived fields have everything that was written before this request."""
    caller.rights.require_member("waiting for the search index")
    return ApiResponse({"current": await request.app.state.deriving.wait(body.seconds)})


@contextmanager
def _searching(
    request: Request, caller: OnBranch, body: Matching, named: list[str]
) -> Iterator[tuple[Database, matching.Matching]]:
    """Yield the database to search, with the derived fields if the query or `named` needs them."""
    asked, derive = (body.query, body.under, body.datasets), None
    found = matching.Matching.of(caller.database, caller.rights, *asked)
    if caller.scope.branch is not None:
        used = {field.key for field in fields_in(found.query)}.union(named)
        if fields.WORDS.key in used or any(map(fields.is_derived, used)):
            large_documents.keep_here()
            derive = request.app.state.deriving.on_branch
    with searchable(caller.database, caller.scope, body.under, derive) as database:
        yield database, found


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
