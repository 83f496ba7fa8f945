"""The history, its tags, and the trash."""

from dataclasses import replace
from typing import Any

from fastapi import Request, Response

from zarrbase.catalog.auth.access import WRITE
from zarrbase.catalog.read import scopes
from zarrbase.catalog.versions import history, restores, tags, trash
from zarrbase.catalog.versions.restores import Restore
from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.server.http import routes
from zarrbase.server.web import page_items, visits
from zarrbase.server.web.renderer import PAGE_ITEMS
from zarrbase.server.web.visits import Form, Visit

router = visits.router()

_EVENTS = 30


@router.get(f"/history/{routes.PATH}")
async def history_page(request: Request, path: str, after: str = "", done: str = "") -> Response:
    return await visits.show(request, lambda visit: _history(visit, path, after, done=done))


@router.post(f"/history/{routes.PATH}")
async def go_back(request: Request, path: str) -> Response:
    """Return the folder to a revision, unless that would undo what the page did not show."""

    def work(visit: Visit, form: Form) -> Response | str:
        asked = Restore(path, str(form.number("revision")), seen=form.number("seen"))
        done = visit.url("history", keys.clean_path(path), done="restored")
        return _restore(visit, form, "history", asked, done)

    return await visits.act(request, work, lambda visit, _, e: _history(visit, path, error=e))


@router.post(f"/tag/{routes.PATH}")
async def add_tag(request: Request, path: str) -> Response:
    def work(visit: Visit, form: Form) -> str:
        tags.add(visit.database, visit.origin, path, form["name"].strip(), None)
        return visit.url("history", keys.clean_path(path), done="tagged")

    return await visits.act(request, work, lambda visit, _, e: _history(visit, path, error=e))


@router.get(f"/trash/{routes.PATH}")
async def trash_page(request: Request, path: str, after: str = "", done: str = "") -> Response:
    return await visits.show(request, lambda visit: _trash(visit, path, after, done=done))


@router.post(f"/trash/{routes.PATH}")
async def undelete(request: Request, path: str) -> Response:
    def work(visit: Visit, form: Form) -> Response | str:
        asked = Restore(path, deletion=form.number("revision"))
        done = visit.url.node(keys.clean_path(path), done="restored")
        return _restore(visit, form, "trash", asked, done)

    def again(visit: Visit, _form: Form, error: ZarrbaseError) -> Response:
        return _trash(visit, path, error=error)

    return await visits.act(request, work, again)


def _restore(visit: Visit, form: Form, view: str, asked: Restore, done: str) -> Response | str:
    """If newer data is in the way, it asks first. The answer holds only for what was shown."""
    database, path = visit.database, keys.clean_path(asked.path)
    if form["choice"] == "beside":
        if not (to := keys.clean_path(form["to"].strip())):
            raise InvalidError("give the path at which to restore it")
        restores.restore(database, visit.origin, replace(asked, to=to))
        return visit.url.node(to, done="restored")
    if form["choice"] == "replace":
        seen = form.number("seen")
    else:
        seen = scopes.pin(database, visit.rights, None, path) if asked.seen is None else asked.seen
        if displaced := restores.restore(database, visit.origin, asked, dry_run=True).displaced:
            fields = {"revision": form["revision"], "seen": seen}
            return visit.page("restore", path=path, tab=view, displaced=displaced, fields=fields)
    restores.restore(database, visit.origin, replace(asked, seen=seen))
    return done


def _history(visit: Visit, path: str, after: str = "", **context: Any) -> Response:
    asked = visit.database, visit.rights, (path := keys.clean_path(path))
    if visit.rights.can(WRITE, path):
        context["seen"] = scopes.pin(visit.database, visit.rights, None, path)
    found = history.list_events(*asked, after, _EVENTS)
    context |= {"events": page_items.parsed(found), "tags": tags.list_tags(*asked, "", PAGE_ITEMS)}
    if "seen" in context:
        before = [event["before"] for event in context["events"]]
        context["restorable"] = restores.restorable(visit.database, path, before)
    return visit.page("history", path=path, after=after, next=found.next, **context)


def _trash(visit: Visit, path: str, after: str = "", **context: Any) -> Response:
    path = keys.clean_path(path)
    found = trash.list_trash(visit.database, visit.rights, path, after, PAGE_ITEMS)
    context |= {"deletions": found.items, "after": after, "next": found.next}
    return visit.page("trash", path=path, **context)
