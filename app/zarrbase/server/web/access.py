"""The pages for a folder's grants and share links, and for one's own tokens."""

from dataclasses import dataclass
from typing import Any

from fastapi import Response

from zarrbase.catalog.accounts import credentials, grants, overview, principals
from zarrbase.catalog.accounts.credentials import TokenRequest
from zarrbase.catalog.auth.access import ADMIN, READ
from zarrbase.catalog.read import listings
from zarrbase.errors import InvalidError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.formats.wire.accounts import ROLES, Role
from zarrbase.server.http import routes
from zarrbase.server.web import visits
from zarrbase.server.web.renderer import redirect
from zarrbase.server.web.visits import Form, PostedForm, Submitter, Visit, Visitor

router = visits.router()


@dataclass(frozen=True, slots=True)
class Vacancy:
    path: str
    near: str | None


@router.get(f"/sharing/{routes.PATH}")
def sharing_page(visit: Visitor, path: str, done: str = "") -> Response:
    return _sharing(visit, path, done=done)


@router.post(f"/sharing/{routes.PATH}")
def change_grant(visit: Submitter, form: PostedForm, path: str) -> Response:
    """Grant the form's role, or revoke the grant if the form has no role."""
    asked = visit.database, visit.origin, form["holder"].strip(), path
    try:
        if "role" in form:
            if "sure" not in form and (held := _higher_role(visit, path, form)):
                return _sharing(visit, path, form=form, held=held)
            grants.grant(*asked, _role(form))
        else:
            grants.revoke(*asked)
    except ZarrbaseError as error:
        return _sharing(visit, path, form=form, error=error)
    done = "granted" if "role" in form else "revoked"
    return redirect(visit.url("sharing", keys.clean_path(path), done=done))


@router.post(f"/link/{routes.PATH}")
def create_link(visit: Submitter, form: PostedForm, path: str) -> Response:
    expires, tag = form["expires"] or None, form["tag"] or None
    wanted = TokenRequest(None, form["name"], path, expires=expires, is_link=True, as_of=tag)
    try:
        return _sharing(visit, path, secret=f"{visit.address}/share/{_issue(visit, wanted)}")
    except ZarrbaseError as error:
        return _sharing(visit, path, error=error)


@router.get("/tokens")
def tokens_page(visit: Visitor, done: str = "") -> Response:
    return _tokens(visit, done=done)


@router.post("/tokens")
def create_token(visit: Submitter, form: PostedForm) -> Response:
    path, expires = form["path"].strip(), form["expires"] or None
    try:
        secret = _issue(visit, TokenRequest(None, form["name"], path, _role(form), expires))
    except ZarrbaseError as error:
        return _tokens(visit, form=form, error=error)
    return _tokens(visit, secret=secret, vacancy=_vacancy(visit, keys.clean_path(path)))


@router.post("/tokens/revoke")
def revoke_token(visit: Submitter, form: PostedForm) -> Response:
    try:
        if "sure" not in form and credentials.is_last_of_admins(
            visit.database, visit.user, form["id"]
        ):
            return _tokens(visit, last=form["id"])
        revoked = credentials.revoke(visit.database, visit.origin, form["id"])
    except ZarrbaseError as error:
        return _tokens(visit, form=form, error=error)
    pages = {
        "sharing": visit.url("sharing", revoked.path, done="revoked"),
        "person": visit.url("people", user=revoked.user, done="revoked"),
        "everyone": visit.url("people/tokens", done="revoked"),
    }
    return redirect(pages.get(form["view"]) or visit.url("tokens", done="revoked"))


def _sharing(visit: Visit, path: str, **context: Any) -> Response:
    database, rights = visit.database, visit.rights
    rights.require_member("sharing")
    rights.roots(path := keys.clean_path(path))
    if rights.can(ADMIN, path):
        holders = *principals.list_users(database, rights), *principals.list_teams(database, rights)
        context |= {"grants": grants.list_grants(database, rights, path), "holders": holders}
    if not rights.is_scoped:
        context["links"] = credentials.list_links(database, visit.user, path)
    return visit.page("sharing", path=path, vacancy=_vacancy(visit, path), **context)


def _tokens(visit: Visit, **context: Any) -> Response:
    own = overview.access_of(visit.database, visit.user, visit.user.name)
    return visit.page("tokens", own=own, roles=ROLES, **context)


def _issue(visit: Visit, wanted: TokenRequest) -> str:
    """Make a token. A form that is sent again gets the same secret, and makes no second one."""
    return credentials.issue(visit.database, visit.origin, wanted, visit.session).secret


def _higher_role(visit: Visit, path: str, form: Form) -> Role | None:
    """Return the role that a form's holder has on the folder, if the form would lower it."""
    wanted = form["holder"].strip(), keys.clean_path(path)
    visit.rights.require(ADMIN, wanted[1])
    for grant in grants.list_grants(visit.database, visit.rights, path):
        if (grant.holder, grant.path) == wanted and ROLES.index(grant.role) > ROLES.index(
            _role(form)
        ):
            return grant.role
    return None


def _vacancy(visit: Visit, path: str) -> Vacancy | None:
    """If nothing is stored at `path`, say so, with a similar path where something is."""
    if not (path and visit.rights.can(READ, path)):
        return None
    near = listings.nearest(visit.database, visit.scope, path)
    return None if near == path else Vacancy(path, near)


def _role(form: Form) -> Role:
    for role in ROLES:
        if role == form["role"]:
            return role
    raise InvalidError(f"the role must be one of {', '.join(ROLES)}")
