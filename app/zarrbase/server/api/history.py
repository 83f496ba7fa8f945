"""Routes for the history, differences, reverts, the change feed and tags."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import Header, Query, Request, Response
from pydantic import Field

from zarrbase.catalog.merging import reverts
from zarrbase.catalog.read import scopes
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.versions import diffs, history, tags
from zarrbase.formats.wire import events
from zarrbase.formats.wire.reports import Tag
from zarrbase.server.feed import stream
from zarrbase.server.http import routes
from zarrbase.server.http.context import AsOf, Caller, OnBranch
from zarrbase.server.http.parameters import NEWER_CLIENT, After, Body, Folder, Limit, text_of
from zarrbase.server.http.responses import ApiResponse, Committed, page_of_json

router = routes.router("History")

_Revision = Annotated[int, Field(ge=0, lt=10**18)]
Old = Annotated[str | None, Query(description="A version. On a branch, by default its base.")]
New = Annotated[str | None, Query(description="A version. By default the present.")]
Cursor = Annotated[str | None, Query(description="A revision or a `cursor`. By default, now.")]
Wait = Annotated[
    float | None, Query(ge=0, le=3600, description="End after the first changes, or these seconds.")
]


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


class Revert(Body):
    """The event in the history of `path` that has this `revision`, and any `before` given."""

    path: str
    revision: _Revision
    before: _Revision | None = None
    branch: str | None = None
    message: str | None = None


@router.get("/history", response_model=Page[dict[str, Any]], dependencies=[NEWER_CLIENT])
def list_events(
    caller: OnBranch, path: Folder = "", after: After = "", limit: Limit = 100
) -> Response:
    """List who changed what at and under a path, the latest first.

    An event has a revision, before, time, action, author, message, path, source, as_of, changes,
    has_more, chunks, arrays, under, branch and merged.
    """
    return page_of_json(history.list_events(caller.database, caller.scope, path, after, limit))


@router.get("/diff", response_model=Page[dict[str, Any]])
def diff(caller: OnBranch, path: Folder = "", old: Old = None, new: New = None) -> Response:
    """List all that differs under a path between two versions, or a branch and its base.

    A change has a path, kind, attribute, old, new and regions.
    """
    found = diffs.compare(caller.database, replace(caller.scope, as_of=new), path, old)
    return page_of_json(Page(found, None))


@router.post("/revert", response_model=Committed)
def revert(request: Request, caller: Caller, body: Revert) -> Response:
    """Undo one event of the history, and keep everything that was done since."""
    origin = replace(caller.with_message(body.message), branch=body.branch)
    asked = origin, body.path, body.revision, body.before, request.app.state.merge_workers
    return ApiResponse(Committed(reverts.revert(caller.catalog, *asked)))


@router.get(
    "/watch",
    response_class=Response,
    responses={
        200: {"description": "An event for each change", "content": {events.MEDIA_TYPE: {}}}
    },
)
async def watch(
    request: Request,
    caller: OnBranch,
    path: Folder = "",
    after: Cursor = None,
    wait: Wait = None,
    last_event_id: Annotated[str | None, Header(description="Replaces `after`.")] = None,
) -> Response:
    """Stream each change under a path once and in order, as server-sent events."""
    return await stream.response(request, path, last_event_id or after, wait)


@router.get("/revision", response_model=Pinned)
def pin_revision(caller: OnBranch, path: Folder = "", as_of: AsOf = None) -> Response:
    """Give the revision of a version, or the latest, at which a folder can be read."""
    return ApiResponse(Pinned(scopes.pin(caller.database, caller.scope, path)))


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
