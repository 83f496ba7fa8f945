"""A catalog's users, teams, grants and tokens. See docs/sharing.md."""

from datetime import timedelta
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from zarrbase.client.transport import http
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import run
from zarrbase.formats import keys, versions
from zarrbase.formats.wire.accounts import Grant, Identity, Issued, Person, Role, Team, Token


class People:
    """The part of Catalog that is about access. A call that is not allowed raises AccessError."""

    endpoint: Endpoint

    def whoami(self) -> Identity:
        """The token's user, and its roles by folder."""
        return msgspec.convert(self._ask("GET", "/whoami"), Identity)

    def users(self) -> list[Person]:
        return msgspec.convert(self._ask("GET", "/users")["items"], list[Person])

    def create_user(self, name: str) -> None:
        """Raises ConflictError if the name is taken."""
        run(http.post(self.endpoint, "/users", name=name))

    def remove_user(self, name: str) -> None:
        """End their tokens, links and grants. Their data stays, and their name in the history."""
        self._ask("DELETE", _route("users", name))

    def teams(self) -> list[Team]:
        return msgspec.convert(self._ask("GET", "/teams")["items"], list[Team])

    def create_team(self, name: str) -> None:
        run(http.post(self.endpoint, "/teams", name=name))

    def remove_team(self, name: str) -> None:
        self._ask("DELETE", _route("teams", name))

    def add_member(self, team: str, user: str) -> None:
        self._ask("PUT", _route("teams", team, user))

    def remove_member(self, team: str, user: str) -> None:
        self._ask("DELETE", _route("teams", team, user))

    def grants(self, path: str = "") -> list[Grant]:
        """The grants on `path`, above it and under it."""
        found = self._ask("GET", "/grants", path=keys.clean_path(path))
        return msgspec.convert(found["items"], list[Grant])

    def grant(self, holder: str, path: str, role: Role) -> None:
        """Give a user, a team or "public" a role on `path` and all below it."""
        run(http.post(self.endpoint, "/grants", holder=holder, path=path, role=role))

    def revoke(self, holder: str, path: str) -> None:
        """Take back the holder's grant on `path`. Raises KeyError if there is none."""
        self._ask("DELETE", "/grants", holder=holder, path=keys.clean_path(path))

    def tokens(self, user: str | None = None) -> list[Token]:
        """A user's tokens and links. By default, all that you may revoke."""
        found = self._ask("GET", "/tokens", **({"user": user} if user else {}))
        return msgspec.convert(found["items"], list[Token])

    def links(self, path: str = "") -> list[Token]:
        """The links on `path`, above it and under it: your own, and for its admins everyone's."""
        found = self._ask("GET", "/share-links", path=keys.clean_path(path))
        return msgspec.convert(found["items"], list[Token])

    def create_token(
        self,
        user: str | None = None,
        *,
        name: str = "",
        path: str = "",
        role: Role = "admin",
        expires: str | timedelta | None = None,
    ) -> str:
        """The secret of a new token. It can do what its user can under `path`, up to `role`."""
        return self._issue(expires, user=user, name=name, path=path, role=role)

    def share(self, path: str, *, name: str = "", expires: str | timedelta | None = None) -> str:
        """A URL at which anyone can read `path` as plain Zarr, until `revoke_token` ends it."""
        return (
            f"{self.endpoint.url}/share/{self._issue(expires, name=name, path=path, is_link=True)}"
        )

    def revoke_token(self, id_or_name: str) -> Token:
        """End a token or a link at once. Raises KeyError."""
        return msgspec.convert(self._ask("DELETE", "/tokens", id=id_or_name), Token)

    def sign_in_link(self, path: str = "") -> str:
        """A URL that opens the web catalog at `path` as you. It works once, within an hour."""
        query = {"ticket": run(http.post(self.endpoint, "/tickets"))["ticket"]}
        query |= {"next": f"/browse/{quote(path)}"} if (path := keys.clean_path(path)) else {}
        return f"{self.endpoint.url}/sign-in?{urlencode(query)}"

    def _issue(self, expires: str | timedelta | None, **members: object) -> str:
        found = run(
            http.post(self.endpoint, "/tokens", expires=versions.spell_span(expires), **members)
        )
        return msgspec.convert(found, Issued).secret

    def _ask(self, method: str, route: str, **query: str) -> Any:
        request = http.Request(method, route, query, writes=method != "GET")
        return run(http.call_json(self.endpoint, request))


def _route(kind: str, *names: str) -> str:
    """A slash in a name must not lead to another route."""
    return "/".join(["", kind, *(name.replace("/", " ") or " " for name in names)])
