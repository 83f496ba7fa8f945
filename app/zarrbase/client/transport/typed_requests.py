"""Requests that carry typed values, such as numpy attributes, as MessagePack."""

from collections.abc import Mapping
from typing import Any

from zarrbase import limits
from zarrbase.client.transport import http
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.values import media_types


async def store(endpoint: Endpoint, documents: Mapping[str, Any]) -> None:
    limits.check("the batch", len(documents), limits.BATCH_KEYS, "keys")
    await exchange(endpoint, "POST", "/metadata", {}, {"documents": documents})


async def load(endpoint: Endpoint, key: str, attributes: bool) -> dict[str, Any]:
    query = {} if attributes else {"attributes": "false"}
    reply = await exchange(endpoint, "GET", f"/metadata/{key}", query)
    return dict(reply["document"])


async def load_many(endpoint: Endpoint, keys: list[str]) -> dict[str, dict[str, Any]]:
    reply = await exchange(endpoint, "POST", "/batch/metadata", {}, {"keys": keys})
    return dict(reply["documents"])


async def exchange(
    endpoint: Endpoint,
    method: str,
    path: str,
    query: Mapping[str, str | int],
    message: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Send `message` as MessagePack, and return the decoded reply.

    Raises InvalidValueError, before any request, for a value that cannot be stored.
    """
    form = media_types.MESSAGEPACK
    body = [] if message is None else [media_types.dumps(message, form)]
    limits.check("the request", sum(map(len, body)), limits.METADATA_BYTES)
    request = http.Request(method, path, query, body, None, form, form, writes=method != "GET")
    return media_types.loads(await http.call(endpoint, request, http.Body.whole), form)
