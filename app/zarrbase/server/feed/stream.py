"""Sends one watcher its changes, as server-sent events."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass, field, replace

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
from zarrbase.server.process_pool import ProcessPool, catalog_for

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


@dataclass(frozen=True, slots=True)
class _Read:
    """One read of the feed, which looks up the token and its grants anew."""

    secret: str = field(repr=False)
    branch: str | None
    path: str
    after: str | None
    waited: feed.Unsettled | None = None

    def run(self, database: Database) -> feed.Batch | feed.Unsettled:
        scope = Scope(authentication.authenticate(database, self.secret), branch=self.branch)
        return feed.read(database, scope, self.path, self.after, self.waited)

    def run_in_worker(self, settings: Settings) -> feed.Batch | feed.Unsettled:
        return self.run(catalog_for(settings).database)


async def _read(request: Request, path: str, after: str | None) -> feed.Batch:
    """Read the next changes, once the earlier writers under `path` have ended."""
    read = _Read(context.bearer_of(request), request.query_params.get("branch"), path, after)
    pause = 0.002
    while isinstance(found := await _attempt(request, read), feed.Unsettled):
        await asyncio.sleep(pause := min(pause * 1.5, 1))
        read = replace(read, waited=found)
    return found


async def _attempt(request: Request, read: _Read) -> feed.Batch | feed.Unsettled:
    state = request.app.state
    async with state.poller.reading:
        with suppress(large_documents.LargeDocument):
            return await context.in_thread(read.run, context.catalog_of(request).database)
    pool: ProcessPool = state.large_requests
    try:
        return await pool.run(read.run_in_worker, state.settings)
    except BrokenProcessPool as error:
        raise UnavailableError(f"the process for large documents failed: {error}") from None
