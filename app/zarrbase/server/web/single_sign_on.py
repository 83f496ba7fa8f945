"""The pages that send a browser to the identity provider, and take it back."""

import base64
import hmac
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

import msgspec
from anyio import CapacityLimiter, to_thread
from fastapi import Request, Response

from zarrbase.catalog.accounts import sessions, sign_on
from zarrbase.errors import AccessError, AuthenticationError, RouteError, ZarrbaseError
from zarrbase.formats import labels
from zarrbase.server.http import context
from zarrbase.server.sign_on_options import Attempt, SignOn
from zarrbase.server.web import renderer, sign_in, visits
from zarrbase.server.web.visits import PostedForm, Submitter

router = visits.router()

_ATTEMPT_SECONDS, _LONGEST_NEXT = 900, 1500
_WAITING = CapacityLimiter(8)  # A provider that hangs then holds only this many threads.


@router.get("/sso/start")
async def start(request: Request, next: str = "/") -> Response:
    return await _leave(request, renderer.redirect, next=next if len(next) < _LONGEST_NEXT else "/")


@router.post("/sso/invitation")
async def accept_invitation(request: Request, form: PostedForm) -> Response:
    return await _leave(request, _onward(request), invitation=form["secret"][:100])


@router.post("/sso/connect")
async def connect(visit: Submitter) -> Response:
    sign_on.check_may_connect(visit.user)
    if not visit.session:
        raise AccessError("sign in first, to connect an account")
    proof = _proof_of(visit.session)
    return await _leave(visit.request, _onward(visit.request), next="/tokens", session_proof=proof)


@router.get("/sso/callback")
async def callback(
    request: Request, state: str = "", code: str = "", error: str = "", error_description: str = ""
) -> Response:
    options, attempt = _options(request), _attempt(request, state)
    try:
        if attempt is None:
            raise AuthenticationError("this sign-in is too old, or began in another browser")
        if error or not code:
            reason = labels.cut(error_description or error or "it sent no code", 300)
            raise AuthenticationError(f"the provider did not sign you in: {reason}")
        claims = await _ask_provider("claims_for", options, attempt, code)
        session = await context.in_thread(_session_for, request, attempt, claims)
        response = sign_in.signed_in(request, session, attempt.next)
    except ZarrbaseError as failure:
        response = _failed(request, failure, attempt.next if attempt else "/")
    if attempt:
        sign_in.set_cookie(request, response, _cookie_name(request, state), "", 0)
    return response


async def _leave(request: Request, reply: Callable[[str], Response], **purpose: str) -> Response:
    options = _options(request)
    attempt = Attempt(f"{str(request.base_url).rstrip('/')}/sso/callback", **purpose)
    try:
        response = reply(await _ask_provider("authorization_url", options, attempt))
    except ZarrbaseError as failure:
        return _failed(request, failure, attempt.next)
    kept = base64.urlsafe_b64encode(msgspec.json.encode(attempt)).decode()
    name = _cookie_name(request, attempt.state)
    return sign_in.set_cookie(request, response, name, kept, _ATTEMPT_SECONDS)


def _onward(request: Request) -> Callable[[str], Response]:
    """Go on by a page of ours, since the security policy lets no form lead to another site."""

    def reply(url: str) -> Response:
        response = renderer.page(request, "onward", target=url)
        response.headers["refresh"] = f"0; url={url}"
        return response

    return reply


async def _ask_provider(function: str, *arguments: object) -> Any:
    def call() -> Any:
        # That module needs the extra `oidc`.
        return getattr(import_module("zarrbase.server.identity_provider"), function)(*arguments)

    return await to_thread.run_sync(call, limiter=_WAITING)


def _session_for(request: Request, attempt: Attempt, claims: sign_on.Claims) -> str:
    database, visitor = context.catalog_of(request).database, None
    if attempt.session_proof:
        session = request.cookies.get(visits.cookie_name(request), "")
        is_same = hmac.compare_digest(attempt.session_proof.encode(), _proof_of(session).encode())
        if not (is_same and (visitor := sessions.user_of(database, session))):
            raise AuthenticationError("your session has changed since you began; try again")
    lifetime = _options(request).lifetime
    token_hash = sign_on.sign_in(database, claims, lifetime, attempt.invitation, visitor)
    return sessions.start_by_hash(database, token_hash)


def _attempt(request: Request, state: str) -> Attempt | None:
    try:
        kept = base64.urlsafe_b64decode(request.cookies[_cookie_name(request, state)])
        found = msgspec.json.decode(kept, type=Attempt)
    except KeyError, ValueError, msgspec.DecodeError:
        return None
    is_same = hmac.compare_digest(found.state.encode(), state.encode(errors="replace"))
    return found if is_same else None


def _cookie_name(request: Request, state: str) -> str:
    """Each attempt has its own cookie, so that several tabs can sign in."""
    return f"{visits.cookie_name(request)}-sso-{re.sub(r'[^A-Za-z0-9]', '', state[:12])}"


def _proof_of(session: str) -> str:
    return hmac.digest(session.encode(), b"connect", "sha256").hex()


def _options(request: Request) -> SignOn:
    if not (options := renderer.sign_on_of(request)):
        raise RouteError("this server has no single sign-on")
    return options


def _failed(request: Request, error: ZarrbaseError, target: str) -> Response:
    return renderer.page(request, "sign-in", error.status, next=target, error=error)
