"""Routes that move, copy, delete and restore folders."""

from typing import Annotated

from fastapi import Query, Response

from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.versions import moves, restores, trash
from zarrbase.formats.wire.reports import Deletion
from zarrbase.server.http import routes
from zarrbase.server.http.context import Caller
from zarrbase.server.http.parameters import NEWER_CLIENT, After, Body, Folder, Limit, text_of
from zarrbase.server.http.responses import ApiResponse, Committed

router = routes.router("Moves")


class Move(Body):
    """`target` is the whole new path, and must be free."""

    source: str
    target: str
    message: str | None = None


class Copy(Move):
    """`target` is the whole new path, and must be free. `as_of` takes the source from the past."""

    as_of: int | str | None = None


class Restore(Body):
    """Without `as_of`, the latest deletion of the folder is undone. `to` is a free path to use."""

    path: str
    as_of: int | str | None = None
    to: str | None = None
    dry_run: bool = False
    message: str | None = None


@router.post("/move", response_model=Committed)
def move(caller: Caller, body: Move) -> Response:
    """Give a folder another path, all at once."""
    origin = caller.with_message(body.message)
    return ApiResponse(Committed(moves.move(caller.database, origin, body.source, body.target)))


@router.post("/copy", response_model=Committed)
def copy(caller: Caller, body: Copy) -> Response:
    """Copy a folder all at once, sharing the bytes of its chunks."""
    origin, as_of = caller.with_message(body.message), text_of(body.as_of)
    revision = moves.copy(caller.database, origin, body.source, body.target, as_of)
    return ApiResponse(Committed(revision))


@router.delete(f"/node/{routes.PATH}", response_model=Committed)
def delete_node(
    caller: Caller,
    path: str,
    recursive: Annotated[bool, Query(description="Needed if it has children.")] = False,
    message: Annotated[str | None, Query(description="Why, for the history.")] = None,
) -> Response:
    """Put an array, a group or a folder in the trash."""
    revision = moves.delete(caller.database, caller.with_message(message), path, recursive)
    return ApiResponse(Committed(revision))


@router.get("/trash", response_model=Page[Deletion])
def list_trash(
    caller: Caller, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the deletions at, under or above a path that can be undone, the latest first."""
    return ApiResponse(trash.list_trash(caller.database, caller.rights, path, after, limit))


@router.post("/restore", response_model=restores.RestoreResult, dependencies=[NEWER_CLIENT])
def restore(caller: Caller, body: Restore) -> Response:
    """Undo a deletion, or return a folder to an earlier version. What is in the way is trashed."""
    wanted = restores.Restore(body.path, text_of(body.as_of), body.to)
    origin = caller.with_message(body.message)
    return ApiResponse(restores.restore(caller.database, origin, wanted, body.dry_run))
