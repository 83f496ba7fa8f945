"""The application: its routers, and what each worker holds while it runs."""

import asyncio
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp

from zarrbase.catalog.settings import Settings
from zarrbase.errors import ZarrbaseError
from zarrbase.server import web
from zarrbase.server.api import (
    accounts,
    attributes,
    batches,
    folders,
    history,
    maintenance,
    metadata,
    moves,
    plain_zarr,
    search,
    share_links,
    status,
    transactions,
)
from zarrbase.server.http import responses
from zarrbase.server.previews.workers import PreviewWorkers

# Threads mostly wait for the database or the storage.
_THREADS = 256
_RESOURCES = (
    *(batches, plain_zarr, attributes, metadata, search, folders),
    *(transactions, history, moves, share_links, accounts, maintenance, status),
    *web.RESOURCES,
)


class _App(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        # FastAPI's other layer is for telemetry, and would slow every request.
        expected = dict.fromkeys((ZarrbaseError, HTTPException, MemoryError), _fail)
        routes = AsyncExitStackMiddleware(self.router)
        return ServerErrorMiddleware(ExceptionMiddleware(routes, expected), _fail)

    def openapi(self) -> dict[str, Any]:
        # Declared here, since a security dependency on each route would slow every request.
        spec = super().openapi()
        spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"token": []}]
        return spec


@dataclass(frozen=True, slots=True)
class Options:
    """`prefix` is the path under which clients reach it. With `direct`, they may use the bucket."""

    prefix: str = ""
    direct: bool = True
    access_log: bool = False


def create_app(settings: Settings, options: Options, door: socket.socket | None) -> FastAPI:
    """The service for a catalog that `zarrbase.catalog.lifecycle.prepare` has made ready.

    Heavy requests leave by `door`. With none, this is the annex itself.
    """

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS, "zarrbase"))
        with (
            closing(settings.open()) as catalog,
            closing(PreviewWorkers(settings)) as previews,
            maintenance.collecting_by_itself(catalog) if door else nullcontext(),
        ):
            remote = catalog.storage.remote if options.direct else None
            yield {"catalog": catalog, "previews": previews, "remote": remote, "door": door}

    app = _App(
        title="zarrbase",
        version=version("zarrbase"),
        summary="A lab's shared Zarr catalog",
        lifespan=lifespan,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        # These pages would load scripts from outside.
        docs_url=None,
        redoc_url=None,
    )
    # `include_router` would match each request against a tree of routers, which is slower.
    for resource in _RESOURCES:
        app.router.routes += resource.router.routes
    return app


async def _fail(request: Request, raised: Exception) -> Response:
    error = responses.reported(responses.error_of(request, raised))
    reply = responses.error_reply(error, getattr(raised, "headers", None))
    return web.failure(request, error) if web.wants_page(request) else reply
