"""Read-only links, for viewers and tools that cannot send a header."""

from fastapi import Request, Response

from zarrbase.catalog import tokens
from zarrbase.catalog.revisions import Origin
from zarrbase.formats import keys
from zarrbase.server import calls, cors, plain, routing

router = routing.router("Links", "/share")

_ROUTE = f"/{{secret}}/{routing.KEY}"
_OPEN = routing.scoped({"security": []})


@router.head(_ROUTE, operation_id="describe_shared_value", openapi_extra=_OPEN)
@router.get(_ROUTE, openapi_extra=_OPEN)
async def get_shared_value(request: Request, secret: str, key: str) -> Response:
    """As `/zarr`, with the key relative to the link's folder."""
    catalog = calls.catalog_of(request)

    def work() -> Response:
        user = tokens.holder_of(catalog.database, tokens.hash_of(secret), is_link=True)
        call = calls.Call(catalog, Origin(user), request.scope.get(calls.TREE, {}).get("as_of"))
        return plain.send_value(call, request, keys.prefix_of(user.rights.within) + key)

    return await cors.for_any_page(calls.in_thread(work))


@router.options(_ROUTE, status_code=204, openapi_extra=_OPEN)
async def allow_shared_value(request: Request, secret: str, key: str) -> Response:
    """Tell a browser that any page may read."""
    return cors.preflight()
