"""The past: its events, its revisions and its tags."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
from fastapi import Query, Request, Response

from zarrbase import limits
from zarrbase.catalog.read import scopes
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.versions import history, tags
from zarrbase.formats.wire.reports import Tag
from zarrbase.server.api.folders import After, Folder, Limit
from zarrbase.server.http import envelopes, routes
from zarrbase.server.http.envelopes import answer

router = routes.router("History")

AsOf = Annotated[
    str | None, Query(description="A revision's number, a time in ISO 8601, or a tag.")
]
_EVENT = {
    "type": "object",
    "description": "revision, before, time, action, author, message, path, source, as_of, "
    "changes, has_more and chunks",
}


@dataclass(frozen=True, slots=True)
class Pinned:
    """What this revision holds under the path will never change."""

    revision: int


class Tagging(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """By default the tag is for the present."""

    path: str
    name: str
    as_of: int | str | None = None
    message: str | None = None


@router.get("/history", openapi_extra=envelopes.openapi(None, envelopes.page_of(_EVENT)))
async def list_events(
    request: Request,
    path: Folder = "",
    after: After = "",
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)] = 100,
) -> Response:
    """List who changed what at and under a path, the latest first."""
    return await answer(
        request,
        lambda c: envelopes.spliced(history.list_events(c.database, c.rights, path, after, limit)),
    )


@router.get("/revision", response_model=Pinned)
async def pin_revision(request: Request, path: Folder = "", as_of: AsOf = None) -> Response:
    """Give the revision for a moment, or the latest, to read a folder as it was then."""
    return await answer(
        request, lambda call: Pinned(scopes.pin(call.database, call.rights, as_of, path))
    )


@router.get("/tags", response_model=Page[Tag])
async def list_tags(
    request: Request, path: Folder = "", after: After = "", limit: Limit = 1000
) -> Response:
    """List the tags on a folder, above it and under it."""
    return await answer(
        request, lambda call: tags.list_tags(call.database, call.rights, path, after, limit)
    )


@router.post("/tags", response_model=Tag, openapi_extra=envelopes.openapi(Tagging))
async def add_tag(request: Request) -> Response:
    """Name a folder as it is or was, and keep that for good."""
    return await envelopes.answer_body(
        request,
        Tagging,
        lambda c, t: tags.add(c.database, c.saying(t.message), t.path, t.name, text_of(t.as_of)),
    )


@router.delete("/tags", response_model=Tag)
async def delete_tag(request: Request, path: Folder, name: str) -> Response:
    """Remove a tag, and let what only it kept expire."""
    return await answer(request, lambda call: tags.delete(call.database, call.origin, path, name))


def text_of(as_of: int | str | None) -> str | None:
    return None if as_of is None else str(as_of)
