"""Routes that read their URLs exactly, and without the cost of FastAPI's dependency injection."""

import inspect
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote_to_bytes

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from zarrbase.catalog import large_documents
from zarrbase.errors import InvalidError, InvalidKeyError
from zarrbase.server.forwarding import Forwarded, Passage
from zarrbase.server.http.context import TREE
from zarrbase.server.http.responses import FAILURES


class _KeyConvertor(PathConvertor):
    # Starlette's own pattern stops before a final line break, which would make "a\n" mean "a".
    regex = r"[\s\S]*"


register_url_convertor("key", _KeyConvertor())
_SCOPES = {
    "as_of": "Read the past: a revision's number, a time in ISO 8601, or a tag.",
    "transaction": "Work within this transaction.",
}
_CONDITIONS = {"If-Match", "If-None-Match"}
KEY = "{key:key}"
PATH = "{path:key}"


def router(tag: str, prefix: str = "/api/v1", *, is_api: bool = True) -> APIRouter:
    """For endpoints that take the request, path and query parameters, and return a Response."""
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        include_in_schema=is_api,
        responses=FAILURES,
        generate_unique_id_function=lambda route: route.name,
        route_class=_Route,
        default_response_class=Response,
    )


def scoped(extra: dict[str, Any] | None = None, *, reads: bool = True) -> dict[str, Any]:
    """A route's `openapi_extra`, with the parameters that choose a tree. `calls` reads them."""
    own = [
        {"name": name, "in": "query", "description": text, "schema": {"type": "string"}}
        for name, text in _SCOPES.items()
        if reads or name != "as_of"
    ]
    return {**(extra or {}), "parameters": [*(extra or {}).get("parameters", ()), *own]}


class _Route(APIRoute):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.app = self._answer

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        door = scope["state"]["door"]
        is_open = door is not None and door.fileno() >= 0
        large_documents.lane.set(passage := Passage(can_leave=is_open, is_annex=door is None))
        try:
            response = await self._handle(Request(scope, receive, send))
        except large_documents.TooHeavy:
            response = Forwarded(door, passage)
        await response(scope, receive, send)

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        # A request is tried against each route in turn, and most can tell at a glance.
        return super().matches(scope) if self._fixed in scope["path"] else (Match.NONE, {})

    @cached_property
    def _fixed(self) -> str:
        return self.path.partition("{")[0]

    @cached_property
    def _handle(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        query = [
            parameter
            for name, parameter in inspect.signature(self.endpoint).parameters.items()
            if name != "request" and name not in self.param_convertors
        ]
        adapters = {parameter.name: TypeAdapter(parameter.annotation) for parameter in query}
        required = {p.name for p in query if p.default is inspect.Parameter.empty}
        declared = {
            parameter["name"] for parameter in (self.openapi_extra or {}).get("parameters", ())
        }
        scopes = declared & _SCOPES.keys()
        # A write must not go ahead as if its condition held.
        refused = () if (self.methods or set()) & {"GET", "HEAD"} else _CONDITIONS - declared

        async def handle(request: Request) -> Response:
            for name in filter(request.headers.__contains__, refused):
                raise InvalidError(f"this URL does not take {name}; writes to /zarr do")
            given = _query(request, adapters, scopes)
            for name in required - given.keys():
                raise InvalidError(f"the URL needs the parameter {name}")
            response: Response = await self.endpoint(request, **_path(request), **given)
            return response

        return handle


def _path(request: Request) -> dict[str, Any]:
    """The server has replaced bytes that are not UTF-8, which would give two URLs one key."""
    if "\ufffd" in request.scope["path"]:
        try:
            unquote_to_bytes(request.scope["raw_path"]).decode()
        except UnicodeDecodeError:
            raise InvalidKeyError(f"{request.scope['path']!r} is not UTF-8") from None
    return request.path_params


def _query(
    request: Request, adapters: dict[str, TypeAdapter[Any]], scopes: set[str]
) -> dict[str, Any]:
    if not request.scope["query_string"]:
        return {}
    given: dict[str, Any] = {}
    try:
        # An attribute's name may hold a lone surrogate.
        text = request.scope["query_string"].decode()
        for name, value in parse_qsl(text, keep_blank_values=True, errors="surrogatepass"):
            if name in adapters:
                given[name] = adapters[name].validate_python(value)
            elif name in scopes and value.isprintable():
                request.scope.setdefault(TREE, {})[name] = value
            # Plain Zarr's clients add parameters of their own, to get past caches.
            elif name in _SCOPES or request.scope["route"].path.startswith("/api/"):
                taken = ", ".join([*adapters, *sorted(scopes)]) or "no parameter"
                raise InvalidError(f"the URL takes {taken}, and not {name}={value[:40]!r}")
        if len(request.scope.get(TREE, ())) > 1:
            raise InvalidError("a transaction has its own view, and takes no as_of")
    except UnicodeDecodeError:
        raise InvalidError("the URL's query is not UTF-8") from None
    except ValidationError as error:
        raise InvalidError(f"{name}: {error.errors()[0]['msg']}") from None
    return given
