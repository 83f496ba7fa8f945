"""Routes that speak JSON only: their bodies, their replies and their part of the OpenAPI spec."""

import json
from collections.abc import Callable
from typing import Any

import msgspec
from fastapi import Request, Response

from zarrbase import limits
from zarrbase.catalog.read.listings import Page
from zarrbase.errors import InvalidError
from zarrbase.server.http import context, typed_messages
from zarrbase.server.http.context import Call
from zarrbase.values import media_types


async def answer(request: Request, work: Callable[[Call], object]) -> Response:
    """Do `work` as a known user. It gives JSON text, a dict of users' values, or a dataclass."""
    return await context.run(request, lambda call: _reply(request, work(call)))


async def answer_body[T](
    request: Request, shape: type[T], work: Callable[[Call, T], object]
) -> Response:
    """As `answer`, with the request's body."""

    def parsed(call: Call, body: bytes) -> Response:
        try:
            asked = msgspec.convert(media_types.loads(body or b"{}", media_types.JSON), shape)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InvalidError(f"the body is invalid: {error}") from None
        return _reply(request, work(call, asked))

    return await context.run_with_body(request, "the body", 16 * limits.QUERY_CHARACTERS, parsed)


def spliced(page: Page[str]) -> bytes:
    """A page whose items are JSON text already."""
    return f'{{"items":[{",".join(page.items)}],"next":{json.dumps(page.next)}}}'.encode()


def page_of(item: dict[str, Any]) -> dict[str, Any]:
    return {"items": {"type": "array", "items": item}, "next": {"type": ["string", "null"]}}


def openapi(takes: type | None, replies: dict[str, Any] | None = None) -> dict[str, Any]:
    """Describes a body by its class, and a reply that has no class by its members."""
    described: dict[str, Any] = {}
    if replies is not None:
        content = {media_types.JSON: {"schema": {"type": "object", "properties": replies}}}
        described["responses"] = {"200": {"content": content}}
    if takes is not None:
        schema = msgspec.json.schema(takes)["$defs"][takes.__name__]
        described["requestBody"] = {
            "required": True,
            "content": {media_types.JSON: {"schema": schema}},
        }
    return described


def _reply(request: Request, result: object) -> Response:
    message = result if isinstance(result, dict | bytes) else msgspec.json.encode(result)
    return typed_messages.reply(request, message, media_types.JSON)
