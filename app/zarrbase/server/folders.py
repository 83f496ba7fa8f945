"""Listing and deleting what lies under a path."""

from typing import Annotated

from fastapi import Query, Request, Response

from zarrbase import limits
from zarrbase.catalog import listing, writing
from zarrbase.catalog.listing import Child, Key, Page, Usage
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.server import calls, routing
from zarrbase.server.replies import Committed, json_reply

router = routing.router("Folders")

Folder = Annotated[str, Query(description="A folder. The empty text is the root.")]
After = Annotated[str, Query(description="The `next` of the page before.")]
Everything = Annotated[bool, Query(description="Needed to delete the root.")]
Limit = Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)]


@router.get("/keys", response_model=Page[Key])
async def list_keys(
    request: Request, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the keys anywhere under a folder, in the order of their UTF-8 bytes."""
    return await calls.run(
        request, lambda call: json_reply(listing.list_keys(call.database, path, after, limit))
    )


@router.get("/children", response_model=Page[Child])
async def list_children(
    request: Request, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the keys and folders directly in a folder."""
    return await calls.run(
        request, lambda call: json_reply(listing.list_children(call.database, path, after, limit))
    )


@router.get("/usage", response_model=Usage)
async def get_usage(request: Request, path: Folder = "") -> Response:
    """Count the keys under a folder, and add up their sizes."""
    return json_reply(await calls.run(request, lambda call: listing.usage(call.database, path)))


@router.delete("/keys", response_model=Committed)
async def delete_keys(request: Request, path: Folder, all: Everything = False) -> Response:
    """Delete every key under a folder, as one revision."""

    def delete(call: calls.Call) -> int:
        # An unset variable in a script must not empty the catalog.
        if not keys.clean_path(path) and not all:
            raise InvalidError("the path is empty; to delete the whole catalog, add all=true")
        return writing.delete_folder(call.database, call.origin, path)

    return json_reply(Committed(await calls.run(request, delete)))
