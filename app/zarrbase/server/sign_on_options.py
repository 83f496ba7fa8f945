"""The settings of single sign-on, and the secrets of one attempt at it."""

import secrets
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from urllib.parse import urlsplit

from zarrbase.errors import SetupError
from zarrbase.formats import versions

_secret = partial(secrets.token_urlsafe, 36)


@dataclass(frozen=True, slots=True)
class SignOn:
    """`lifetime` is how long a sign-in's token lasts, such as `30d`."""

    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    scope: str
    groups_claim: str
    lifetime: str

    def checked(self) -> SignOn:
        """Raise SetupError or InvalidError unless these settings can work, and are safe."""
        parts = urlsplit(self.issuer)
        is_local = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")
        if not ((parts.scheme == "https" and parts.hostname) or is_local):
            raise SetupError("--oidc-issuer must be an https:// URL")
        if not self.client_id:
            raise SetupError("--oidc-issuer needs --oidc-client-id")
        if "openid" not in self.scope.split():
            raise SetupError("--oidc-scope must include openid")
        if not versions.seconds_in(self.lifetime, "--oidc-expiry"):
            raise SetupError("--oidc-expiry must be a time, such as 30d")
        if not (find_spec("authlib") and find_spec("httpx2")):
            raise SetupError("single sign-on needs the extra `oidc`; install zarrbase with it")
        return self


@dataclass(frozen=True, slots=True)
class Attempt:
    """What a browser keeps in a cookie while it is at the provider.

    It comes back to the URL `redirect`, and goes on to `next`. `invitation` is the secret of one to
    accept. `session_proof` is set if the account is to be connected to the present session's user.
    """

    redirect: str
    next: str = "/"
    invitation: str = ""
    session_proof: str = ""
    state: str = field(default_factory=_secret)
    nonce: str = field(default_factory=_secret)
    verifier: str = field(default_factory=_secret)
