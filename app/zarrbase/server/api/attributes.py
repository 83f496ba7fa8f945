"""Routes for a node's attributes, all together or one at a time."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Query, Request, Response

from zarrbase.catalog.write import metadata
from zarrbase.catalog.write.metadata import NodeRef
from zarrbase.errors import InvalidError, NotFoundError
from zarrbase.server.http import context, routes, typed_messages
from zarrbase.server.http.context import Context
from zarrbase.server.http.typed_messages import Message
from zarrbase.values import media_types
from zarrbase.values.typed import Attributes

router = routes.router("Attributes")

Format = Annotated[
    int | None, Query(ge=2, le=3, description="Which node is meant, where a path has both formats.")
]
Name = Annotated[str, Query(description="The attribute's name.")]

_MANY = {
    "attributes": {"type": "object", "description": "Values, by name"},
    "types": {"type": "object", "description": "Their types, by name"},
}
_REMOVE = {"remove": {"type": "array", "items": {"type": "string"}}}
_NAMES = {"names": {"type": "array", "items": {"type": "string"}}}
_ONE = {"value": {"description": "Any value"}, "type": {"description": "Its type, or null"}}


@router.get(f"/attributes/{routes.PATH}", openapi_extra=typed_messages.openapi(_MANY))
async def get_attributes(request: Request, path: str, zarr_format: Format = None) -> Response:
    """Read all the attributes of an array or group."""

    def message(found: Attributes, media_type: str) -> dict[str, Any]:
        if media_type == media_types.JSON:  # The other encodings carry the types in the values.
            return {"attributes": found.plain, "types": found.types}
        return {"attributes": found.values()}

    return await _read(request, path, zarr_format, message)


@router.patch(
    f"/attributes/{routes.PATH}", openapi_extra=typed_messages.openapi(takes=_MANY | _REMOVE)
)
async def patch_attributes(request: Request, path: str, zarr_format: Format = None) -> Response:
    """Set some attributes and remove others, all at once. The rest stay as they are."""
    node = NodeRef(path, zarr_format)

    def work(caller: Context, body: Message) -> int | None:
        new, removed = (
            _given(body.get("attributes", dict), body.get("types", dict)),
            body.get("remove", list),
        )
        if not all(isinstance(name, str) for name in removed):
            raise InvalidError("remove must be a list of names")
        return _change(
            caller, node, ("patch", body.fingerprint), lambda old: old.patched(new, removed)
        )

    return await typed_messages.write(request, set(), {"attributes", "types", "remove"}, work)


@router.put(f"/attributes/{routes.PATH}", openapi_extra=typed_messages.openapi(takes=_MANY))
async def put_attributes(request: Request, path: str, zarr_format: Format = None) -> Response:
    """Replace all the attributes."""
    node = NodeRef(path, zarr_format)

    def work(caller: Context, body: Message) -> int | None:
        new = _given(body.get("attributes", dict), body.get("types", dict))
        return _change(caller, node, ("put", body.fingerprint), lambda _: new)

    return await typed_messages.write(request, {"attributes"}, {"types"}, work)


@router.get(f"/attribute-names/{routes.PATH}", openapi_extra=typed_messages.openapi(_NAMES))
async def get_attribute_names(request: Request, path: str, zarr_format: Format = None) -> Response:
    """List the names of the attributes, in their order."""
    return await _read(request, path, zarr_format, lambda found, _: {"names": list(found.plain)})


@router.get(f"/attribute/{routes.PATH}", openapi_extra=typed_messages.openapi(_ONE))
async def get_attribute(
    request: Request, path: str, name: Name, zarr_format: Format = None
) -> Response:
    """Read one attribute."""

    def message(found: Attributes, media_type: str) -> dict[str, Any]:
        one = _having(found, name, path).only([name])
        if media_type == media_types.JSON:
            return {"value": one.plain[name], "type": one.types.get(name)}
        return {"value": one.values()[name]}

    return await _read(request, path, zarr_format, message)


@router.put(f"/attribute/{routes.PATH}", openapi_extra=typed_messages.openapi(takes=_ONE))
async def put_attribute(
    request: Request, path: str, name: Name, zarr_format: Format = None
) -> Response:
    """Set one attribute."""
    node = NodeRef(path, zarr_format)

    def work(caller: Context, body: Message) -> int | None:
        new = _given({name: body.members["value"]}, {name: body.members.get("type")})
        return _change(
            caller, node, ("set", name, body.fingerprint), lambda old: old.patched(new, [])
        )

    return await typed_messages.write(request, {"value"}, {"type"}, work)


@router.delete(f"/attribute/{routes.PATH}", openapi_extra=typed_messages.openapi())
async def delete_attribute(
    request: Request, path: str, name: Name, zarr_format: Format = None
) -> Response:
    """Remove one attribute, which must exist."""
    node, media_type = NodeRef(path, zarr_format), typed_messages.accepted(request)

    def without(old: Attributes) -> Attributes:
        return _having(old, name, path).patched(Attributes({}), [name])

    revision = await context.in_thread(
        lambda: _change(context.authenticate(request), node, ("delete", name), without)
    )
    return typed_messages.response({"revision": revision}, media_type)


async def _read(
    request: Request,
    path: str,
    zarr_format: int | None,
    message: Callable[[Attributes, str], dict[str, Any]],
) -> Response:
    def load(caller: Context, media_type: str) -> dict[str, Any]:
        found = metadata.load_attributes(caller.database, caller.scope, NodeRef(path, zarr_format))
        return message(found, media_type)

    return await typed_messages.read(request, load)


def _change(
    caller: Context, node: NodeRef, fingerprint: object, change: Callable[[Attributes], Attributes]
) -> int | None:
    return metadata.change_attributes(caller.database, caller.origin, node, fingerprint, change)


def _given(values: dict[str, Any], types: dict[str, Any]) -> Attributes:
    """Check a request's attributes against their types, and return them as they are stored."""
    return Attributes.of(Attributes(values, types).values())


def _having(found: Attributes, name: str, path: str) -> Attributes:
    if name not in found.plain:
        raise NotFoundError(f"{path or '/'} has no attribute {name!r}")
    return found
