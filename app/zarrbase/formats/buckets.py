"""What obstore is told of a bucket, and what it says when one fails."""

import os
from datetime import timedelta
from typing import Any

# By default a whole request gets 30 seconds, which a large object on a slow link would outlast.
_TIMES = {"timeout": "1d", "read_timeout": "60s"}
_CLIENT_OPTIONS = (
    *(*_TIMES, "connect_timeout", "allow_http", "allow_invalid_certificates"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
)


def options(url: str) -> dict[str, Any]:
    prefix = {"s3": "AWS", "gs": "GOOGLE"}.get(url[:2], "AZURE")
    # obstore reads none of these from the environment once it is given any.
    given = {name: os.environ.get(f"{prefix}_{name.upper()}") for name in _CLIENT_OPTIONS}
    return {
        "client_options": _TIMES | {name: value for name, value in given.items() if value},
        # Clients retry too, so it gives up early.
        "retry_config": {"max_retries": 3, "retry_timeout": timedelta(seconds=30)},
    }


def summary(error: Exception) -> str:
    text, _, details = str(error).partition("\n\nDebug source")
    hint = "; an http:// endpoint needs AWS_ALLOW_HTTP=true" if "BadScheme" in details else ""
    return " ".join(text.split()) + hint
