"""The pages for the history, its tags and the trash."""

from dataclasses import replace
from typing import Any

from fastapi import Response

from zarrbase.catalog.auth.access import WRITE
from zarrbase.catalog.merging import reverts
from zarrbase.catalog.read import scopes
from zarrbase.catalog.versions import history, restores, tags, trash
from zarrbase.catalog.versions.restores import Restore
from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.server.http import routes
from zarrbase.server.web import page_items, visits
from zarrbase.server.web.paging import Paged, Place
from zarrbase.server.web.renderer import PAGE_ITEMS, redirect
from zarrbase.server.web.visits import Form, PostedForm, Submitter, Visit, Visitor

router = visits.router()

_EVENTS, _FIRST = 30, Place()


@router.get(f"/history/{routes.PATH}")
def history_page(visit: Visitor, path: str, place: Paged, done: str = "") -> Response:
    return _history(visit, path, place, done=done)


@router.post(f"/history/{routes.PATH}")
def go_back(visit: Submitter, form: PostedForm, path: str) -> Response:
    """Return the folder to a revision, unless that would undo what the page did not show."""
    done = visit.url("history", keys.clean_path(path), done="restored")
    try:
        asked = Restore(path, str(form.number("revision")), seen=form.number("seen"))
        return _restore(visit, form, "history", asked, done)
    except ZarrbaseError as error:
        return _history(visit, path, error=error)


@router.post(f"/undo/{routes.PATH}")
def undo(visit: Submitter, form: PostedForm, path: str) -> Response:
    try:
        event = form.number("revision"), form.number("before")
        reverts.revert(visit.catalog, visit.origin, path, *event, visit.merge_workers)
    except ZarrbaseError as error:
        return _history(visit, path, error=error)
    return redirect(visit.url("history", keys.clean_path(path), done="undone"))


@router.post(f"/tag/{routes.PATH}")
def add_tag(visit: Submitter, form: PostedForm, path: str) -> Response:
    try:
        tags.add(visit.database, visit.origin, path, form["name"].strip(), None)
    except ZarrbaseError as error:
        return _history(visit, path, error=error)
    return redirect(visit.url("history", keys.clean_path(path), done="tagged"))


@router.get(f"/trash/{routes.PATH}")
def trash_page(visit: Visitor, path: str, place: Paged, done: str = "") -> Response:
    return _trash(visit, path, place, done=done)


@router.post(f"/trash/{routes.PATH}")
def undelete(visit: Submitter, form: PostedForm, path: str) -> Response:
    done = visit.url.node(keys.clean_path(path), done="restored")
    try:
        return _restore(visit, form, "trash", Restore(path, deletion=form.number("revision")), done)
    except ZarrbaseError as error:
        return _trash(visit, path, error=error)


def _restore(visit: Visit, form: Form, view: str, asked: Restore, done: str) -> Response:
    """Restore and go to `done`. First ask, if that would undo others' work or displace data."""
    database, path = visit.database, keys.clean_path(asked.path)
    if form["choice"] == "beside":
        if not (to := keys.clean_path(form["to"].strip())):
            raise InvalidError("give the path at which to restore it")
        restores.restore(database, visit.origin, replace(asked, to=to))
        return redirect(visit.url.node(to, done="restored"))
    if form["choice"] == "replace":
        seen = form.number("seen")
    else:
        seen = scopes.pin(database, visit.scope, path) if asked.seen is None else asked.seen
        displaced = restores.restore(database, visit.origin, asked, dry_run=True).displaced
        later = history.later_work(database, visit.scope, path, int(asked.as_of or seen))
        if displaced or any(work.author != visit.user.name for work in later):
            fields = {"revision": form["revision"], "seen": seen}
            return visit.page(
                "restore", path=path, tab=view, displaced=displaced, later=later, fields=fields
            )
    restores.restore(database, visit.origin, replace(asked, seen=seen))
    return redirect(done)


def _history(visit: Visit, path: str, place: Place = _FIRST, **context: Any) -> Response:
    asked = visit.database, visit.rights, (path := keys.clean_path(path))
    if visit.rights.can(WRITE, path):
        context["seen"] = scopes.pin(visit.database, visit.scope, path)
    found = history.list_events(visit.database, visit.scope, path, place.after, _EVENTS)
    context |= {"events": page_items.parsed(found), "tags": tags.list_tags(*asked, "", PAGE_ITEMS)}
    if "seen" in context:
        before = [event["before"] for event in context["events"]]
        context["restorable"] = restores.restorable(visit.database, path, before)
    pages = place.links(visit.url("history", path), found.next)
    return visit.page("history", path=path, pages=pages, **context)


def _trash(visit: Visit, path: str, place: Place = _FIRST, **context: Any) -> Response:
    path = keys.clean_path(path)
    found = trash.list_trash(visit.database, visit.rights, path, place.after, PAGE_ITEMS)
    pages = place.links(visit.url("trash", path), found.next)
    return visit.page("trash", path=path, deletions=found.items, pages=pages, **context)
