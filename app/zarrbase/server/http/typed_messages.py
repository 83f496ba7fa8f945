"""Bodies that hold typed values: JSON, CBOR or MessagePack as the headers say, with gzip."""

import gzip
import re
import zlib
from collections.abc import Callable
from io import BytesIO
from typing import Any

from fastapi import Request, Response

from zarrbase import limits
from zarrbase.catalog import large_documents
from zarrbase.errors import InvalidError, MediaTypeError, NotAcceptableError
from zarrbase.formats.checksums import digest
from zarrbase.server.http import context, routes
from zarrbase.server.http.context import Call
from zarrbase.values import media_types
from zarrbase.values.typed import Attributes

_FORMS = {form: form for form in media_types.ALL} | {
    "application/x-msgpack": media_types.MESSAGEPACK,
    "application/vnd.msgpack": media_types.MESSAGEPACK,
}
_GZIP_FROM_BYTES = 1024
_WEIGHT = re.compile(r";\s*q=([01](?:\.\d{0,3})?)")


class Body:
    """A request's message. `fingerprint` tells it from others."""

    def __init__(self, request: Request, data: bytes, required: set[str], optional: set[str]):
        media_type = request.headers.get("content-type", media_types.JSON).partition(";")[0].strip()
        if (form := _FORMS.get(media_type.lower())) is None:
            raise MediaTypeError(f"the Content-Type must be one of {', '.join(media_types.ALL)}")
        self.fingerprint = digest(data)
        self.members = media_types.loads(_decompressed(request, data), form)
        if missing := required - self.members.keys():
            raise InvalidError(f"the body lacks {', '.join(sorted(missing))}")
        for name in self.members.keys() - required - optional:
            allowed = ", ".join(sorted(required | optional))
            raise InvalidError(f"the body cannot have {name!r}; it takes {allowed}")

    def get[T](self, name: str, kind: type[T]) -> T:
        """A member that is an object or a list, and is empty if absent or null."""
        value = self.members.get(name)
        if value is not None and not isinstance(value, kind):
            raise InvalidError(f"{name} must be {'an object' if kind is dict else 'a list'}")
        return kind() if value is None else value


async def write(
    request: Request,
    required: set[str],
    optional: set[str],
    work: Callable[[Call, Body], int | None],
) -> Response:
    """Do `work`, which gives a revision, with the request's message."""
    return await exchange(
        request,
        required,
        optional,
        lambda call, body, _: {"revision": work(call, body)},
        only="commits",
    )


async def exchange(
    request: Request,
    required: set[str],
    optional: set[str],
    work: Callable[[Call, Body, str], dict[str, Any]],
    only: context.Only = None,
) -> Response:
    """Reply with what `work` makes of the request's message, for the form that is asked for."""
    form = form_for(request)

    def answer(call: Call, data: bytes) -> Response:
        return reply(request, work(call, Body(request, data, required, optional), form), form)

    return await context.run_with_body(
        request, "the body", limits.METADATA_BYTES, answer, only=only
    )


def form_for(request: Request) -> str:
    """The form that the Accept header likes best. Raises NotAcceptableError."""
    weights = _weights(request.headers.get("accept") or "*/*")
    anything = weights.get("application/*", weights.get("*/*", 0))
    named = {_FORMS[name]: weight for name, weight in weights.items() if name in _FORMS}
    best = max(media_types.ALL, key=lambda form: (named.get(form, anything), form in named))
    if not named.get(best, anything):
        raise NotAcceptableError(f"Accept must allow one of {', '.join(media_types.ALL)}")
    return best


def attributes_message(attributes: Attributes, form: str) -> dict[str, Any]:
    """JSON has plain values with their types beside them. The other forms have the values."""
    if form == media_types.JSON:
        return {"attributes": attributes.plain, "types": attributes.types}
    return {"attributes": attributes.values()}


def reply(request: Request, message: dict[str, Any] | bytes, form: str) -> Response:
    data = message if isinstance(message, bytes) else media_types.dumps(message, form)
    headers = {"vary": "Accept, Accept-Encoding", "cache-control": "no-store"}
    if len(data) >= _GZIP_FROM_BYTES and _weights(request.headers.get("accept-encoding")).get(
        "gzip"
    ):
        data, headers["content-encoding"] = gzip.compress(data, 1, mtime=0), "gzip"
    return Response(data, 200, headers, form)


def openapi(
    replies: dict[str, Any] | None = None, takes: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Describes a route's messages by their members. A write replies with its revision."""

    def content(members: dict[str, Any]) -> dict[str, Any]:
        return {
            form: {"schema": {"type": "object", "properties": members}} for form in media_types.ALL
        }

    answer = content(replies or {"revision": {"type": ["integer", "null"]}})
    described = routes.scoped({"responses": {"200": {"content": answer}}}, reads=bool(replies))
    return described | (
        {"requestBody": {"required": True, "content": content(takes)}} if takes else {}
    )


def _weights(header: str | None) -> dict[str, float]:
    weights = {}
    for item in (header or "").lower().split(","):
        weight = _WEIGHT.search(item)
        weights[item.partition(";")[0].strip()] = float(weight[1]) if weight else 1.0
    return weights


def _decompressed(request: Request, data: bytes) -> bytes:
    coding = request.headers.get("content-encoding", "identity").lower()
    if coding == "identity":
        return data
    if coding != "gzip":
        raise MediaTypeError("the Content-Encoding must be gzip, or absent")
    try:
        file = gzip.GzipFile(fileobj=BytesIO(data))
        large_documents.check(len(start := file.read(limits.LARGE_DOCUMENT_BYTES + 1)))
        rest = file.read(limits.METADATA_BYTES + 1 - len(start))
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidError(f"the body is not valid gzip: {error}") from None
    limits.check("the decompressed body", len(start) + len(rest), limits.METADATA_BYTES)
    return start + rest
