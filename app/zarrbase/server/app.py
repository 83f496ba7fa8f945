"""Builds the FastAPI application from its routers, middleware and error handlers."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware

from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.settings import Settings
from zarrbase.errors import ZarrbaseError
from zarrbase.server import api, gc_schedule, large_requests, web
from zarrbase.server.deriving.schedule import Schedule
from zarrbase.server.feed.poller import Poller
from zarrbase.server.http import errors, plain_routes
from zarrbase.server.http.prefix import PathPrefix
from zarrbase.server.http.telemetry import Telemetry
from zarrbase.server.merging.workers import MergeWorkers
from zarrbase.server.previews.thumbnails import Thumbnails
from zarrbase.server.previews.workers import PreviewWorkers
from zarrbase.server.process_pool import catalog_for
from zarrbase.server.sign_on_options import SignOn

_THREADS = 256  # They mostly wait for the database or the storage.


@dataclass(frozen=True, slots=True)
class Options:
    """`prefix` is the path at which clients reach the server. `direct` lets them use the bucket."""

    prefix: str = ""
    direct: bool = True
    access_log: bool = False
    derive: bool = True
    sign_on: SignOn | None = None


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        # The token is declared for the whole API, since the plain routes have no dependencies.
        spec = super().openapi()
        spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        spec["security"] = [{"token": []}]
        return spec


def create_app(settings: Settings, options: Options) -> FastAPI:
    """Return the application for a catalog that `lifecycle.prepare` has made ready."""
    pool = large_requests.pool()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS, "zarrbase"))
        current_default_thread_limiter().total_tokens = _THREADS
        with (
            closing(settings.open()) as catalog,
            closing(PreviewWorkers(settings)) as app.state.previews,
            closing(MergeWorkers()) as app.state.merge_workers,
            closing(pool) as app.state.large_requests,
            gc_schedule.running(catalog),
        ):
            _attach(app, catalog, options)
            app.state.settings, app.state.poller = settings, Poller(catalog.database)
            app.state.thumbnails = Thumbnails(app.state.previews)
            schedule = Schedule(settings, catalog.database)
            async with schedule.running(options.derive) as app.state.deriving:
                yield

    app = _with_routes(lifespan=lifespan)
    # The middleware that is added last is the first to see a request.
    worker_app = partial(_worker_app, settings, options)
    app.add_middleware(large_requests.LargeRequests, pool=pool, worker_app=worker_app)
    # FastAPI's own handler of last resort is outside all middleware, so it has no request id.
    app.add_middleware(ServerErrorMiddleware, handler=_error_response)
    app.add_middleware(Telemetry, logs_all=options.access_log)
    if options.prefix:
        app.add_middleware(PathPrefix, prefix=options.prefix)
    return app


@cache
def _worker_app(settings: Settings, options: Options) -> FastAPI:
    """Return the application of a process that runs requests with large documents."""
    _attach(app := _with_routes(), catalog_for(settings), options)
    app.state.merge_workers = MergeWorkers()
    return app


def _with_routes(**options: Any) -> FastAPI:
    handled = ZarrbaseError, RequestValidationError, HTTPException, MemoryError, Exception
    app = _App(
        title="zarrbase",
        version=version("zarrbase"),
        summary="A lab's shared Zarr catalog",
        exception_handlers=dict.fromkeys(handled, _error_response),
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        # These pages would load scripts from outside.
        docs_url=None,
        redoc_url=None,
        **options,
    )
    for router in api.HOT_ROUTERS:
        app.router.routes += plain_routes.of(router)
    for router in (*api.ROUTERS, *api.HOT_ROUTERS, *web.ROUTERS):
        app.include_router(router)
    return app


def _attach(app: FastAPI, catalog: Catalog, options: Options) -> None:
    app.state.catalog, app.state.sign_on = catalog, options.sign_on
    app.state.remote = catalog.storage.remote if options.direct else None


async def _error_response(request: Request, raised: Exception) -> Response:
    error = errors.reported(errors.error_of(request, raised))
    if web.wants_page(request):
        return web.error_page(request, error)
    return errors.response_for(error, getattr(raised, "headers", None))
