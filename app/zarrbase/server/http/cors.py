"""CORS headers that let any web page read share links and public folders."""

from collections.abc import Awaitable

from fastapi import Response

from zarrbase.errors import ZarrbaseError
from zarrbase.server.http import errors

_HEADERS = {
    "access-control-allow-origin": "*",
    "access-control-expose-headers": "accept-ranges, content-length, content-range, etag",
}
# Authorization is not among the headers, so a page can read nothing that a stranger cannot.
_PREFLIGHT = {
    "access-control-allow-methods": "GET, HEAD",
    "access-control-allow-headers": "range, if-range, if-match, if-none-match",
    "access-control-max-age": "86400",
}


async def for_any_page(reply: Awaitable[Response]) -> Response:
    try:
        response = await reply
    except ZarrbaseError as error:  # A viewer must see the 404 of an absent chunk.
        response = errors.response_for(errors.reported(error))
    response.headers.update(_HEADERS)
    return response


def preflight() -> Response:
    return Response(status_code=204, headers=_HEADERS | _PREFLIGHT)
