"""The API's responses, as JSON or another encoding, compressed if the client accepts that."""

import gzip
import re
from dataclasses import dataclass
from typing import Any

import orjson
from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from zarrbase.catalog.read.listings import Page
from zarrbase.server.http.context import in_thread

_GZIP_FROM_BYTES, _THREAD_FROM_BYTES = 1024, 64 << 10
_HEADERS = {"vary": "Accept, Accept-Encoding", "cache-control": "no-store"}
_WEIGHT = re.compile(r";\s*q=([01](?:\.\d{0,3})?)")


@dataclass(frozen=True, slots=True)
class Committed:
    """The write is durable, as this revision. Within a transaction it has none yet."""

    revision: int | None


class ApiResponse(Response):
    """A response with bytes that are encoded already, or with a dataclass or dict as JSON.

    Users' attribute values must come as bytes: orjson would turn NaN into null, and it refuses
    integers over 64 bits and lone surrogates.
    """

    def __init__(self, content: object, media_type: str = "application/json") -> None:
        super().__init__(content, headers=_HEADERS, media_type=media_type)

    def render(self, content: Any) -> bytes:
        is_encoded = isinstance(content, bytes)
        return bytes(content) if is_encoded else orjson.dumps(content, option=orjson.OPT_UTC_Z)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = len(self.body)
        if size >= _GZIP_FROM_BYTES and weights(Headers(scope=scope), "accept-encoding").get(
            "gzip"
        ):
            is_short = size < _THREAD_FROM_BYTES
            self.body = self._gzipped() if is_short else await in_thread(self._gzipped)
            self.headers.update({"content-encoding": "gzip", "content-length": str(len(self.body))})
        await super().__call__(scope, receive, send)

    def _gzipped(self) -> bytes:
        return gzip.compress(self.body, 1, mtime=0)


def page_of_json(page: Page[str]) -> ApiResponse:
    """Return a page whose items are JSON text already."""
    items = f"[{','.join(page.items)}]"
    return ApiResponse({"items": orjson.Fragment(items), "next": page.next})


def weights(headers: Headers, name: str) -> dict[str, float]:
    """Return the weight of each choice in a header such as Accept."""
    found = {}
    for item in filter(None, headers.get(name, "").lower().split(",")):
        weight = _WEIGHT.search(item)
        found[item.partition(";")[0].strip()] = float(weight[1]) if weight else 1.0
    return found
