"""The routers of this server. Their routes are FastAPI's own, and stricter about the request."""

from collections.abc import Callable, Coroutine, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote_to_bytes

from fastapi import APIRouter, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.datastructures import QueryParams

from zarrbase import limits
from zarrbase.errors import InvalidError, InvalidKeyError
from zarrbase.server.http import bodies
from zarrbase.server.http.errors import RESPONSES
from zarrbase.values import media_types


class _KeyConvertor(PathConvertor):
    # Starlette's own pattern stops before a final line break, which would make "a\n" mean "a".
    regex = r"[\s\S]*"


register_url_convertor("key", _KeyConvertor())
KEY = "{key:key}"
PATH = "{path:key}"


def router(tag: str, prefix: str = "/api/v1", *, is_api: bool = True) -> APIRouter:
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        include_in_schema=is_api,
        responses=RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        route_class=StrictRoute,
    )


class _StrictRequest(Request):
    """A request whose query is decoded without loss, and whose body has a limit."""

    _whole: bytes | None = None

    @cached_property
    def query_params(self) -> QueryParams:
        try:
            text = self.scope["query_string"].decode()
            # An attribute's name may hold a lone surrogate.
            return QueryParams(parse_qsl(text, keep_blank_values=True, errors="surrogatepass"))
        except UnicodeDecodeError:
            raise InvalidError("the URL's query is not UTF-8") from None

    async def body(self) -> bytes:
        if self._whole is None:
            self._whole = await bodies.read(self, 16 * limits.QUERY_CHARACTERS)
        return self._whole

    async def json(self) -> Any:
        try:
            return media_types.loads(await self.body(), media_types.JSON)
        except InvalidError:
            return await self.body()  # `parameters.Body` refuses it, once the token has passed.


class StrictRoute(APIRoute):
    """A route that refuses the parameters and conditions that FastAPI would silently ignore."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def check_and_handle(request: Request) -> Response:
            request = self.checked(request)
            if self.body_field:
                await request.body()  # FastAPI would turn any error from this into a bare 400.
            return await handle(request)

        return check_and_handle

    def checked(self, request: Request) -> Request:
        """Return the request as the endpoint should see it. Raises InvalidError."""
        request = _StrictRequest(request.scope, request.receive)
        # uvicorn replaces bytes that are not UTF-8, which would give two URLs the same key.
        if "\ufffd" in request.scope["path"]:
            try:
                unquote_to_bytes(request.scope["raw_path"]).decode()
            except UnicodeDecodeError:
                raise InvalidKeyError(f"{request.scope['path']!r} is not UTF-8") from None
        taken = self._declared["query"]
        for name, value in request.query_params.items():
            is_scope = name in ("as_of", "transaction", "branch")
            # Outside the API, Zarr clients add parameters of their own to get past caches.
            is_unknown = name not in taken and (is_scope or self.path.startswith("/api/"))
            if is_unknown or (is_scope and not value.isprintable()):
                known = ", ".join(taken) or "no parameter"
                raise InvalidError(f"the URL takes {known}, and not {name}={value[:40]!r}")
        # A write must not go ahead as if its condition held.
        for name in () if request.method in ("GET", "HEAD") else ("If-Match", "If-None-Match"):
            if name in request.headers and name not in self._declared["header"]:
                raise InvalidError(f"this URL does not take {name}; writes to /zarr do")
        return request

    @cached_property
    def _declared(self) -> dict[str, list[str]]:
        """The names of the route's parameters, by their place in the request."""
        names = {"query": list(_query_names(self.dependant)), "header": []}
        for parameter in (self.openapi_extra or {}).get("parameters", ()):
            names[parameter["in"]].append(parameter["name"])
        return names


def _query_names(dependant: Dependant) -> Iterator[str]:
    yield from (field.alias for field in dependant.query_params)
    for dependency in dependant.dependencies:
        yield from _query_names(dependency)
