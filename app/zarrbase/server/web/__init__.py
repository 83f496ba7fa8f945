"""The web catalog: pages rendered here, from the same catalog functions as the API."""

from fastapi import Request, Response

from zarrbase.errors import AuthenticationError, ZarrbaseError
from zarrbase.server.web import (
    access,
    annotation,
    assets,
    attributes,
    branch_pages,
    facets,
    history,
    joining,
    node_pages,
    people,
    pictures,
    reloads,
    renderer,
    search,
    sign_in,
    single_sign_on,
)

ROUTERS = [
    module.router
    for module in (
        *(node_pages, pictures, attributes, annotation, search, facets),
        *(history, branch_pages, access, people, sign_in, single_sign_on, joining),
        *(reloads, assets),
    )
]


def wants_page(request: Request) -> bool:
    """Whether a request is for a page, or is a browser's request for a URL that has no route."""
    if route := request.scope.get("route"):
        return renderer.TAG in getattr(route, "tags", ())
    return "text/html" in request.headers.get("accept", "")


def error_page(request: Request, error: ZarrbaseError) -> Response:
    unsaved = request.scope.get(renderer.UNSAVED)
    if isinstance(error, AuthenticationError):
        return renderer.page(request, "sign-in", 401, next=renderer.here(request), unsaved=unsaved)
    return renderer.page(request, "failure", error.status, error=error, unsaved=unsaved)
