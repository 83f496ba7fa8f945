"""The web catalog: pages rendered here, from the same catalog functions as the API."""

from fastapi import Request, Response

from zarrbase.errors import AuthenticationError, ZarrbaseError
from zarrbase.server.web import (
    assets,
    attributes,
    browsing,
    history,
    rendering,
    searching,
    sharing,
    signing,
)

RESOURCES = (browsing, attributes, searching, history, sharing, signing, assets)


def wants_page(request: Request) -> bool:
    """Whether it is for one of the pages, or a browser's for a URL that has no route."""
    if route := request.scope.get("route"):
        return rendering.TAG in getattr(route, "tags", ())
    return "text/html" in request.headers.get("accept", "")


def failure(request: Request, error: ZarrbaseError) -> Response:
    unsaved = request.scope.get(rendering.UNSAVED)
    if isinstance(error, AuthenticationError):
        return rendering.page(
            request, "sign-in", 401, next=rendering.here(request), unsaved=unsaved
        )
    return rendering.page(request, "failure", error.status, error=error, unsaved=unsaved)
