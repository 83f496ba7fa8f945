"""Routes that serve plain Zarr over HTTP, for any language."""

import re
import secrets
from datetime import UTC, datetime, timedelta
from functools import partial

from fastapi import Request, Response

from zarrbase.catalog.read import key_values
from zarrbase.catalog.write import writer
from zarrbase.catalog.write.changes import Change
from zarrbase.catalog.write.uploads import ValueUpload
from zarrbase.errors import NotFoundError, PreconditionError, RangeError
from zarrbase.formats import keys
from zarrbase.formats.checksums import digest, etag_of
from zarrbase.formats.wire import ranges
from zarrbase.formats.wire.batch import View
from zarrbase.formats.wire.ranges import Precondition
from zarrbase.server.api import folder_index
from zarrbase.server.http import (
    bodies,
    context,
    cors,
    errors,
    plain_routes,
    routes,
    streams,
    versioned_keys,
)
from zarrbase.server.http.context import Context

router = routes.router("Plain Zarr", "/zarr")

_OCTETS = "application/octet-stream"
_BYTES = {"content": {_OCTETS: {"schema": {"type": "string", "format": "binary"}}}}
# Stored bytes must never run as a page, and by default no shared cache may keep them.
_HEADERS = {
    "accept-ranges": "bytes",
    "cache-control": "private, no-cache",
    "x-content-type-options": "nosniff",
}


def _headers(*names: str) -> dict[str, object]:
    """Return an `openapi_extra` that declares headers which the endpoint reads for itself."""
    return {
        "parameters": [{"name": n, "in": "header", "schema": {"type": "string"}} for n in names]
    }


_WRITE = plain_routes.scoped(_headers("If-Match", "If-None-Match", "Idempotency-Key"), reads=False)


@router.head(
    f"/{routes.KEY}",
    operation_id="describe_value",
    response_class=Response,
    openapi_extra=plain_routes.scoped(),
)
@router.get(
    f"/{routes.KEY}",
    response_class=Response,
    responses={
        200: {"description": "The value", **_BYTES},
        206: {"description": "The ranges asked for"},
        304: {"description": "The value has the ETag in If-None-Match"},
    },
    openapi_extra=plain_routes.scoped(_headers("Range", "If-Range", "If-Match", "If-None-Match")),
)
async def get_value(request: Request, key: str) -> Response:
    """Read a value. A metadata document is always strict JSON.

    A name `@as_of=VERSION` or `@branch=NAME` after a folder in the key selects that for the folder.
    """
    key = versioned_keys.split(request, key)
    reply = context.in_thread(context.read_as_caller, request, partial(send_value, request, key))
    return await (reply if context.bearer_of(request) else cors.for_any_page(reply))


@router.options(
    f"/{routes.KEY}", status_code=204, openapi_extra=plain_routes.scoped({"security": []})
)
async def allow_public_value(request: Request, key: str) -> Response:
    """Tell a browser that any page may read the public folders."""
    return cors.preflight()


@router.put(
    f"/{routes.KEY}",
    status_code=204,
    openapi_extra={"requestBody": _BYTES, **_WRITE},
)
async def put_value(request: Request, key: str) -> Response:
    """Store the body at a key. It is durable when the reply comes."""
    upload = ValueUpload(
        context.catalog_of(request),
        versioned_keys.split(request, key),
        bodies.announced_length(request),
        _write_precondition(request),
    )
    [checksum] = (await bodies.stream_into(request, upload)).checksums
    headers = {} if checksum is None else {"etag": etag_of(checksum)}
    return Response(status_code=204, headers=headers)


@router.delete(f"/{routes.KEY}", status_code=204, openapi_extra=_WRITE)
async def delete_value(request: Request, key: str) -> Response:
    """Delete one key, if it exists."""
    key = keys.check_key(versioned_keys.split(request, key))
    change = Change(key, None, precondition=_write_precondition(request))

    def delete() -> None:
        caller = context.authenticate(request)
        writer.publish(caller.database, caller.origin, [change])

    await context.in_thread(delete)
    return Response(status_code=204)


def _write_precondition(request: Request) -> Precondition:
    """Return a write's condition. Of a consolidated ETag, only the group's own part counts."""
    if_match = request.headers.get("if-match")
    own = None if if_match is None else re.sub(r'\+[0-9a-f]{16}"', '"', if_match)
    return Precondition(own, request.headers.get("if-none-match"))


def _etag(value: key_values.Value) -> str:
    etag = etag_of(value.checksum)
    if value.consolidated and isinstance(value.content, bytes):
        return f"{etag[:-1]}+{etag_of(digest(value.content))[1:]}"
    return etag


def send_value(request: Request, key: str, caller: Context) -> Response:
    """Respond to a GET or HEAD of a key, following its Range and conditional headers."""
    is_folder = not key or key.endswith("/")
    # With no listing, a viewer would take a group that is not consolidated for an empty one.
    view: View = "shared" if caller.rights.is_guest else "plain"
    value = (
        None if is_folder else key_values.find(caller.database, caller.scope, [key], view).get(key)
    )
    if value is None:
        may_list = caller.rights.is_guest and not keys.is_metadata_key(key)
        if may_list and (index := folder_index.response(request, keys.clean_path(key), caller)):
            return index
        raise NotFoundError(f"there is no value at {key!r}")
    etag, asked = _etag(value), request.headers
    headers = {**_HEADERS, "etag": etag}
    if caller.rights.as_of is not None:
        headers["cache-control"] = _immutable(caller.rights.expires)
    precondition = Precondition(asked.get("if-match"), asked.get("if-none-match"))
    if precondition.fails_match(etag):
        raise PreconditionError(f"{key} has the ETag {etag}, which If-Match does not list")
    if precondition.fails_none_match(etag):
        return Response(status_code=304, headers=headers)
    headers["content-type"] = "application/json" if isinstance(value.content, bytes) else _OCTETS
    if request.method == "HEAD":
        return Response(headers={**headers, "content-length": str(value.size)})
    spans = None
    if "range" in asked and asked.get("if-range", etag) == etag:
        try:
            spans = ranges.parse_range_header(asked["range"], value.size, key)
        except RangeError as error:
            return errors.response_for(error, {"content-range": f"bytes */{value.size}"})
    return _send(caller, value, spans, headers)


def _immutable(expires: datetime | None) -> str:
    """Let any cache keep a value of a share link to a tag, for a year or until the link expires."""
    left = timedelta(days=365) if expires is None else expires - datetime.now(UTC)
    return f"public, max-age={min(max(int(left.total_seconds()), 0), 365 * 86400)}, immutable"


def _send(
    caller: Context, value: key_values.Value, spans: list[range] | None, headers: dict[str, str]
) -> Response:
    def content_range(span: range) -> str:
        return f"bytes {span.start}-{span.stop - 1}/{value.size}"

    parts = [value.part(span) for span in spans or [range(value.size)]]
    if spans and len(spans) == 1:
        headers["content-range"] = content_range(spans[0])
    elif spans:
        boundary = secrets.token_hex(16)
        opening = f"\r\n--{boundary}\r\nContent-Type: {headers['content-type']}\r\nContent-Range: "
        openings = [f"{opening}{content_range(span)}\r\n\r\n".encode() for span in spans]
        parts = [item for pair in zip(openings, parts, strict=True) for item in pair]
        parts.append(f"\r\n--{boundary}--\r\n".encode())
        headers["content-type"] = f"multipart/byteranges; boundary={boundary}"
    length = sum(len(part if isinstance(part, bytes) else part.positions) for part in parts)
    headers["content-length"] = str(length)
    rounds = key_values.read(caller.catalog, parts)
    return streams.response(rounds, length, 206 if spans else 200, headers)
