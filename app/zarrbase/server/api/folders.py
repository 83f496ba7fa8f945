"""Listing and deleting what lies under a path."""

from typing import Annotated

import msgspec
from fastapi import Query, Request, Response

from zarrbase import limits
from zarrbase.catalog.read import listings
from zarrbase.catalog.read.listings import Child, Key, Page, Usage
from zarrbase.catalog.write import writer
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.server.http import context, routes
from zarrbase.server.http.envelopes import answer, answer_body, openapi
from zarrbase.server.http.responses import Committed

router = routes.router("Folders")

Folder = Annotated[str, Query(description="A folder. The empty text is the root.")]
After = Annotated[str, Query(description="The `next` of the page before.")]
Everything = Annotated[bool, Query(description="Needed to delete the root.")]
History = Annotated[bool, Query(description="Give a user the `history_bytes` too.")]
Limit = Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)]


class Paths(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Some folders. With `history`, a user also gets the `history_bytes` of each."""

    paths: Annotated[list[str], msgspec.Meta(max_length=limits.PAGE_ITEMS)]
    history: bool = False


@router.get("/keys", response_model=Page[Key], openapi_extra=routes.scoped())
async def list_keys(
    request: Request, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the keys anywhere under a folder, in the order of their UTF-8 bytes."""
    return await answer(
        request, lambda c: listings.list_keys(c.database, c.scope, path, after, limit)
    )


@router.get("/children", response_model=Page[Child], openapi_extra=routes.scoped())
async def list_children(
    request: Request, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the keys and folders directly in a folder."""
    return await answer(
        request, lambda call: listings.list_children(call.database, call.scope, path, after, limit)
    )


@router.get("/usage", response_model=Usage, openapi_extra=routes.scoped())
async def get_usage(request: Request, path: Folder = "", history: History = False) -> Response:
    """Count the keys under a folder, and add up their sizes."""
    measure = listings.usage_with_history if history else listings.usage
    return await answer(request, lambda call: measure(call.database, call.scope, path))


@router.post("/usage", response_model=Page[Usage], openapi_extra=routes.scoped(openapi(Paths)))
async def get_usages(request: Request) -> Response:
    """The same for each of several folders."""

    def work(call: context.Call, asked: Paths) -> Page[Usage]:
        measure = listings.usage_with_history if asked.history else listings.usage
        found = {path: measure(call.database, call.scope, path) for path in set(asked.paths)}
        return Page([found[path] for path in asked.paths], None)

    return await answer_body(request, Paths, work)


@router.delete("/keys", response_model=Committed, openapi_extra=routes.scoped(reads=False))
async def delete_keys(request: Request, path: Folder, all: Everything = False) -> Response:
    """Delete every key under a folder, as one revision."""

    def delete(call: context.Call) -> Committed:
        # An unset variable in a script must not empty the catalog.
        if not keys.clean_path(path) and not all:
            raise InvalidError("the path is empty; to delete the whole catalog, add all=true")
        return Committed(writer.delete_folder(call.database, call.origin, path))

    return await answer(request, delete)
