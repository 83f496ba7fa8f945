"""Resolves which server to call, and with which token."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import urlsplit

from zarrbase.client.transport import logins
from zarrbase.errors import SetupError

DEFAULT_RETRY_SECONDS = 15.0


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A server's URL and a token. It is plain data, so that it survives pickling and forking."""

    url: str
    token: str | None = field(repr=False)
    retry_seconds: float = DEFAULT_RETRY_SECONDS
    # The query parameter that directs each request to a past version, or to a transaction.
    scope: tuple[tuple[str, str], ...] = ()
    branch: str | None = None  # The id or the name of the branch that requests go to.

    @property
    def query(self) -> list[tuple[str, str]]:
        """The parameters that every request carries."""
        return [*self.scope, *([("branch", self.branch)] if self.branch is not None else [])]

    def within(self, name: Literal["as_of", "transaction"], value: object) -> Endpoint:
        """Return a copy whose requests go to a past version, or to a transaction."""
        return replace(self, scope=((name, str(value)),))


def resolve(
    url: str | None, token: str | None, retry_seconds: float = DEFAULT_RETRY_SECONDS
) -> Endpoint:
    """Build an endpoint, taking what is not given from the environment and then the saved logins.

    A saved token goes only to the URL that it was saved for. Raises SetupError.
    """
    # An empty string is not a missing value. Otherwise a script whose lookup failed would run with
    # a saved login.
    url = url if url is not None else os.environ.get("ZARRBASE_URL")
    token = token if token is not None else os.environ.get("ZARRBASE_TOKEN")
    saved = logins.load() if url is None or token is None else []
    if url is None and not saved:
        raise SetupError(
            "no server is known: run `zarrbase serve` on this machine, pass a URL, "
            "or set ZARRBASE_URL and ZARRBASE_TOKEN"
        )
    url = _checked(saved[0].url if url is None else url)
    if token is None:
        token = next((login.token for login in saved if _same(login.url, url)), "")
    if not re.fullmatch(r"[!-~]*", token.strip()):
        raise SetupError("the token has spaces or other invalid characters; copy it again")
    return Endpoint(url, token.strip() or None, retry_seconds)


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_plain = parts.hostname and parts.port != 0 and not (parts.query or parts.fragment)
    except ValueError:
        is_plain = False
    if "@" in url:
        raise SetupError("the server's URL cannot hold a user or password; pass a token")
    if not is_plain or parts.scheme not in ("http", "https"):
        raise SetupError(f"{url!r} is not a server's URL, such as http://127.0.0.1:8000")
    return parts.geturl().rstrip("/")


def _same(first: str, second: str) -> bool:
    return len({url.replace("://localhost:", "://127.0.0.1:") for url in (first, second)}) == 1
