"""The methods of `Catalog` that manage users, teams, grants and tokens. See docs/sharing.md."""

from datetime import timedelta
from urllib.parse import quote, urlencode

import msgspec

from zarrbase.client.requests import Requests, version_text
from zarrbase.client.transport import http
from zarrbase.client.transport.event_loops import run
from zarrbase.formats import keys, versions
from zarrbase.formats.wire.accounts import (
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


class Accounts(Requests):
    """The base class of `Catalog` that manages who may read and write each folder.

    The roles are `"read"`, `"write"` and `"admin"`, and each includes those before it. Every method
    raises `AccessError` if your token does not allow the call.
    """

    def whoami(self) -> Identity:
        """Return your user's name as `user`, and your token's role on each folder as `roles`."""
        return msgspec.convert(self._ask("GET", "/whoami"), Identity)

    def users(self) -> list[Person]:
        """List all users, each with a `name` and their `teams`. Anyone with a token may call it."""
        return self._items("/users", list[Person])

    def create_user(self, name: str) -> None:
        """Add a user, who starts with no tokens and no grants. Needs `admin` on the root.

        A name has up to 100 of `a-z`, `0-9` and `._@+-`, and starts with a letter or a digit.
        Raises `InvalidError` for any other name, and `ConflictError` if a user or a team has it.
        """
        run(http.post(self.endpoint, "/users", name=name))

    def remove_user(self, name: str) -> None:
        """Remove a user, with their tokens, share links and grants. Needs `admin` on the root.

        Their data stays, and so does their name in the history. Raises `NotFoundError` if there is
        no such user, and `InvalidError` if that would leave the catalog with no admin.
        """
        self._ask("DELETE", _route("users", name))

    def invite(self, user: str, *, existing: bool = False, with_token: bool = False) -> str:
        """Add a user, and return a link by which a colleague becomes them.

        Needs `admin` on the root. The link works once, within 7 days. It gives a token, or if the
        server has single sign-on it connects the colleague's account there; pass `with_token=True`
        for someone who has none. With `existing=True`, the link is for a user who is there already,
        and replaces their last.
        """
        asked = {"user": user, "existing": existing, "with_token": with_token}
        secret = run(http.post(self.endpoint, "/invitations", **asked))["secret"]
        return f"{self.endpoint.url}/invitation?secret={secret}"

    def revoke_invitation(self, user: str) -> None:
        """End a user's invitation. Needs `admin` on the root. Raises `NotFoundError`."""
        self._ask("DELETE", _route("invitations", user))

    def access(self, user: str) -> Access:
        """Return all that a user can reach, with their tokens, share links and accounts.

        Naming anyone but yourself needs `admin` on the root.
        """
        return msgspec.convert(self._ask("GET", _route("users", user)), Access)

    def disconnect(self, user: str) -> None:
        """Part a user from their accounts at the identity provider. Needs `admin` on the root.

        That ends their sign-ins, and takes them out of the teams that their groups put them in.
        """
        self._ask("DELETE", _route("users", user, "accounts"))

    def has_single_sign_on(self) -> bool:
        """Return whether people can sign in to the server through an identity provider."""
        return bool(self._ask("GET", "/sign-on")["enabled"])

    def audit(self, name: str = "", *, limit: int | None = 100) -> list[AuditEntry]:
        """List the changes to people, grants, tokens and share links, the latest first.

        With a `name`, only those by or about that user or team. `limit=None` gives all. Needs
        `admin` on the root.
        """
        found, after = list[AuditEntry](), ""
        while after is not None and (limit is None or len(found) < limit):
            page = self._ask(
                "GET", "/audit", name=name, after=after, limit=str(min(limit or 1000, 1000))
            )
            found += msgspec.convert(page["items"], list[AuditEntry])
            after = page["next"]
        return found[:limit]

    def set_groups(self, team: str, groups: list[str]) -> None:
        """Fill a team from these groups of the identity provider. Needs `admin` on the root.

        `"*"` stands for everyone who has an account there. The list replaces the team's last one.
        Members who were added with `add_member` stay.
        """
        run(http.post(self.endpoint, "/team-groups", team=team, groups=groups))

    def teams(self) -> list[Team]:
        """List all teams, each with a `name` and its `members`. Anyone with a token may call it."""
        return self._items("/teams", list[Team])

    def create_team(self, name: str) -> None:
        """Add an empty team. Needs `admin` on the root.

        Teams are named as users are. Raises `ConflictError` if a user or a team has the name.
        """
        run(http.post(self.endpoint, "/teams", name=name))

    def remove_team(self, name: str) -> None:
        """Remove a team and its grants. Needs `admin` on the root.

        Its members remain users. Raises `NotFoundError` if there is no such team.
        """
        self._ask("DELETE", _route("teams", name))

    def add_member(self, team: str, user: str) -> None:
        """Add a user to a team, which gives them the team's roles. Needs `admin` on the root.

        Raises `NotFoundError` if the team or the user does not exist.
        """
        self._ask("PUT", _route("teams", team, user))

    def remove_member(self, team: str, user: str) -> None:
        """Take a user out of a team. Needs `admin` on the root.

        Raises `NotFoundError` if the team or the user does not exist.
        """
        self._ask("DELETE", _route("teams", team, user))

    def grants(self, path: str = "") -> list[Grant]:
        """List the grants on `path`, above it and under it, each with `holder`, `path` and `role`.

        You see only the grants that affect a folder on which you have `admin`.
        """
        return self._items("/grants", list[Grant], path=keys.clean_path(path))

    def grant(self, holder: str, path: str, role: Role) -> None:
        """Give a role on `path` and on everything below it. Needs `admin` on `path`.

        `holder` is the name of a user or a team, or `"public"` for anyone who can reach the server.
        The grant replaces any that they had on that same folder. Raises `NotFoundError` for an
        unknown name, and `InvalidError` if the public is given a role other than `"read"`.
        """
        run(http.post(self.endpoint, "/grants", holder=holder, path=path, role=role))

    def revoke(self, holder: str, path: str) -> None:
        """Remove the grant that a user, a team or `"public"` has on `path`. Needs `admin` there.

        Grants on other folders, and those of a user's teams, stay. Raises `NotFoundError` if
        `holder` has no grant on exactly that folder.
        """
        self._ask("DELETE", "/grants", holder=holder, path=keys.clean_path(path))

    def tokens(self, user: str | None = None) -> list[Token]:
        """List the tokens and share links of `user`, or by default all that you may revoke.

        Each has an `id`, `name`, `user`, `path`, `role`, `is_link`, `created` and `expires`. Its
        secret is never listed.
        """
        return self._items("/tokens", list[Token], **({"user": user} if user else {}))

    def links(self, path: str = "") -> list[Token]:
        """List the share links on `path`, above it and under it, in the same form as `tokens`.

        You see your own, and everyone's that reach a folder on which you have `admin`.
        """
        return self._items("/share-links", list[Token], path=keys.clean_path(path))

    def create_token(
        self,
        user: str | None = None,
        *,
        name: str = "",
        path: str = "",
        role: Role = "admin",
        expires: str | timedelta | None = None,
    ) -> str:
        """Create a token and return its secret, which cannot be shown again.

        The token can do what `user` can do under `path`, up to `role`. `user` is you by default,
        and naming anyone else needs `admin` on the root. `name` is a label by which to recognise
        and revoke the token. `expires` is its lifetime, as a `timedelta` or as text such as `"90d"`
        or `"12h"`. It expires no later than the token that created it.

        A scoped token, which is one limited by `path` or `role`, cannot create, list or revoke
        tokens.
        """
        return self._issue(expires, user=user, name=name, path=path, role=role)

    def share(
        self,
        path: str,
        *,
        as_of: str | None = None,
        name: str = "",
        expires: str | timedelta | None = None,
    ) -> str:
        """Create a share link: a URL at which anyone can read `path` as plain Zarr, with no token.

        It is for tools that cannot send a header, such as Neuroglancer. `name` and `expires` are as
        in `create_token`. The share link works until it expires, `revoke_token` ends it, or you
        lose access to `path`.

        With `as_of`, which must be a tag, the link is citable: it shows that version whatever is
        written later, and the tag cannot be removed while the link lasts.
        """
        secret = self._issue(expires, name=name, path=path, is_link=True, as_of=version_text(as_of))
        return f"{self.endpoint.url}/share/{secret}"

    def revoke_token(self, id_or_name: str) -> Token:
        """Revoke a token or a share link with immediate effect, and return its description.

        `id_or_name` is an `id` from `tokens`, or the name of one of your own. Raises
        `NotFoundError` if none matches, and `InvalidError` if several have that name.
        """
        return msgspec.convert(self._ask("DELETE", "/tokens", id=id_or_name), Token)

    def sign_in_link(self, path: str = "") -> str:
        """Return a sign-in link: a URL that opens the web catalog at `path`, signed in as you.

        It works once, within an hour.
        """
        query = {"ticket": run(http.post(self.endpoint, "/tickets"))["ticket"]}
        query |= {"next": f"/browse/{quote(path)}"} if (path := keys.clean_path(path)) else {}
        return f"{self.endpoint.url}/sign-in?{urlencode(query)}"

    def _issue(self, expires: str | timedelta | None, **members: object) -> str:
        lifetime = versions.spell_span(expires)
        found = run(http.post(self.endpoint, "/tokens", expires=lifetime, **members))
        return msgspec.convert(found, Issued).secret


def _route(kind: str, *names: str) -> str:
    """Join names into a route. Slashes are replaced, so a name cannot lead to another route."""
    return "/".join(["", kind, *(name.replace("/", " ") or " " for name in names)])
