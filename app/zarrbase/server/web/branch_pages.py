"""The page of a branch, which shows its differences and merges it."""

import json
from dataclasses import replace
from typing import Any

from fastapi import Response
from xxhash import xxh3_128_hexdigest

from zarrbase.catalog.merging import branch_merges
from zarrbase.catalog.merging.branch_merges import Prefer
from zarrbase.catalog.read import scopes
from zarrbase.catalog.versions import branches, diffs
from zarrbase.errors import ConflictError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.server.http import routes
from zarrbase.server.http.context import in_thread
from zarrbase.server.web import pictures, visits
from zarrbase.server.web.renderer import redirect
from zarrbase.server.web.visits import Form, PostedForm, Submitter, Visit, Visitor

router = visits.router()

_CHANGES = 500
_SIDES: dict[str, Prefer] = {"branch": "branch", "main": "main"}


@router.get(f"/branch/{routes.PATH}")
def show(visit: Visitor, path: str, name: str) -> Response:
    return _page(visit, path, name)


@router.post(f"/branch/{routes.PATH}")
def merge_or_delete(visit: Submitter, form: PostedForm, path: str, name: str) -> Response:
    """Merge the branch as the page showed it, or delete it."""
    path = keys.clean_path(path)
    try:
        if "delete" in form:
            branches.delete(visit.database, visit.origin, path, form["id"])
            return redirect(visit.url.node(path, done="discarded"))
        _merge(visit, form, path)
    except ZarrbaseError as error:
        shown = {"conflicts": _digest(error), "message": form["message"]}
        return _page(visit, path, name, error=error, **shown)
    return redirect(visit.url("history", path, done="merged"))


@router.get(f"/comparison/{routes.PATH}")
async def comparison(
    visit: Visitor, path: str, name: str, region: str = "", width: pictures.Width = 640
) -> Response:
    """Draw an array at a branch's base and on the branch. `region` has each start and stop."""
    path, ends = keys.clean_path(path), pictures.numbers_in(region)
    branch = await in_thread(branches.describe, visit.database, visit.rights, path, name)
    old, new = replace(visit.scope, as_of=str(branch.base)), replace(visit.scope, branch=name)
    cells = tuple(zip(ends[::2], ends[1::2], strict=False))
    found = await visit.previews.before_and_after(new, path, old, cells, width)
    return visit.page("comparison", path=path, pictures=found)


def _merge(visit: Visit, form: Form, path: str) -> None:
    """Merge. A preferred side settles only the very conflicts that the page listed."""
    asked = visit.catalog, visit.with_message(form["message"] or None), path, form["id"]
    workers, seen = visit.merge_workers, form.number("seen")
    try:
        branch_merges.merge(*asked, None, workers, seen)
    except ConflictError as error:
        if form["prefer"] not in _SIDES or _digest(error) not in (form["conflicts"], ""):
            raise
        branch_merges.merge(*asked, _SIDES[form["prefer"]], workers, seen)


def _digest(error: ZarrbaseError) -> str:
    conflicts = error.conflicts if isinstance(error, ConflictError) else ()
    return xxh3_128_hexdigest(ascii(conflicts).encode()) if conflicts else ""


def _page(visit: Visit, path: str, name: str, **context: Any) -> Response:
    database, path = visit.database, keys.clean_path(path)
    branch = branches.describe(database, visit.rights, path, name)
    scope = replace(visit.scope, branch=str(branch.id))
    seen = max(scopes.pin(database, scope, root) for root in visit.rights.roots(path) or [path])
    found = diffs.compare(database, scope, path, None)
    changes = list(map(json.loads, found[:_CHANGES]))
    return visit.page(
        "branch", path=path, branch=branch, changes=changes, total=len(found), seen=seen, **context
    )
