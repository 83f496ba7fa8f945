"""Sends one watcher its changes, as server-sent events."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from zarrbase import limits
from zarrbase.catalog import large_documents
from zarrbase.catalog.auth import authentication
from zarrbase.catalog.db.database import Database
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.settings import Settings
from zarrbase.catalog.versions import feed
from zarrbase.errors import UnavailableError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.formats.wire import events
from zarrbase.server.feed.poller import Poller
from zarrbase.server.http import context, errors, telemetry
from zarrbase.server.process_pool import catalog_for

# nginx would otherwise hold the events back.
_HEADERS = {
    "content-type": events.MEDIA_TYPE,
    "cache-control": "no-store",
    "x-accel-buffering": "no",
}


async def response(request: Request, path: str, after: str | None, wait: float | None) -> Response:
    """Stream the changes under `path`. With `wait`, end after the first ones or that many seconds.

    The first read is made here, so that a refusal is an ordinary error response.
    """
    request.scope[telemetry.ENDLESS] = True
    first = await _read(request, path := keys.clean_path(path), after)
    return StreamingResponse(_events(request, path, first, wait), headers=_HEADERS)


async def _events(
    request: Request, path: str, batch: feed.Batch, wait: float | None
) -> AsyncIterator[bytes]:
    poller: Poller = request.app.state.poller
    deadline = time.monotonic() + (math.inf if wait is None else wait)
    # Watchers that connect together, as after a restart, should not have their heartbeats together.
    pause = random.uniform(0, limits.FEED_HEARTBEAT_SECONDS)
    with poller.watching(path) as changed:
        changed.set()  # Something may have changed since the first read.
        while True:
            yield events.encode(batch.changes, batch.cursor)
            left = deadline - time.monotonic()
            if wait is not None and (batch.changes or (left <= 0 and not batch.has_more)):
                return
            try:
                async with asyncio.timeout(0 if batch.has_more else min(left, pause)):
                    await changed.wait()
            except TimeoutError:
                pause = limits.FEED_HEARTBEAT_SECONDS
            changed.clear()
            try:
                if await request.is_disconnected():
                    return
                batch = await _read(request, path, batch.cursor)
            except ZarrbaseError as error:
                yield events.encode_error(errors.reported(error))
                return


async def _read(request: Request, path: str, after: str | None) -> feed.Batch:
    """Read the next changes. The token and its grants are looked up anew each time."""
    state, database = request.app.state, context.catalog_of(request).database
    asked = context.bearer_of(request), request.query_params.get("branch"), path, after
    async with state.poller.reading:
        with suppress(large_documents.LargeDocument):
            return await context.in_thread(_read_as, database, *asked)
    try:
        batch: feed.Batch = await state.large_requests.run(_read_in_worker, state.settings, *asked)
    except BrokenProcessPool as error:
        raise UnavailableError(f"the process for large documents failed: {error}") from None
    return batch


def _read_as(
    database: Database, secret: str, branch: str | None, path: str, after: str | None
) -> feed.Batch:
    user = authentication.authenticate(database, secret)
    return feed.read(database, Scope(user, branch=branch), path, after)


def _read_in_worker(
    settings: Settings, secret: str, branch: str | None, path: str, after: str | None
) -> feed.Batch:
    return _read_as(catalog_for(settings).database, secret, branch, path, after)
