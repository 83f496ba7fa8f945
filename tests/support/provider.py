"""An OpenID Connect provider on 127.0.0.1, which can be made to misbehave."""

import threading
from operator import attrgetter
from urllib.parse import urlsplit

import flask
import httpx
import pytest
from authlib.oauth2 import OAuth2Request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jwt
from joserfc.jwk import RSAKey
from werkzeug.serving import make_server

_FORM = "<form method=post><label>Subject<input name=sub></label><button>Go on</button></form>"
# The mock still uses these properties, which Authlib 1.10 has moved to a request's `payload`.
for _name in ("redirect_uri", "data"):
    setattr(OAuth2Request, _name, property(attrgetter(f"payload.{_name}")))
# It also uses much that Authlib has deprecated.
QUIET_MOCK = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning")


class Provider:
    """`changes` replace claims of its ID tokens, and `forged_key` signs them if it is set."""

    def __init__(self):
        self.changes, self.forged_key, self._new_key, self._challenge = {}, None, None, None
        from oidc_provider_mock import app  # Only now, since it warns as it loads.

        self._app = app()
        self._app.before_request(self._before)
        self._app.after_request(self._after)
        self.start(0)

    def start(self, port=None):
        port = urlsplit(self.url).port if port is None else port
        self._server = make_server("127.0.0.1", port, self._app, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02]).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def options(self):
        client = ["--oidc-client-id", "zarrbase", "--oidc-client-secret", "secret"]
        return ["--oidc-issuer", self.url, *client]

    def describe(self, subject, **claims):
        httpx.put(f"{self.url}/users/{subject}", json=claims, trust_env=False).raise_for_status()

    def rotate_keys(self):
        self._new_key = RSAKey.generate_key(private=True)

    def callback_for(self, reply, subject):
        """Sign in where a reply of zarrbase leads, and return the URL to go back to."""
        url = reply.headers.get("location") or reply.headers["refresh"].partition("url=")[2]
        assert url.startswith(self.url)
        return httpx.post(url, data={"sub": subject}, trust_env=False).headers["location"]

    def _before(self):
        storage, request = flask.g.oidc_provider_mock_storage, flask.request
        storage.jwk = self._new_key or storage.jwk
        if request.path == "/oauth2/authorize":
            assert request.args["code_challenge_method"] == "S256"
            self._challenge = request.args["code_challenge"]
            return _FORM if request.method == "GET" else None  # Its own page loads outside styles.
        if request.path == "/oauth2/token":  # The mock itself ignores PKCE.
            is_proven = create_s256_code_challenge(request.form["code_verifier"]) == self._challenge
            return None if is_proven else ({"error": "invalid_grant"}, 400)
        return None

    def _after(self, response):
        if flask.request.path == "/oauth2/token" and "id_token" in (body := response.json):
            key = flask.g.oidc_provider_mock_storage.jwk
            token = jwt.decode(body["id_token"], key)
            claims = {n: v for n, v in (token.claims | self.changes).items() if v is not None}
            signed = jwt.encode(token.header, claims, self.forged_key or key)
            response.data = flask.json.dumps(body | {"id_token": signed})
        return response
