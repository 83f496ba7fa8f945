"""Answers a guest who asks for a folder over plain HTTP: with a page, or with a list of links."""

import html
from collections.abc import Iterator
from urllib.parse import quote

from fastapi import Request, Response

from zarrbase import limits
from zarrbase.catalog.read import listings
from zarrbase.catalog.read.listings import Child, Page
from zarrbase.server.http import streams
from zarrbase.server.http.context import Context
from zarrbase.server.web import renderer, shared_folder

# fsspec takes a link's text for the name, so only what would change the link's meaning is encoded.
_ENCODED = {ord(c): quote(c, "") for c in "%?#\"'<>&\\:" + "".join(map(chr, range(32)))}


def response(request: Request, path: str, caller: Context) -> Response | None:
    """Return None if there is no such folder."""
    is_browser = "text/html" in request.headers.get("accept", "")
    size = renderer.PAGE_ITEMS if is_browser else limits.PAGE_ITEMS
    first = listings.list_children(caller.database, caller.scope, path, "", size)
    if not first.items:
        return None
    if is_browser:
        return shared_folder.page(request, path, caller, first)

    def rounds(page: Page[Child]) -> Iterator[list[bytes]]:
        yield [_links(page.items)]
        while page.next:
            page = listings.list_children(caller.database, caller.scope, path, page.next, size)
            yield [_links(page.items)]

    headers = {**renderer.HEADERS, "content-type": "text/html; charset=utf-8"}
    return streams.response(rounds(first), 1 << 40 if first.next else 0, 200, headers)


def _links(children: list[Child]) -> bytes:
    lines = []
    for child in children:
        name = child.name + "/" * (child.type == "folder")
        target = "./" * name.startswith("http") + name.translate(_ENCODED)
        lines.append(f'<a href="{target}">{html.escape(name)}</a><br>\n')
    return "".join(lines).encode()
