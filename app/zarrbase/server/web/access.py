"""The pages for a folder's grants and share links, and for one's own tokens."""

from typing import Any

from fastapi import Response

from zarrbase.catalog.accounts import credentials, grants, principals
from zarrbase.catalog.accounts.credentials import TokenRequest
from zarrbase.catalog.auth.access import ADMIN
from zarrbase.errors import ExistsError, InvalidError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.formats.wire.accounts import ROLES, Role
from zarrbase.server.http import routes
from zarrbase.server.web import visits
from zarrbase.server.web.renderer import redirect
from zarrbase.server.web.visits import Form, PostedForm, Submitter, Visit, Visitor

router = visits.router()


@router.get(f"/sharing/{routes.PATH}")
def sharing_page(visit: Visitor, path: str, done: str = "") -> Response:
    return _sharing(visit, path, done=done)


@router.post(f"/sharing/{routes.PATH}")
def change_grant(visit: Submitter, form: PostedForm, path: str) -> Response:
    """Grant the form's role, or revoke the grant if the form has no role."""
    asked = visit.database, visit.origin, form["holder"].strip(), path
    try:
        if "role" in form:
            grants.grant(*asked, _role(form))
        else:
            grants.revoke(*asked)
    except ZarrbaseError as error:
        return _sharing(visit, path, form=form, error=error)
    done = "granted" if "role" in form else "revoked"
    return redirect(visit.url("sharing", keys.clean_path(path), done=done))


@router.post(f"/link/{routes.PATH}")
def create_link(visit: Submitter, form: PostedForm, path: str) -> Response:
    wanted = TokenRequest(None, form["name"], path, expires=form["expires"] or None, is_link=True)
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
    return _tokens(visit, secret=secret)


@router.post("/tokens/revoke")
def revoke_token(visit: Submitter, form: PostedForm) -> Response:
    try:
        revoked = credentials.revoke(visit.database, visit.origin, form["id"])
    except ZarrbaseError as error:
        return _tokens(visit, form=form, error=error)
    view = ("sharing", revoked.path) if form["view"] == "sharing" else ("tokens", None)
    return redirect(visit.url(*view, done="revoked"))


def _sharing(visit: Visit, path: str, **context: Any) -> Response:
    database, rights = visit.database, visit.rights
    rights.require_member("sharing")
    rights.roots(path := keys.clean_path(path))
    if rights.can(ADMIN, path):
        holders = *principals.list_users(database, rights), *principals.list_teams(database, rights)
        context |= {"grants": grants.list_grants(database, rights, path), "holders": holders}
    if not rights.is_scoped:
        context["links"] = credentials.list_links(database, visit.user, path)
    return visit.page("sharing", path=path, **context)


def _tokens(visit: Visit, **context: Any) -> Response:
    own = credentials.list_tokens(visit.database, visit.user, visit.user.name)
    return visit.page("tokens", tokens=own, roles=ROLES, **context)


def _issue(visit: Visit, wanted: TokenRequest) -> str:
    """Make a token unless one has this name, so that reloading the page makes no second one."""
    own = credentials.list_tokens(visit.database, visit.user, visit.user.name)
    if any(
        (token.name, token.path) == (wanted.name, keys.clean_path(wanted.path)) for token in own
    ):
        raise ExistsError(
            f"you have one named {wanted.name!r} for this folder; choose another name"
        )
    return credentials.issue(visit.database, visit.origin, wanted).secret


def _role(form: Form) -> Role:
    for role in ROLES:
        if role == form["role"]:
            return role
    raise InvalidError(f"the role must be one of {', '.join(ROLES)}")
