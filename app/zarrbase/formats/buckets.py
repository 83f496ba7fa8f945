"""Opens buckets with obstore, and turns obstore's errors into short messages."""

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import quote

# obstore's default of 30 seconds for a whole request is too short for a large, slow transfer.
_TIMES = {"timeout": "1d", "read_timeout": "60s"}
_CLIENT_OPTIONS = (
    *(*_TIMES, "connect_timeout", "allow_http", "allow_invalid_certificates"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
)
_HINTS = {
    "BadScheme": "an http:// endpoint needs AWS_ALLOW_HTTP=true",
    "(?i)redirect|AuthorizationHeaderMalformed|IllegalLocationConstraint|region is wrong": (
        "the bucket may be in another region; set AWS_REGION to that"
    ),
    # With no keys, obstore asks the machine's metadata service for some.
    "latest/api/token|security-credentials|computeMetadata|metadata/identity": (
        "no keys were found; set them, or for a public bucket set AWS_SKIP_SIGNATURE=true "
        "(or GOOGLE_SKIP_SIGNATURE, or AZURE_SKIP_SIGNATURE)"
    ),
    "InvalidAccessKeyId|SignatureDoesNotMatch|AccessDenied": (
        "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for a public bucket set "
        "AWS_SKIP_SIGNATURE=true"
    ),
}


def options(url: str) -> dict[str, Any]:
    prefix = {"s3": "AWS", "gs": "GOOGLE"}.get(url[:2], "AZURE")
    # obstore ignores these environment variables once it is given any client option.
    given = {name: os.environ.get(f"{prefix}_{name.upper()}") for name in _CLIENT_OPTIONS}
    return {
        "client_options": _TIMES | {name: value for name, value in given.items() if value},
        # zarrbase's clients retry too, so obstore should give up early.
        "retry_config": {"max_retries": 3, "retry_timeout": timedelta(seconds=30)},
    }


class Stores:
    """Opens each bucket once."""

    def __init__(self) -> None:
        self._opened: dict[str, Any] = {}

    def of(self, location: str) -> tuple[Any, str]:
        """Return the obstore store of a URL's bucket, and the key within it."""
        from obstore.store import from_url

        scheme, _, rest = location.partition("://")
        bucket, _, key = rest.partition("/")
        if (url := f"{scheme}://{bucket}") not in self._opened:
            self._opened[url] = from_url(url, **options(url))
        return self._opened[url], key


def stamp_of(found: Mapping[str, Any]) -> str:
    """Return the stamp of an object, from what obstore reports of it."""
    seconds = int(found["last_modified"].timestamp())
    return f"{found['size']} {str(found['e_tag'] or seconds).strip('"')} {seconds * 10**9}"


def is_past_the_end(error: Exception) -> bool:
    """Return whether a range starts past its object's end, for which obstore has no class."""
    return "416 Range Not Satisfiable" in str(error)


def quoted(location: str) -> str:
    """Percent-encode the path of a bucket URL, so that `#`, `?` and `%` are taken literally."""
    scheme, _, rest = location.partition("://")
    bucket, slash, path = rest.partition("/")
    return f"{scheme}://{bucket}{slash}{quote(path)}"


def summary(error: Exception) -> str:
    """Return the error on one line, with a hint about the setting that would fix it."""
    text = " ".join(str(error).partition("\n\nDebug source")[0].split())
    hint = next((hint for signs, hint in _HINTS.items() if re.search(signs, str(error))), None)
    return f"{text}; {hint}" if hint else text
