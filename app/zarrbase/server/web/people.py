"""The admin's pages for users and teams, for all that one user can reach, and for the audit log."""

from collections.abc import Callable
from typing import Any

from fastapi import Response

from zarrbase.catalog.accounts import (
    audit,
    credentials,
    invitations,
    overview,
    principals,
    sign_on,
    team_groups,
)
from zarrbase.catalog.auth.access import ADMIN
from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.server.web import visits
from zarrbase.server.web.paging import Paged
from zarrbase.server.web.renderer import PAGE_ITEMS, redirect
from zarrbase.server.web.visits import Form, PostedForm, Submitter, Visit, Visitor

router = visits.router()


@router.get("/people")
def people(visit: Visitor, user: str = "", done: str = "") -> Response:
    return _page(visit, user, done=done)


@router.post("/people")
def change(visit: Submitter, form: PostedForm, user: str = "") -> Response:
    """Do the form's `action`, and show the page of `user` again, or else that of everyone."""
    visit.rights.require(ADMIN, "")
    name = form["user"].strip().lower()
    try:
        if form["action"] == "invite":
            return _invite(visit, form, name, user)
        _action(visit, form, name)()
    except ZarrbaseError as error:
        return _page(visit, user, form=form, error=error)
    stays = form["action"] != "remove user"
    return redirect(visit.url("people", user=user * stays, done="changed"))


@router.get("/people/tokens")
def all_tokens(visit: Visitor, done: str = "") -> Response:
    visit.rights.require(ADMIN, "")
    found = credentials.list_tokens(visit.database, visit.user, None)
    return visit.page("all-tokens", tokens=found, done=done)


@router.get("/people/audit")
def audit_log(visit: Visitor, place: Paged, name: str = "") -> Response:
    found = audit.list_entries(visit.database, visit.rights, name.strip(), place.after, PAGE_ITEMS)
    pages = place.links(visit.url("people/audit", name=name), found.next)
    return visit.page("audit", entries=found.items, name=name, pages=pages)


def _action(visit: Visit, form: Form, user: str) -> Callable[[], object]:
    by, team = (visit.database, visit.origin), form["team"].strip().lower()
    groups = list(filter(None, map(str.strip, form["groups"].splitlines())))
    actions: dict[str, Callable[[], object]] = {
        "create user": lambda: principals.create(*by, "user", user),
        "remove user": lambda: principals.remove(*by, "user", user),
        "create team": lambda: principals.create(*by, "team", team),
        "remove team": lambda: principals.remove(*by, "team", team),
        "join": lambda: principals.set_member(*by, team, user, True),
        "leave": lambda: principals.set_member(*by, team, user, False),
        "set groups": lambda: team_groups.set_groups(*by, team, groups),
        "revoke invitation": lambda: invitations.revoke(*by, user),
        "disconnect": lambda: sign_on.disconnect(*by, user),
    }
    if form["action"] not in actions:
        raise InvalidError("the form has no known action")
    return actions[form["action"]]


def _invite(visit: Visit, form: Form, name: str, shown: str) -> Response:
    """Invite someone. On the page of everyone the name must be new, or it could be a namesake's."""
    asked = name, "with_token" in form, visit.session
    secret = invitations.invite(visit.database, visit.origin, *asked, is_new=not shown)
    return _page(visit, name, secret=f"{visit.address}/invitation?secret={secret}")


def _page(visit: Visit, user: str, **context: Any) -> Response:
    (rights := visit.rights).require(ADMIN, "")
    teams = principals.list_teams(visit.database, rights)
    if user:
        found = overview.access_of(visit.database, visit.user, user)
        return visit.page("person", person=found, teams=teams, **context)
    with visit.database.read() as connection:
        invited = invitations.pending(connection)
    users = principals.list_users(visit.database, rights)
    return visit.page("people", users=users, teams=teams, invited=invited, **context)
