"""Routes for users, teams, grants, tokens and share links."""

from typing import Literal

from fastapi import Request, Response

from zarrbase.catalog.accounts import (
    audit,
    credentials,
    grants,
    invitations,
    overview,
    principals,
    sessions,
    sign_on,
    team_groups,
)
from zarrbase.catalog.read.listings import Page
from zarrbase.formats.wire.accounts import (
    ROLES,
    Access,
    AuditEntry,
    Grant,
    Identity,
    Issued,
    Person,
    Role,
    Team,
    Token,
)
from zarrbase.server.http import routes
from zarrbase.server.http.context import Caller, bearer_of
from zarrbase.server.http.parameters import After, Body, Folder, Limit
from zarrbase.server.http.responses import ApiResponse

router = routes.router("Accounts")


class NewPrincipal(Body):
    """Users and teams share one set of names."""

    name: str


class NewInvitation(Body):
    """An invitation adds the user, unless it is for one who is `existing`.

    With `with_token`, it gives a token even where the server has single sign-on.
    """

    user: str
    existing: bool = False
    with_token: bool = False


class TeamGroups(Body):
    """The identity provider's groups whose people join `team`. `*` stands for everyone there."""

    team: str
    groups: list[str]


class NewGrant(Body):
    """`holder` is a user, a team, or `public`."""

    holder: str
    path: str
    role: Role


class NewToken(Body):
    """A token to make. By default it is the caller's, has all their rights and never expires.

    `expires` is how long it lasts, such as `30d`. With `is_link` it is a read-only share link,
    and with a tag as `as_of` the link shows that version for good.
    """

    user: str | None = None
    name: str = ""
    path: str = ""
    role: Role = "admin"
    expires: str | None = None
    is_link: bool = False
    as_of: str | None = None


@router.get("/whoami", response_model=Identity)
def whoami(caller: Caller) -> Response:
    """Name the token's user, and say what the token may do."""
    roles = {path: ROLES[role] for path, role in caller.rights.roles.items()}
    return ApiResponse(Identity(caller.user.name, roles))


@router.get("/users", response_model=Page[Person])
def list_users(caller: Caller) -> Response:
    """List the users, with their teams."""
    return ApiResponse(Page(principals.list_users(caller.database, caller.rights), None))


@router.post("/users")
def create_user(caller: Caller, body: NewPrincipal) -> Response:
    """Add a user, who has no token and no grant yet."""
    principals.create(caller.database, caller.origin, "user", body.name)
    return ApiResponse({})


@router.get("/users/{name}", response_model=Access)
def get_access(caller: Caller, name: str) -> Response:
    """Give all that a user can reach, with their tokens, share links and accounts."""
    return ApiResponse(overview.access_of(caller.database, caller.user, name))


@router.delete("/users/{name}/accounts")
def disconnect(caller: Caller, name: str) -> Response:
    """Part a user from their accounts at the identity provider."""
    sign_on.disconnect(caller.database, caller.origin, name)
    return ApiResponse({})


@router.post("/invitations", response_model=dict[Literal["secret"], str])
def invite(request: Request, caller: Caller, body: NewInvitation) -> Response:
    """Make the secret of an invitation, which works once at `/invitation?secret=`."""
    asked = body.user, body.with_token, bearer_of(request), not body.existing
    return ApiResponse({"secret": invitations.invite(caller.database, caller.origin, *asked)})


@router.delete("/invitations/{name}")
def revoke_invitation(caller: Caller, name: str) -> Response:
    """End a user's invitation."""
    invitations.revoke(caller.database, caller.origin, name)
    return ApiResponse({})


@router.post("/team-groups")
def set_groups(caller: Caller, body: TeamGroups) -> Response:
    """Say which groups of the identity provider fill a team."""
    team_groups.set_groups(caller.database, caller.origin, body.team, body.groups)
    return ApiResponse({})


@router.get("/audit", response_model=Page[AuditEntry])
def list_audit(caller: Caller, name: str = "", after: After = "", limit: Limit = 1000) -> Response:
    """List the changes to people, grants, tokens and share links, the latest first."""
    return ApiResponse(audit.list_entries(caller.database, caller.rights, name, after, limit))


@router.get(
    "/sign-on", response_model=dict[Literal["enabled"], bool], openapi_extra={"security": []}
)
async def get_sign_on(request: Request) -> Response:
    """Say whether the server has single sign-on. This needs no token."""
    return ApiResponse({"enabled": request.app.state.sign_on is not None})


@router.delete("/users/{name}")
def remove_user(caller: Caller, name: str) -> Response:
    """Remove a user, with their tokens, share links and grants."""
    principals.remove(caller.database, caller.origin, "user", name)
    return ApiResponse({})


@router.get("/teams", response_model=Page[Team])
def list_teams(caller: Caller) -> Response:
    """List the teams, with their members."""
    return ApiResponse(Page(principals.list_teams(caller.database, caller.rights), None))


@router.post("/teams")
def create_team(caller: Caller, body: NewPrincipal) -> Response:
    """Add a team."""
    principals.create(caller.database, caller.origin, "team", body.name)
    return ApiResponse({})


@router.delete("/teams/{name}")
def remove_team(caller: Caller, name: str) -> Response:
    """Remove a team and its grants."""
    principals.remove(caller.database, caller.origin, "team", name)
    return ApiResponse({})


@router.put("/teams/{name}/{user}")
def add_member(caller: Caller, name: str, user: str) -> Response:
    """Put a user in a team."""
    principals.set_member(caller.database, caller.origin, name, user, True)
    return ApiResponse({})


@router.delete("/teams/{name}/{user}")
def remove_member(caller: Caller, name: str, user: str) -> Response:
    """Take a user out of a team."""
    principals.set_member(caller.database, caller.origin, name, user, False)
    return ApiResponse({})


@router.get("/grants", response_model=Page[Grant])
def list_grants(caller: Caller, path: Folder = "") -> Response:
    """List the grants on a folder, above it and under it."""
    return ApiResponse(Page(grants.list_grants(caller.database, caller.rights, path), None))


@router.post("/grants", response_model=Grant)
def grant(caller: Caller, body: NewGrant) -> Response:
    """Give a role on a folder and all below it."""
    made = grants.grant(caller.database, caller.origin, body.holder, body.path, body.role)
    return ApiResponse(made)


@router.delete("/grants", response_model=Grant)
def revoke(caller: Caller, holder: str, path: Folder) -> Response:
    """Take a grant back."""
    return ApiResponse(grants.revoke(caller.database, caller.origin, holder, path))


@router.get("/tokens", response_model=Page[Token])
def list_tokens(caller: Caller, user: str | None = None) -> Response:
    """List tokens and share links, without their secrets."""
    return ApiResponse(Page(credentials.list_tokens(caller.database, caller.user, user), None))


@router.get("/share-links", response_model=Page[Token])
def list_links(caller: Caller, path: Folder = "") -> Response:
    """List the share links that reach a folder: your own, and everyone's if you are its admin."""
    return ApiResponse(Page(credentials.list_links(caller.database, caller.user, path), None))


@router.post("/tokens", response_model=Issued)
def create_token(request: Request, caller: Caller, body: NewToken = NewToken()) -> Response:
    """Make a token or a share link. Its secret is given only this once."""
    wanted, secret = credentials.TokenRequest(**dict(body)), bearer_of(request)
    return ApiResponse(credentials.issue(caller.database, caller.origin, wanted, secret))


@router.delete("/tokens", response_model=Token)
def revoke_token(caller: Caller, id: str) -> Response:
    """Revoke a token or a share link, by its id or its name."""
    return ApiResponse(credentials.revoke(caller.database, caller.origin, id))


@router.post("/tickets", response_model=dict[Literal["ticket"], str])
def create_ticket(caller: Caller) -> Response:
    """Make the secret of a sign-in link, which works once at `/sign-in?ticket=`."""
    return ApiResponse({"ticket": sessions.issue_ticket(caller.database, caller.user)})
