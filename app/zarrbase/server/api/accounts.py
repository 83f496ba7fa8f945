"""Users, teams, grants and tokens."""

from collections.abc import Callable

import msgspec
from fastapi import Request, Response

from zarrbase.catalog.accounts import credentials, grants, principals, sessions
from zarrbase.catalog.read.listings import Page
from zarrbase.formats.wire.accounts import ROLES, Grant, Identity, Issued, Person, Role, Team, Token
from zarrbase.server.api.folders import Folder
from zarrbase.server.http import context, routes
from zarrbase.server.http.context import Call
from zarrbase.server.http.envelopes import answer, answer_body, openapi

router = routes.router("People")


class Naming(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Users and teams share one set of names."""

    name: str


class Granting(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`holder` is a user, a team, or `public`."""

    holder: str
    path: str
    role: Role


@router.get("/whoami", response_model=Identity)
async def whoami(request: Request) -> Response:
    """Name the holder of the token, and say what it may do."""

    def work(call: Call) -> Identity:
        return Identity(call.user.name, {p: ROLES[role] for p, role in call.rights.roles.items()})

    return await answer(request, work)


@router.get("/users", response_model=Page[Person])
async def list_users(request: Request) -> Response:
    """List the users, with their teams."""
    return await answer(request, lambda c: Page(principals.list_users(c.database, c.rights), None))


@router.post("/users", openapi_extra=openapi(Naming, {}))
async def create_user(request: Request) -> Response:
    """Add a user, who has no token and no grant yet."""
    return await _create(request, "user")


@router.delete("/users/{name}", openapi_extra=openapi(None, {}))
async def remove_user(request: Request, name: str) -> Response:
    """End a user's tokens, links and grants."""
    return await _done(request, lambda c: principals.remove(c.database, c.origin, "user", name))


@router.get("/teams", response_model=Page[Team])
async def list_teams(request: Request) -> Response:
    """List the teams, with their members."""
    return await answer(request, lambda c: Page(principals.list_teams(c.database, c.rights), None))


@router.post("/teams", openapi_extra=openapi(Naming, {}))
async def create_team(request: Request) -> Response:
    """Add a team."""
    return await _create(request, "team")


@router.delete("/teams/{name}", openapi_extra=openapi(None, {}))
async def remove_team(request: Request, name: str) -> Response:
    """Remove a team and its grants."""
    return await _done(request, lambda c: principals.remove(c.database, c.origin, "team", name))


@router.put("/teams/{name}/{user}", openapi_extra=openapi(None, {}))
async def add_member(request: Request, name: str, user: str) -> Response:
    """Put a user in a team."""
    return await _done(
        request, lambda c: principals.set_member(c.database, c.origin, name, user, True)
    )


@router.delete("/teams/{name}/{user}", openapi_extra=openapi(None, {}))
async def remove_member(request: Request, name: str, user: str) -> Response:
    """Take a user out of a team."""
    return await _done(
        request, lambda c: principals.set_member(c.database, c.origin, name, user, False)
    )


@router.get("/grants", response_model=Page[Grant])
async def list_grants(request: Request, path: Folder = "") -> Response:
    """List the grants on a folder, above it and under it."""
    return await answer(
        request, lambda c: Page(grants.list_grants(c.database, c.rights, path), None)
    )


@router.post("/grants", response_model=Grant, openapi_extra=openapi(Granting))
async def grant(request: Request) -> Response:
    """Give a role on a folder and all below it."""
    return await answer_body(
        request, Granting, lambda c, g: grants.grant(c.database, c.origin, g.holder, g.path, g.role)
    )


@router.delete("/grants", response_model=Grant)
async def revoke(request: Request, holder: str, path: Folder) -> Response:
    """Take a grant back."""
    return await answer(request, lambda c: grants.revoke(c.database, c.origin, holder, path))


@router.get("/tokens", response_model=Page[Token])
async def list_tokens(request: Request, user: str | None = None) -> Response:
    """List tokens and links, without their secrets."""
    return await answer(
        request, lambda c: Page(credentials.list_tokens(c.database, c.user, user), None)
    )


@router.get("/share-links", response_model=Page[Token])
async def list_links(request: Request, path: Folder = "") -> Response:
    """List the links that reach a folder: your own, and for its admins everyone's."""
    return await answer(
        request, lambda c: Page(credentials.list_links(c.database, c.user, path), None)
    )


@router.post("/tokens", response_model=Issued, openapi_extra=openapi(credentials.TokenRequest))
async def create_token(request: Request) -> Response:
    """Make a token, or a link for `/share`. Its secret is given this once."""

    def work(call: Call, asked: credentials.TokenRequest) -> Issued:
        return credentials.issue(call.database, call.origin, asked, context.bearer_of(request))

    return await answer_body(request, credentials.TokenRequest, work)


@router.delete("/tokens", response_model=Token)
async def revoke_token(request: Request, id: str) -> Response:
    """End a token or a link, by its id or its name."""
    return await answer(request, lambda call: credentials.revoke(call.database, call.origin, id))


@router.post("/tickets", openapi_extra=openapi(None, {"ticket": {"type": "string"}}))
async def create_ticket(request: Request) -> Response:
    """Make a secret that signs a browser in with this token, once, at `/sign-in?ticket=`."""
    return await answer(request, lambda c: {"ticket": sessions.issue_ticket(c.database, c.user)})


async def _create(request: Request, kind: principals.Kind) -> Response:
    def work(call: Call, asked: Naming) -> bytes:
        principals.create(call.database, call.origin, kind, asked.name)
        return b"{}"

    return await answer_body(request, Naming, work)


async def _done(request: Request, work: Callable[[Call], None]) -> Response:
    await context.run(request, work)
    return Response(b"{}", media_type="application/json")
