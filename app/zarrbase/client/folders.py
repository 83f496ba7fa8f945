"""Listing and deleting what lies under a path."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from zarrbase import limits
from zarrbase.client import http
from zarrbase.client.endpoint import Endpoint


async def keys_under(endpoint: Endpoint, path: str) -> AsyncIterator[str]:
    async for item in _items(endpoint, "/keys", path):
        yield item["key"]


async def names_in(endpoint: Endpoint, path: str) -> AsyncIterator[str]:
    """Each name once, even if it is both a key and a folder."""
    seen: set[str] = set()
    async for item in _items(endpoint, "/children", path):
        if item["name"] not in seen:
            seen.add(item["name"])
            yield item["name"]


async def is_empty(endpoint: Endpoint, path: str) -> bool:
    page = await _json(endpoint, http.Request("GET", "/keys", {"path": path, "limit": 1}))
    return not page["items"]


async def bytes_under(endpoint: Endpoint, path: str) -> int:
    return int((await _json(endpoint, http.Request("GET", "/usage", {"path": path})))["bytes"])


async def delete(endpoint: Endpoint, path: str) -> None:
    await _json(
        endpoint, http.Request("DELETE", "/keys", {"path": path, "all": "true"}, writes=True)
    )


async def _items(endpoint: Endpoint, route: str, path: str) -> AsyncIterator[dict[str, Any]]:
    after = ""
    while after is not None:
        query: dict[str, str | int] = {"path": path, "after": after, "limit": limits.PAGE_ITEMS}
        page = await _json(endpoint, http.Request("GET", route, query))
        for item in page["items"]:
            yield item
        after = page["next"]


async def _json(endpoint: Endpoint, request: http.Request) -> Any:
    return msgspec.json.decode(await http.call(endpoint, request, http.Body.whole))
