"""The pages that sign a browser in and out."""

import re

from fastapi import Request, Response

from zarrbase import limits
from zarrbase.catalog.accounts import sessions
from zarrbase.errors import AuthenticationError
from zarrbase.server.http import context
from zarrbase.server.web import renderer, visits
from zarrbase.server.web.visits import PostedForm, Submitter

router = visits.router()

_OWN_URL = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/sign-in")
def sign_in_page(request: Request, ticket: str = "", next: str = "/") -> Response:
    # Another site must not sign its visitors in as someone else without their knowing.
    if ticket and not visits.is_from_elsewhere(request):
        return _start(request, ticket, next, sessions.start_by_ticket)
    return renderer.page(request, "sign-in", next=next, ticket=ticket)


@router.post("/sign-in")
def sign_in(request: Request, form: PostedForm) -> Response:
    start = sessions.start_by_ticket if form["ticket"] else sessions.start
    return _start(request, form["ticket"] or form["token"].strip(), form["next"], start)


@router.post("/sign-out")
def sign_out(visit: Submitter) -> Response:
    if visit.session:
        sessions.end(visit.database, visit.session)
    response = renderer.redirect(visit.url("sign-in"))
    return set_cookie(visit.request, response, visits.cookie_name(visit.request), "", 0)


def signed_in(request: Request, session: str, target: str) -> Response:
    """Give a browser its session, and send it to `target` if that is a page of this server."""
    url = renderer.urls_of(request).base + (target if _OWN_URL.fullmatch(target) else "/")
    return with_session(request, renderer.redirect(url), session)


def with_session(request: Request, response: Response, session: str) -> Response:
    name = visits.cookie_name(request)
    return set_cookie(request, response, name, session, limits.SESSION_DAYS * 86400)


def set_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int
) -> Response:
    # Behind a proxy that does not say so, only the browser knows of TLS.
    schemes = request.scope["scheme"], request.headers.get("origin", "").partition(":")[0]
    response.set_cookie(
        name,
        value,
        seconds,
        path=renderer.urls_of(request).base or "/",
        secure="https" in schemes,
        httponly=True,
        samesite="lax",
    )
    return response


def _start(request: Request, secret: str, target: str, start: sessions.Start) -> Response:
    try:
        session = start(context.catalog_of(request).database, secret)
    except AuthenticationError as error:
        return renderer.page(request, "sign-in", error.status, next=target, error=error)
    return signed_in(request, session, target)
