"""Requests that list, measure and delete a folder's keys, or resolve its version or branch."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any

from zarrbase import limits
from zarrbase.client.transport import http
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import run
from zarrbase.formats import versions
from zarrbase.formats.versions import Version


@dataclass(frozen=True, slots=True)
class Usage:
    """The storage that a folder uses, as `Catalog.usage` returns it.

    `keys` is the number of keys that it has now, and `bytes` is the sum of their sizes.
    `history_bytes` is the size of the replaced and deleted versions that are still kept. It is None
    for the public, for share links and on a branch.
    """

    keys: int
    bytes: int
    history_bytes: int | None = field(default=None, compare=False)


async def keys_under(endpoint: Endpoint, path: str) -> AsyncIterator[str]:
    async for item in _items(endpoint, "/keys", path):
        yield item["key"]


async def names_in(endpoint: Endpoint, path: str) -> AsyncIterator[str]:
    """Yield the names directly in `path`, each once even if it is both a key and a folder."""
    seen: set[str] = set()
    async for item in _items(endpoint, "/children", path):
        if item["name"] not in seen:
            seen.add(item["name"])
            yield item["name"]


async def is_empty(endpoint: Endpoint, path: str) -> bool:
    return not (await http.get(endpoint, "/keys", path=path, limit=1))["items"]


async def usages(endpoint: Endpoint, paths: list[str]) -> list[Usage]:
    """Return the usage of each path, including `history_bytes`."""
    replies = [
        await http.post(endpoint, "/usage", paths=some, history=True)
        for some in batched(paths, 1000, strict=False)
    ]
    return [Usage(**item) for reply in replies for item in reply["items"]]


async def usage(endpoint: Endpoint, path: str) -> Usage:
    return Usage(**await http.get(endpoint, "/usage", path=path))


async def delete(endpoint: Endpoint, path: str) -> None:
    request = http.Request("DELETE", "/keys", {"path": path, "all": "true"}, writes=True)
    await http.call_json(endpoint, request)


async def pin(endpoint: Endpoint, path: str, as_of: Version | None) -> int:
    """Return the revision that `as_of` selects for `path`, or by default the latest revision."""
    version = {} if as_of is None else {"as_of": versions.spell(as_of)}
    return int((await http.get(endpoint, "/revision", path=path, **version))["revision"])


def on_branch(endpoint: Endpoint, path: str, branch: str | None) -> Endpoint:
    """Return the endpoint of the branch that covers `path`, if one is named. This blocks.

    It holds the branch's id, so it never comes to mean a later branch of the same name.
    """
    if branch is None:
        return endpoint
    is_id = str(branch).isdigit()
    return replace(
        endpoint, branch=str(branch) if is_id else run(branch_id(endpoint, path, branch))
    )


async def branch_id(endpoint: Endpoint, path: str, branch: str) -> str:
    if branch.isdigit():
        return branch
    name = versions.check_tag_name(branch, "branch")
    return str((await http.get(endpoint, "/branch", path=path, name=name))["id"])


async def pages(
    endpoint: Endpoint, route: str, size: int = limits.PAGE_ITEMS, /, **query: str
) -> AsyncIterator[list[dict[str, Any]]]:
    after = ""
    while after is not None:
        found = await http.get(endpoint, route, **query, after=after, limit=size)
        yield found["items"]
        after = found["next"]


async def _items(endpoint: Endpoint, route: str, path: str) -> AsyncIterator[dict[str, Any]]:
    async for items in pages(endpoint, route, path=path):
        for item in items:
            yield item
