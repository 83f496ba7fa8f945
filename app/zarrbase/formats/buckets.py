"""What obstore is told of a bucket, and what it says when one fails."""

from datetime import timedelta
from typing import Any

# By default a whole request gets 30 seconds, which a large object on a slow link would outlast.
# Clients retry too, so it gives up early.
OPTIONS: dict[str, Any] = {
    "client_options": {"timeout": timedelta(days=1), "read_timeout": timedelta(seconds=60)},
    "retry_config": {"max_retries": 3, "retry_timeout": timedelta(seconds=30)},
}


def summary(error: Exception) -> str:
    text, _, details = str(error).partition("\n\nDebug source")
    hint = "; an http:// endpoint needs AWS_ALLOW_HTTP=true" if "BadScheme" in details else ""
    return " ".join(text.split()) + hint
