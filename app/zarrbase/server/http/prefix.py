"""Middleware that serves the application under a path, as behind a reverse proxy."""

from starlette.types import ASGIApp, Receive, Scope, Send


class PathPrefix:
    """Puts each request under `prefix`, whether or not the proxy has removed that from its URL."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["root_path"] = self._prefix
            if not f"{scope['path']}/".startswith(f"{self._prefix}/"):
                scope["path"] = self._prefix + scope["path"]
            scope["path"] += "/" * (scope["path"] == self._prefix)
        await self._app(scope, receive, send)
