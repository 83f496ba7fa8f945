"""Routes for the history, revisions and tags."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query, Response

from zarrbase.catalog.read import scopes
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.versions import history, tags
from zarrbase.formats.wire.reports import Tag
from zarrbase.server.api.parameters import After, Body, Folder, Limit, text_of
from zarrbase.server.http import routes
from zarrbase.server.http.context import AS_OF, Caller
from zarrbase.server.http.responses import ApiResponse, page_of_json

router = routes.router("History")

AsOf = Annotated[str | None, Query(description=AS_OF)]


@dataclass(frozen=True, slots=True)
class Pinned:
    """What this revision holds under the path will never change."""

    revision: int


class NewTag(Body):
    """A tag to make. Without `as_of`, it names the present."""

    path: str
    name: str
    as_of: int | str | None = None
    message: str | None = None


@router.get("/history", response_model=Page[dict[str, Any]])
def list_events(
    caller: Caller, path: Folder = "", after: After = "", limit: Limit = 100
) -> Response:
    """List who changed what at and under a path, the latest first.

    An event has a revision, before, time, action, author, message, path, source, as_of, changes,
    has_more and chunks.
    """
    return page_of_json(history.list_events(caller.database, caller.rights, path, after, limit))


@router.get("/revision", response_model=Pinned)
def pin_revision(caller: Caller, path: Folder = "", as_of: AsOf = None) -> Response:
    """Give the revision of a version, or the latest, at which a folder can be read."""
    return ApiResponse(Pinned(scopes.pin(caller.database, caller.rights, as_of, path)))


@router.get("/tags", response_model=Page[Tag])
def list_tags(
    caller: Caller, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the tags on a folder, above it and under it."""
    return ApiResponse(tags.list_tags(caller.database, caller.rights, path, after, limit))


@router.post("/tags", response_model=Tag)
def add_tag(caller: Caller, body: NewTag) -> Response:
    """Name a version of a folder, and keep it for good."""
    origin, as_of = caller.with_message(body.message), text_of(body.as_of)
    return ApiResponse(tags.add(caller.database, origin, body.path, body.name, as_of))


@router.delete("/tags", response_model=Tag)
def delete_tag(caller: Caller, path: Folder, name: str) -> Response:
    """Remove a tag. The data that only this tag kept can then expire."""
    return ApiResponse(tags.delete(caller.database, caller.origin, path, name))
