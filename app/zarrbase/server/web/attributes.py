"""Editing an attribute in place. A change that someone made meanwhile is shown, never lost."""

from dataclasses import replace

from fastapi import Request, Response

from zarrbase.catalog.versions import history
from zarrbase.catalog.write import metadata
from zarrbase.catalog.write.metadata import NodeRef
from zarrbase.errors import ConflictError, InvalidError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.server.http import routes
from zarrbase.server.web import node_pages, page_items, visits
from zarrbase.server.web.page_items import Draft
from zarrbase.server.web.renderer import PAGE_ITEMS
from zarrbase.server.web.visits import Form, Visit
from zarrbase.values import text_input
from zarrbase.values.typed import Attributes

router = visits.router()


class _Overtaken(ConflictError):
    """`seen` is the attribute's present version."""

    seen = ""


@router.post(f"/edit/{routes.PATH}")
async def edit(request: Request, path: str) -> Response:
    """Set or remove one attribute, if it is still as the form saw it."""
    path = keys.clean_path(path)

    def work(visit: Visit, form: Form) -> str:
        draft, is_removal = _draft(form), "remove" in form
        if not (draft.name or form["key"]):
            raise InvalidError("a new attribute needs a name")
        new = (
            Attributes({}) if is_removal else text_input.parse(draft.name, draft.value, draft.type)
        )
        place = 0

        def change(old: Attributes) -> Attributes:
            nonlocal place
            now = page_items.version_of(old, draft.name)
            if now not in (draft.seen, page_items.version_of(new, draft.name)):
                (error := _Overtaken()).seen = now
                raise error
            place = [*old.plain, draft.name].index(draft.name) - is_removal
            return old.patched(new, [draft.name] * is_removal)

        metadata.change_attributes(visit.database, visit.origin, NodeRef(path), None, change)
        start = max(place, 0) // PAGE_ITEMS * PAGE_ITEMS
        done = "removed" if is_removal else "saved"
        return f"{visit.url.node(path, done=done, start=start or None)}#attributes"

    def again(visit: Visit, form: Form, error: ZarrbaseError) -> Response:
        draft = _draft(form)
        if isinstance(error, _Overtaken):
            is_removal, seen = "remove" in form, error.seen
            error = _explained(visit, path, draft, error, is_removal)
            # After a removal, the form has no value of its user's, and so it takes the present one.
            draft = Draft(draft.name) if is_removal else replace(draft, seen=seen)
        return node_pages.node_page(visit, path, draft=draft, error=error)

    return await visits.act(request, work, again)


def _draft(form: Form) -> Draft:
    name = page_items.name_in(form["key"]) if form["key"] else form["name"].strip()
    return Draft(name, form["value"], form["type"].strip(), form["seen"])


def _explained(
    visit: Visit, path: str, draft: Draft, error: _Overtaken, is_removal: bool
) -> ConflictError:
    events = page_items.parsed(history.list_events(visit.database, visit.rights, path, "", 50))
    authors = (
        event["author"]
        for event in events
        if any((c["path"], c["attribute"]) == (path, draft.name) for c in event["changes"])
    )
    verb = "removed" if not error.seen else "changed" if draft.seen else "has already set"
    cause = f"{next(authors, 'someone')} {verb} this attribute"
    cause += " while you were editing it" * bool(draft.seen)
    if is_removal:
        return ConflictError(f"Not removed: {cause}. Press Remove again to remove the new value.")
    return ConflictError(f"Not saved: {cause}. Save again to put yours in its place.")
