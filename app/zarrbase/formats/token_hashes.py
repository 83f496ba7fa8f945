"""Hashes tokens, and spells a hash for `zarrbase login`.

That command makes its own token, and shows only the token's hash. A user who is signed in then has
the server accept that hash, so the token itself never passes through a browser.
"""

import base64
import hashlib
import re

from zarrbase.errors import InvalidError


def hash_of(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def key_of(token_hash: bytes) -> str:
    return base64.urlsafe_b64encode(token_hash).decode().rstrip("=")


def hash_in(key: str) -> bytes:
    if not re.fullmatch(r"[A-Za-z0-9_-]{43}", key):
        raise InvalidError("this link is not whole; copy all of what `zarrbase login` printed")
    return base64.urlsafe_b64decode(f"{key}=")


def code_of(token_hash: bytes) -> str:
    """Return a short code, which the terminal and the page both show for a person to compare."""
    return token_hash[:4].hex("-", 2).upper()
