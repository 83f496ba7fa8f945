"""Logs in to a server, with a token or through a browser."""

import os
import secrets
import socket
import sys
import time
import webbrowser
from contextlib import suppress
from urllib.parse import urlencode

from zarrbase import limits
from zarrbase.client.catalog import Catalog, connect
from zarrbase.client.transport import logins
from zarrbase.errors import AuthenticationError
from zarrbase.formats import token_hashes

_POLL_SECONDS = 1.5


def login(url: str, token: str | None = None) -> Catalog:
    """Log in to the server at `url`, save that as your default login, and return its catalog.

    Without a `token`, it prints a link and waits until you have approved the login there, in a
    browser on any machine. Raises `AccessError` if the token is wrong, or after 10 minutes.
    """
    lab = connect(url, secret := (token or f"zb_{secrets.token_urlsafe(32)}").strip())
    if not token:
        _wait_for_approval(lab, token_hashes.hash_of(secret))
    lab.whoami()
    logins.save(logins.Login(lab.url, secret))
    return lab


def _wait_for_approval(lab: Catalog, token_hash: bytes) -> None:
    lab.has_single_sign_on()  # This fails at once if no zarrbase server is there.
    query = urlencode({"key": token_hashes.key_of(token_hash), "name": socket.gethostname()})
    link, code = f"{lab.url}/approve?{query}", token_hashes.code_of(token_hash)
    words = f"Open this link in a browser on any machine, and check that it shows {code}:\n{link}"
    print(words, file=sys.stderr, flush=True)
    # Without a screen, `webbrowser` would start a text browser in this terminal.
    if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        webbrowser.open(link)
    deadline = time.monotonic() + 60 * limits.LOGIN_MINUTES
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        with suppress(AuthenticationError):
            lab.whoami()
            return
    raise AuthenticationError(f"the login was not approved within {limits.LOGIN_MINUTES} minutes")
