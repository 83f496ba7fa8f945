"""Moving, copying, deleting and restoring folders."""

from typing import Annotated

import msgspec
from fastapi import Query, Request, Response

from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.versions import moves, restores, trash
from zarrbase.formats.wire.reports import Deletion
from zarrbase.server.api.folders import After, Folder, Limit
from zarrbase.server.api.history import text_of
from zarrbase.server.http import routes
from zarrbase.server.http.context import Call
from zarrbase.server.http.envelopes import answer, answer_body, openapi
from zarrbase.server.http.responses import Committed

router = routes.router("Moves")


class Move(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`target` is the whole new path, and must be free."""

    source: str
    target: str
    message: str | None = None


class Copy(Move, frozen=True):
    """`target` is the whole new path, and must be free. `as_of` takes the source from the past."""

    as_of: int | str | None = None


class Restore(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Without `as_of`, the latest deletion of the folder is undone. `to` is a free path to use."""

    path: str
    as_of: int | str | None = None
    to: str | None = None
    dry_run: bool = False
    message: str | None = None


@router.post("/move", response_model=Committed, openapi_extra=openapi(Move))
async def move(request: Request) -> Response:
    """Give a folder another path, all at once."""

    def work(call: Call, asked: Move) -> Committed:
        origin = call.saying(asked.message)
        return Committed(moves.move(call.database, origin, asked.source, asked.target))

    return await answer_body(request, Move, work)


@router.post("/copy", response_model=Committed, openapi_extra=openapi(Copy))
async def copy(request: Request) -> Response:
    """Copy a folder all at once, sharing the bytes of its chunks."""

    def work(call: Call, asked: Copy) -> Committed:
        origin, as_of = call.saying(asked.message), text_of(asked.as_of)
        return Committed(moves.copy(call.database, origin, asked.source, asked.target, as_of))

    return await answer_body(request, Copy, work)


@router.delete(f"/node/{routes.PATH}", response_model=Committed)
async def delete_node(
    request: Request,
    path: str,
    recursive: Annotated[bool, Query(description="Needed if it has children.")] = False,
    message: Annotated[str | None, Query(description="Why, for the history.")] = None,
) -> Response:
    """Put an array, a group or a folder in the trash."""
    return await answer(
        request, lambda c: Committed(moves.delete(c.database, c.saying(message), path, recursive))
    )


@router.get("/trash", response_model=Page[Deletion])
async def list_trash(
    request: Request, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the deletions at, under or above a path that can be undone, the latest first."""
    return await answer(
        request, lambda c: trash.list_trash(c.database, c.rights, path, after, limit)
    )


@router.post("/restore", response_model=restores.RestoreResult, openapi_extra=openapi(Restore))
async def restore(request: Request) -> Response:
    """Undo a deletion, or return a folder to an earlier moment. What is in the way is trashed."""

    def work(call: Call, asked: Restore) -> restores.RestoreResult:
        wanted = restores.Restore(asked.path, text_of(asked.as_of), asked.to)
        return restores.restore(call.database, call.saying(asked.message), wanted, asked.dry_run)

    return await answer_body(request, Restore, work)
