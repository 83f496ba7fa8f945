"""Plain Starlette routes for the few endpoints that get a request for each chunk or attribute.

FastAPI's routing and dependency injection are a large share of such a short request, as the
`serving` benchmark shows. The plain route is matched before FastAPI's own, which still describes
the endpoint in the OpenAPI spec. An endpoint with a dependency or a body model gets no plain route.
"""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.routing import Route

from zarrbase.server.http import context
from zarrbase.server.http.routes import StrictRoute


def of(router: APIRouter) -> list[Route]:
    """Return a plain route for each of the router's endpoints that can have one."""
    return [
        Route(route.path, _endpoint(route), methods=route.methods, include_in_schema=False)
        for route in router.routes
        if isinstance(route, StrictRoute) and not (route.dependant.dependencies or route.body_field)
    ]


def scoped(extra: dict[str, Any] | None = None, *, reads: bool = True) -> dict[str, Any]:
    """Return an `openapi_extra` that declares `transaction`, `branch`, and for a read `as_of`."""
    texts = {"as_of": context.AS_OF} if reads else {}
    own = [
        {"name": name, "in": "query", "description": text, "schema": {"type": "string"}}
        for name, text in (
            texts | {"transaction": context.TRANSACTION, "branch": context.BRANCH}
        ).items()
    ]
    return {**(extra or {}), "parameters": [*(extra or {}).get("parameters", ()), *own]}


def _endpoint(route: StrictRoute) -> Callable[[Request], Coroutine[Any, Any, Response]]:
    async def endpoint(request: Request) -> Response:
        request.scope["route"] = route
        request = route.checked(request)
        arguments = dict(request.path_params)
        for field in route.dependant.query_params:
            text, place = request.query_params.get(field.alias), ("query", field.alias)
            if text is not None:
                arguments[field.name], errors = field.validate(text, loc=place)
                if errors:
                    raise RequestValidationError(errors)
            elif field.field_info.is_required():
                raise RequestValidationError([{"type": "missing", "loc": place}])
        response: Response = await route.endpoint(request, **arguments)
        return response

    return endpoint
