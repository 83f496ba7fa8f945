"""Talks to an OpenID Connect provider: the authorization code flow with PKCE, through Authlib."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import OAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from zarrbase.catalog.accounts.sign_on import Claims
from zarrbase.errors import AuthenticationError, UnavailableError
from zarrbase.formats import labels
from zarrbase.server.sign_on_options import Attempt, SignOn

_SECONDS, _CLOCK_SKEW = 10, 60
# With a symmetric algorithm, anyone who has the client's secret could sign a token.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS += ["EdDSA", "Ed25519"]


def authorization_url(options: SignOn, attempt: Attempt) -> str:
    """Return where to send a browser. Raises UnavailableError."""
    with _session(options, attempt) as (client, metadata):
        secrets = {"code_verifier": attempt.verifier, "nonce": attempt.nonce}
        endpoint = metadata["authorization_endpoint"]
        return str(client.create_authorization_url(endpoint, attempt.state, **secrets)[0])


def claims_for(options: SignOn, attempt: Attempt, code: str) -> Claims:
    """Exchange a code for a person's verified claims. Raises AuthenticationError too.

    The provider's keys are fetched each time, so that one is trusted only while it is published.
    """
    with _session(options, attempt) as (client, metadata):
        token = client.fetch_token(
            metadata["token_endpoint"],
            grant_type="authorization_code",
            code=code,
            code_verifier=attempt.verifier,
        )
        keys = KeySet.import_key_set(_fetch(client, metadata["jwks_uri"]))
        registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        signed = jwt.decode(token["id_token"], keys, registry=registry)
        wanted: Any = {"iss": {"value": metadata["issuer"]}, "aud": {"value": options.client_id}}
        given = {"nonce": attempt.nonce, "client_id": options.client_id}
        given["access_token"] = token["access_token"]
        CodeIDToken(signed.claims, signed.header, wanted, given).validate(leeway=_CLOCK_SKEW)
        found = dict(signed.claims)
        if options.groups_claim not in found and "userinfo_endpoint" in metadata:
            more = _fetch(client, metadata["userinfo_endpoint"], with_token=True)
            if more["sub"] != found["sub"]:
                raise AuthenticationError("the provider's user info is about someone else")
            found = more | found
        return _claims(found, options.groups_claim)


@contextmanager
def _session(options: SignOn, attempt: Attempt) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield a client and the provider's metadata, and turn their errors into ours."""
    try:
        with OAuth2Client(
            options.client_id,
            options.client_secret,
            scope=options.scope,
            redirect_uri=attempt.redirect,
            code_challenge_method="S256",
            timeout=_SECONDS,
        ) as client:
            issuer = options.issuer.rstrip("/")
            metadata = _fetch(client, f"{issuer}/.well-known/openid-configuration")
            if (named := metadata["issuer"]).rstrip("/") != issuer:
                raise UnavailableError(f"the provider at {issuer} says that it is {named}")
            methods = metadata.get("token_endpoint_auth_methods_supported", ["client_secret_basic"])
            if options.client_secret and "client_secret_basic" not in methods:
                client.token_endpoint_auth_method = "client_secret_post"
            yield client, metadata
    except (AuthlibBaseError, JoseError) as error:
        raise AuthenticationError(f"the sign-in failed: {labels.cut(str(error), 300)}") from None
    except (httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UnavailableError(
            f"the identity provider at {options.issuer} gave no usable answer "
            f"({labels.cut(repr(error), 200)}); try again later, or sign in with a token"
        ) from None


def _fetch(client: Any, url: str, with_token: bool = False) -> Any:
    return client.request("GET", url, withhold_token=not with_token).raise_for_status().json()


def _claims(found: dict[str, Any], groups_claim: str) -> Claims:
    def text(*names: str) -> str:
        given = (found[name] for name in names if isinstance(found.get(name), str) and found[name])
        return labels.cut(labels.shown(next(given, "")), 200)

    subject, groups = found["sub"], found.get(groups_claim) or []
    if not (isinstance(subject, str) and 0 < len(subject) <= 255 and subject.isprintable()):
        raise AuthenticationError("the sign-in failed: the provider gave no usable subject")
    listed = groups if isinstance(groups, list) else [groups]
    return Claims(
        found["iss"],
        subject,
        text("preferred_username", "email", "name"),
        text("email", "preferred_username", "name", "sub"),
        sorted({name for name in listed if isinstance(name, str) and name.isprintable()}),
    )
