"""The form that edits an attribute. A change that someone made meanwhile is shown, never lost."""

from dataclasses import replace

from fastapi import Response

from zarrbase.catalog.versions import history
from zarrbase.catalog.write import metadata
from zarrbase.catalog.write.metadata import NodeRef
from zarrbase.errors import ConflictError, InvalidError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.server.http import routes
from zarrbase.server.web import node_pages, page_items, visits
from zarrbase.server.web.page_items import Draft
from zarrbase.server.web.renderer import PAGE_ITEMS, redirect
from zarrbase.server.web.visits import Form, PostedForm, Submitter, Visit
from zarrbase.values.typed import Attributes

router = visits.router()


class _ChangedMeanwhile(ConflictError):
    """Someone else has changed the attribute. `seen` is the hash of its present value."""

    seen = ""


@router.post(f"/edit/{routes.PATH}")
def edit(visit: Submitter, form: PostedForm, path: str) -> Response:
    """Set or remove one attribute, if it is still as the form saw it."""
    path, draft, is_removal = keys.clean_path(path), _draft(form), "remove" in form
    try:
        if not (draft.name or form["key"]):
            raise InvalidError("a new attribute needs a name")
        start = _save(visit, path, draft, is_removal) // PAGE_ITEMS * PAGE_ITEMS
    except _ChangedMeanwhile as conflict:
        error = _explained(visit, path, draft, conflict, is_removal)
        # After a removal the form has no value from its user, so it shows the present one.
        draft = Draft(draft.name) if is_removal else replace(draft, seen=conflict.seen)
        return node_pages.node_page(visit, path, draft=draft, error=error)
    except ZarrbaseError as error:
        return node_pages.node_page(visit, path, draft=draft, error=error)
    done = "removed" if is_removal else "saved"
    return redirect(f"{visit.url.node(path, done=done, start=start or None)}#attributes")


def _save(visit: Visit, path: str, draft: Draft, is_removal: bool) -> int:
    """Store the edit, and return the attribute's place among the node's attributes."""
    place = 0

    def change(old: Attributes) -> Attributes:
        nonlocal place
        new = Attributes({}) if is_removal else page_items.parse(draft, old)
        now = page_items.hash_of(old, draft.name)
        if now not in (draft.seen, page_items.hash_of(new, draft.name)):
            (error := _ChangedMeanwhile()).seen = now
            raise error
        place = [*old.plain, draft.name].index(draft.name) - is_removal
        return old.patched(new, [draft.name] * is_removal)

    metadata.change_attributes(visit.database, visit.origin, NodeRef(path), None, change)
    return max(place, 0)


def _draft(form: Form) -> Draft:
    name = page_items.name_in(form["key"]) if form["key"] else form["name"].strip()
    return Draft(name, form["value"], form["type"].strip(), form["seen"])


def _explained(
    visit: Visit, path: str, draft: Draft, error: _ChangedMeanwhile, is_removal: bool
) -> ConflictError:
    events = page_items.parsed(history.list_events(visit.database, visit.scope, path, "", 50))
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
