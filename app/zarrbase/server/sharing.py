"""Read-only links, for viewers and tools that cannot send a header."""

from fastapi import Request, Response

from zarrbase.catalog import tokens
from zarrbase.catalog.revisions import Origin
from zarrbase.errors import ZarrbaseError
from zarrbase.formats import keys
from zarrbase.server import calls, plain, replies, routing

router = routing.router("Links", "/share")

_ROUTE = f"/{{secret}}/{routing.KEY}"
_OPEN = routing.scoped({"security": []})
# The secret is all that a request has, so any page may make one.
_CORS = {
    "access-control-allow-origin": "*",
    "access-control-expose-headers": "accept-ranges, content-length, content-range, etag",
}
_PREFLIGHT = {
    "access-control-allow-methods": "GET, HEAD",
    "access-control-allow-headers": "range, if-range, if-match, if-none-match",
    "access-control-max-age": "86400",
}


@router.head(_ROUTE, operation_id="describe_shared_value", openapi_extra=_OPEN)
@router.get(_ROUTE, openapi_extra=_OPEN)
async def get_shared_value(request: Request, secret: str, key: str) -> Response:
    """As `/zarr`, with the key relative to the link's folder."""
    catalog = calls.catalog_of(request)

    def work() -> Response:
        user = tokens.holder_of(catalog.database, tokens.hash_of(secret), is_link=True)
        call = calls.Call(catalog, Origin(user), request.scope.get(calls.TREE, {}).get("as_of"))
        return plain.send_value(call, request, keys.prefix_of(user.rights.within) + key)

    try:
        response = await calls.in_thread(work)
    except ZarrbaseError as error:  # A viewer must see the 404 of an absent chunk.
        response = replies.error_reply(replies.reported(error))
    response.headers.update(_CORS)
    return response


@router.options(_ROUTE, status_code=204, openapi_extra=_OPEN)
async def allow_shared_value(request: Request, secret: str, key: str) -> Response:
    """Tell a browser that any page may read."""
    return Response(status_code=204, headers=_CORS | _PREFLIGHT)
