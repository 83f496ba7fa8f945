"""The history, its tags, and the trash."""

from typing import Any

from fastapi import Request, Response

from zarrbase.catalog import history, restoring, scopes, tags
from zarrbase.catalog.access import WRITE
from zarrbase.errors import ZarrbaseError
from zarrbase.formats import keys
from zarrbase.server import routing
from zarrbase.server.web import listings, visits
from zarrbase.server.web.rendering import PAGE_ITEMS
from zarrbase.server.web.visits import Form, Visit

router = visits.router()

_EVENTS = 30


@router.get(f"/history/{routing.PATH}")
async def history_page(request: Request, path: str, after: str = "", done: str = "") -> Response:
    return await visits.show(request, lambda visit: _history(visit, path, after, done=done))


@router.post(f"/history/{routing.PATH}")
async def go_back(request: Request, path: str) -> Response:
    """Return the folder to a revision, unless that would undo what the page did not show."""

    def work(visit: Visit, form: Form) -> str:
        revision, seen = form.number("revision"), form.number("seen")
        restoring.restore(visit.database, visit.origin, path, str(revision), seen)
        return visit.url("history", keys.clean_path(path), done="restored")

    return await visits.act(request, work, lambda visit, _, e: _history(visit, path, error=e))


@router.post(f"/tag/{routing.PATH}")
async def add_tag(request: Request, path: str) -> Response:
    def work(visit: Visit, form: Form) -> str:
        tags.add(visit.database, visit.origin, path, form["name"].strip(), None)
        return visit.url("history", keys.clean_path(path), done="tagged")

    return await visits.act(request, work, lambda visit, _, e: _history(visit, path, error=e))


@router.get(f"/trash/{routing.PATH}")
async def trash_page(request: Request, path: str, after: str = "", done: str = "") -> Response:
    return await visits.show(request, lambda visit: _trash(visit, path, after, done=done))


@router.post(f"/trash/{routing.PATH}")
async def undelete(request: Request, path: str) -> Response:
    def work(visit: Visit, form: Form) -> str:
        restoring.undo(visit.database, visit.origin, path, form.number("revision"))
        return visit.url.node(keys.clean_path(path), done="restored")

    def again(visit: Visit, _form: Form, error: ZarrbaseError) -> Response:
        return _trash(visit, path, error=error)

    return await visits.act(request, work, again)


def _history(visit: Visit, path: str, after: str = "", **context: Any) -> Response:
    asked = visit.database, visit.rights, (path := keys.clean_path(path))
    if visit.rights.can(WRITE, path):
        context["seen"] = scopes.pin(visit.database, visit.rights, None, path)
    found = history.list_events(*asked, after, _EVENTS)
    context |= {"events": listings.parsed(found), "tags": tags.list_tags(*asked, "", PAGE_ITEMS)}
    return visit.page("history", path=path, after=after, next=found.next, **context)


def _trash(visit: Visit, path: str, after: str = "", **context: Any) -> Response:
    path = keys.clean_path(path)
    found = restoring.list_trash(visit.database, visit.rights, path, after, PAGE_ITEMS)
    context |= {"deletions": found.items, "after": after, "next": found.next}
    return visit.page("trash", path=path, **context)
