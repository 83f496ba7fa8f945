"""Routes for read-only share links, for viewers and tools that cannot send a header."""

from dataclasses import replace

from fastapi import Request, Response

from zarrbase.catalog.auth import authentication
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.token_hashes import hash_of
from zarrbase.server.api import plain_zarr
from zarrbase.server.http import context, cors, plain_routes, routes, versioned_keys

router = routes.router("Share links", "/share")

_ROUTE = f"/{{secret}}/{routes.KEY}"
_OPEN = plain_routes.scoped({"security": []})


@router.head(
    _ROUTE, operation_id="describe_shared_value", response_class=Response, openapi_extra=_OPEN
)
@router.get(_ROUTE, openapi_extra=_OPEN)
async def get_shared_value(request: Request, secret: str, key: str) -> Response:
    """Read a value as `/zarr` does, with the key relative to the share link's folder."""
    catalog, key = context.catalog_of(request), versioned_keys.split(request, key)

    def work() -> Response:
        user = authentication.user_of_token(catalog.database, hash_of(secret), is_link=True)
        caller = context.context_for(request, user, user.rights.within)
        caller = replace(
            caller, origin=replace(caller.origin, transaction=None)
        )  # Guests have none.
        if (tagged := user.rights.as_of) is not None:
            if caller.as_of is not None:
                raise InvalidError("this share link shows one tag, so it takes no other version")
            caller = replace(caller, as_of=str(tagged))
        return plain_zarr.send_value(request, keys.prefix_of(user.rights.within) + key, caller)

    return await cors.for_any_page(context.in_thread(work))


@router.get("/{secret}", response_class=Response, openapi_extra=_OPEN)
async def get_shared_folder(request: Request, secret: str) -> Response:
    """List the share link's folder as HTML. A browser gets a page that says how to open it."""
    return await get_shared_value(request, secret, "")


@router.options(_ROUTE, status_code=204, openapi_extra=_OPEN)
async def allow_shared_value(request: Request, secret: str, key: str) -> Response:
    """Tell a browser that any page may read."""
    return cors.preflight()
