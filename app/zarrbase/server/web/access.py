"""A folder's grants and links, and one's own tokens."""

from typing import Any

from fastapi import Request, Response

from zarrbase.catalog.accounts import credentials, grants, principals
from zarrbase.catalog.accounts.credentials import TokenRequest
from zarrbase.catalog.auth.access import ADMIN
from zarrbase.errors import ExistsError, InvalidError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.formats.wire.accounts import ROLES, Role
from zarrbase.server.http import routes
from zarrbase.server.web import visits
from zarrbase.server.web.visits import Form, Visit

router = visits.router()


@router.get(f"/sharing/{routes.PATH}")
async def sharing_page(request: Request, path: str, done: str = "") -> Response:
    return await visits.show(request, lambda visit: _sharing(visit, path, done=done))


@router.post(f"/sharing/{routes.PATH}")
async def change_grant(request: Request, path: str) -> Response:
    """Without a role, the grant is revoked."""

    def work(visit: Visit, form: Form) -> str:
        asked = visit.database, visit.origin, form["holder"].strip(), path
        if "role" in form:
            grants.grant(*asked, _role(form))
        else:
            grants.revoke(*asked)
        done = "granted" if "role" in form else "revoked"
        return visit.url("sharing", keys.clean_path(path), done=done)

    return await visits.act(request, work, lambda v, form, e: _sharing(v, path, form=form, error=e))


@router.post(f"/link/{routes.PATH}")
async def create_link(request: Request, path: str) -> Response:
    def work(visit: Visit, form: Form) -> Response:
        wanted = TokenRequest(
            name=form["name"], path=path, expires=form["expires"] or None, is_link=True
        )
        return _sharing(visit, path, secret=f"{visit.address}/share/{_issue(visit, wanted)}")

    return await visits.act(request, work, lambda visit, _, e: _sharing(visit, path, error=e))


@router.get("/tokens")
async def tokens_page(request: Request, done: str = "") -> Response:
    return await visits.show(request, lambda visit: _tokens(visit, done=done))


@router.post("/tokens")
async def create_token(request: Request) -> Response:
    def work(visit: Visit, form: Form) -> Response:
        wanted = TokenRequest(
            None, form["name"], form["path"].strip(), _role(form), form["expires"] or None
        )
        return _tokens(visit, secret=_issue(visit, wanted))

    return await visits.act(request, work, _refused)


@router.post("/tokens/revoke")
async def revoke_token(request: Request) -> Response:
    def work(visit: Visit, form: Form) -> str:
        ended = credentials.revoke(visit.database, visit.origin, form["id"])
        view = ("sharing", ended.path) if form["view"] == "sharing" else ("tokens", None)
        return visit.url(*view, done="revoked")

    return await visits.act(request, work, _refused)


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
    """Reloading the page must not make a second one."""
    own = credentials.list_tokens(visit.database, visit.user, visit.user.name)
    if any(
        (token.name, token.path) == (wanted.name, keys.clean_path(wanted.path)) for token in own
    ):
        raise ExistsError(
            f"you have one named {wanted.name!r} for this folder; choose another name"
        )
    return credentials.issue(visit.database, visit.origin, wanted).secret


def _refused(visit: Visit, form: Form, error: ZarrbaseError) -> Response:
    return _tokens(visit, form=form, error=error)


def _role(form: Form) -> Role:
    for role in ROLES:
        if role == form["role"]:
            return role
    raise InvalidError(f"the role must be one of {', '.join(ROLES)}")
