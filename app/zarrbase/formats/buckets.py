"""What obstore is told of a bucket, and what it says when one fails."""

import os
import re
from datetime import timedelta
from typing import Any
from urllib.parse import quote

# By default a whole request gets 30 seconds, which a large object on a slow link would outlast.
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
    # obstore reads none of these from the environment once it is given any.
    given = {name: os.environ.get(f"{prefix}_{name.upper()}") for name in _CLIENT_OPTIONS}
    return {
        "client_options": _TIMES | {name: value for name, value in given.items() if value},
        # Clients retry too, so it gives up early.
        "retry_config": {"max_retries": 3, "retry_timeout": timedelta(seconds=30)},
    }


def quoted(location: str) -> str:
    """A URL whose path means exactly what is written, even with `#`, `?` or `%` in it."""
    scheme, _, rest = location.partition("://")
    bucket, slash, path = rest.partition("/")
    return f"{scheme}://{bucket}{slash}{quote(path)}"


def summary(error: Exception) -> str:
    """The error on one line, with the setting that would mend it."""
    text = " ".join(str(error).partition("\n\nDebug source")[0].split())
    hint = next((hint for signs, hint in _HINTS.items() if re.search(signs, str(error))), None)
    return f"{text}; {hint}" if hint else text
