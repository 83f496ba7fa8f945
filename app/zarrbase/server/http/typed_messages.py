"""Requests and responses with typed values, in JSON, CBOR or MessagePack as the headers ask."""

from collections.abc import Callable
from typing import Any

from fastapi import Request, Response

from zarrbase import limits
from zarrbase.errors import InvalidError, MediaTypeError, NotAcceptableError
from zarrbase.formats.checksums import digest
from zarrbase.server.http import bodies, context, plain_routes
from zarrbase.server.http.context import Context, in_thread
from zarrbase.server.http.responses import ApiResponse, weights
from zarrbase.values import media_types

_ALIASES = {name: name for name in media_types.ALL} | {
    "application/x-msgpack": media_types.MESSAGEPACK,
    "application/vnd.msgpack": media_types.MESSAGEPACK,
}


class Message:
    """A request's decoded body. `fingerprint` tells it from other bodies."""

    def __init__(self, request: Request, data: bytes, required: set[str], optional: set[str]):
        if (media_type := _ALIASES.get(_content_type(request, media_types.JSON))) is None:
            raise MediaTypeError(f"the Content-Type must be one of {', '.join(media_types.ALL)}")
        self.fingerprint = digest(data)
        self.members = media_types.loads(bodies.decompressed(request, data), media_type)
        if missing := required - self.members.keys():
            raise InvalidError(f"the body lacks {', '.join(sorted(missing))}")
        for name in self.members.keys() - required - optional:
            allowed = ", ".join(sorted(required | optional))
            raise InvalidError(f"the body cannot have {name!r}; it takes {allowed}")

    def get[T](self, name: str, kind: type[T]) -> T:
        """Return a member that must be an object or a list. It is empty if absent or null."""
        value = self.members.get(name)
        if value is not None and not isinstance(value, kind):
            raise InvalidError(f"{name} must be {'an object' if kind is dict else 'a list'}")
        return kind() if value is None else value


async def read(
    request: Request, load: Callable[[Context, str], dict[str, Any] | bytes]
) -> Response:
    """Respond with what `load` gives for the caller and the media type that they accept."""
    media_type = accepted(request)

    def work(caller: Context) -> Response:
        return response(load(caller, media_type), media_type)

    return await in_thread(context.read_as_caller, request, work)


async def write(
    request: Request,
    required: set[str],
    optional: set[str],
    store: Callable[[Context, Message], int | None],
) -> Response:
    """Pass `store` a body with these members, and respond with the revision that it returns."""
    media_type, data = accepted(request), await bodies.read(request, limits.METADATA_BYTES)

    def work(caller: Context) -> Response:
        revision = store(caller, Message(request, data, required, optional))
        return response({"revision": revision}, media_type)

    return await in_thread(context.write_as_caller, request, work)


def is_typed(request: Request) -> bool:
    return _content_type(request, "") in _ALIASES


def _content_type(request: Request, default: str) -> str:
    return request.headers.get("content-type", default).partition(";")[0].strip().lower()


def accepted(request: Request) -> str:
    """Return the media type that the Accept header prefers. Raises NotAcceptableError."""
    given = weights(request.headers, "accept") or {"*/*": 1}
    anything = given.get("application/*", given.get("*/*", 0))
    named = {_ALIASES[name]: weight for name, weight in given.items() if name in _ALIASES}
    best = max(media_types.ALL, key=lambda each: (named.get(each, anything), each in named))
    if not named.get(best, anything):
        raise NotAcceptableError(f"Accept must allow one of {', '.join(media_types.ALL)}")
    return best


def response(message: dict[str, Any] | bytes, media_type: str) -> Response:
    data = message if isinstance(message, bytes) else media_types.dumps(message, media_type)
    return ApiResponse(data, media_type)


def openapi(
    gives: dict[str, Any] | None = None, takes: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return an `openapi_extra` for messages with these members. A write gives its revision."""

    def content(members: dict[str, Any]) -> dict[str, Any]:
        return {
            name: {"schema": {"type": "object", "properties": members}} for name in media_types.ALL
        }

    given = content(gives or {"revision": {"type": ["integer", "null"]}})
    described = plain_routes.scoped({"responses": {"200": {"content": given}}}, reads=bool(gives))
    return described | (
        {"requestBody": {"required": True, "content": content(takes)}} if takes else {}
    )
