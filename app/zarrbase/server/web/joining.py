"""The pages by which a person joins: accepting an invitation, and approving `zarrbase login`."""

import secrets

from fastapi import Request, Response

from zarrbase.catalog.accounts import credentials, invitations, sessions
from zarrbase.errors import AccessError
from zarrbase.formats import token_hashes
from zarrbase.server.http import context
from zarrbase.server.web import renderer, sign_in, visits
from zarrbase.server.web.visits import PostedForm, Submitter, Visitor

router = visits.router()


@router.get("/invitation")
def invitation(request: Request, secret: str = "") -> Response:
    """Show an invitation. Only its form uses it up, since mail scanners open links."""
    with context.catalog_of(request).database.read() as connection:
        found = invitations.find(connection, secret)
    return renderer.page(
        request, "invitation", invitation=found, code=secret, nonce=secrets.token_hex(16)
    )


@router.post("/invitation")
def accept(request: Request, form: PostedForm) -> Response:
    database, nonce = context.catalog_of(request).database, form["nonce"] or secrets.token_hex(16)
    needs_provider = renderer.sign_on_of(request) is not None
    token = invitations.accept(database, form["secret"], nonce, needs_provider)
    address = str(request.base_url).rstrip("/")
    response = renderer.page(request, "welcome", secret=token, address=address)
    return sign_in.with_session(request, response, sessions.start(database, token))


@router.get("/approve")
def show_login(visit: Visitor, key: str = "", name: str = "", done: str = "") -> Response:
    visit.rights.require_own(visit.user.name)
    code = token_hashes.code_of(token_hashes.hash_in(key))
    return visit.page("approve", key=key, name=name, code=code, is_done=bool(done))


@router.post("/approve")
def approve_login(visit: Submitter, form: PostedForm) -> Response:
    if not visit.session:
        raise AccessError("sign in first, to approve a login")
    token_hash = token_hashes.hash_in(form["key"])
    credentials.approve(visit.database, visit.origin, form["name"], token_hash)
    return renderer.redirect(visit.url("approve", key=form["key"], done="approved"))
