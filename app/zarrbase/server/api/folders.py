"""Routes that list, measure and delete what lies under a path."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from zarrbase import limits
from zarrbase.catalog.read import listings
from zarrbase.catalog.read.listings import Child, Key, Page, Usage
from zarrbase.catalog.write import writer
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.server.http import routes
from zarrbase.server.http.context import Reader, Writer
from zarrbase.server.http.parameters import After, Body, Folder, Limit
from zarrbase.server.http.responses import ApiResponse, Committed

router = routes.router("Folders")

Everything = Annotated[bool, Query(description="Needed to delete the root.")]
History = Annotated[bool, Query(description="Give a user the `history_bytes` too.")]


class Paths(Body):
    """Some folders. With `history`, a user also gets the `history_bytes` of each."""

    paths: list[str] = Field(max_length=limits.PAGE_ITEMS)
    history: bool = False


@router.get("/keys", response_model=Page[Key])
def list_keys(
    caller: Reader, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the keys anywhere under a folder, in the order of their UTF-8 bytes."""
    return ApiResponse(listings.list_keys(caller.database, caller.scope, path, after, limit))


@router.get("/children", response_model=Page[Child])
def list_children(
    caller: Reader, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the keys and folders directly in a folder."""
    return ApiResponse(listings.list_children(caller.database, caller.scope, path, after, limit))


@router.get("/usage", response_model=Usage)
def get_usage(caller: Reader, path: Folder = "", history: History = False) -> Response:
    """Count the keys under a folder, and add up their sizes."""
    measure = listings.usage_with_history if history else listings.usage
    return ApiResponse(measure(caller.database, caller.scope, path))


@router.post("/usage", response_model=Page[Usage])
def get_usages(caller: Reader, body: Paths) -> Response:
    """Count the keys and bytes under each of several folders."""
    measure = listings.usage_with_history if body.history else listings.usage
    found = {path: measure(caller.database, caller.scope, path) for path in set(body.paths)}
    return ApiResponse(Page([found[path] for path in body.paths], None))


@router.delete("/keys", response_model=Committed)
def delete_keys(caller: Writer, path: Folder, all: Everything = False) -> Response:
    """Delete every key under a folder, as one revision."""
    # An unset variable in a script must not empty the catalog.
    if not keys.clean_path(path) and not all:
        raise InvalidError("the path is empty; to delete the whole catalog, add all=true")
    return ApiResponse(Committed(writer.delete_folder(caller.database, caller.origin, path)))
