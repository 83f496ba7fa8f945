"""Has the worker process take a step whenever the derived index is behind."""

import asyncio
import multiprocessing
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures.process import BrokenProcessPool
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from anyio import from_thread
from cachetools import TTLCache

from zarrbase import limits
from zarrbase.catalog.db.database import Database
from zarrbase.catalog.derived import progress, rows
from zarrbase.catalog.derived.progress import Progress
from zarrbase.catalog.derived.rows import Derived
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.settings import Settings
from zarrbase.errors import UnavailableError
from zarrbase.server.deriving import worker
from zarrbase.server.http.context import in_thread
from zarrbase.server.http.telemetry import log
from zarrbase.server.process_pool import ProcessPool

_POLL_SECONDS, _OUTAGE_SECONDS, _BUSY_SECONDS = 0.25, 2, 0.02
_IDLE_SECONDS, _SKIP_SECONDS, _RETRY_SECONDS = 3600, 600, 60


class Schedule:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._decoding = multiprocessing.get_context("spawn").RawArray("c", limits.KEY_BYTES + 2)
        self._pool = ProcessPool(1, partial(worker.prepare, self._decoding), _IDLE_SECONDS)
        self._skipped: TTLCache[str, bool] = TTLCache(10_000, _SKIP_SECONDS)
        self._known: Progress | None = None
        self._stepping, self._has_stopped = asyncio.Lock(), False
        self._loads: set[asyncio.Future[Any]] = set()

    @asynccontextmanager
    async def running(self, in_background: bool) -> AsyncIterator[Schedule]:
        """Keep the index current. Without `in_background`, do so only for callers that wait."""
        task = asyncio.create_task(self._follow()) if in_background else None
        try:
            yield self
        finally:
            self._has_stopped = True
            if task:
                task.cancel()
            self._pool.kill()  # A step may be cut short anywhere.
            if self._loads:  # They must give their connections back before the database closes.
                await asyncio.wait(self._loads, timeout=_OUTAGE_SECONDS)

    async def wait(self, seconds: float) -> bool:
        """Return True once the index has all that is written now, or False after `seconds`.

        Raises UnavailableError while the storage of some node does not answer.
        """
        try:
            async with asyncio.timeout(seconds):
                await self._catch_up()
                await asyncio.shield(self._retry())
        except TimeoutError:
            return False
        return True

    def on_branch(self, scope: Scope, under: str, paths: list[str]) -> Derived:
        """Derive the rows of nodes on a branch. Call it on the thread of a route."""
        return from_thread.run(self._run, worker.on_branch, scope, under, paths)

    async def _follow(self) -> None:
        retried = time.monotonic()
        while True:
            try:
                await self._catch_up()
                if time.monotonic() > retried + _RETRY_SECONDS:
                    try:
                        await self._retry()
                    finally:
                        retried = time.monotonic()
            except Exception as error:
                if not isinstance(error, UnavailableError):  # Requests report an outage.
                    log.error("deriving search fields failed: %r", error)
                await asyncio.sleep(_OUTAGE_SECONDS)
            await asyncio.sleep(_POLL_SECONDS)

    async def _catch_up(self) -> None:
        found, latest = await self._read(progress.load, self._known)
        while not found.covers(latest):
            before, start = found, time.monotonic()
            found = await asyncio.shield(self._step(latest))
            if found == before:  # Another process is at work.
                await asyncio.sleep(_BUSY_SECONDS + time.monotonic() - start)

    async def _retry(self) -> None:
        if await self._read(rows.has_postponed):
            async with self._stepping:
                await self._run(worker.retry)
            if await self._read(rows.has_postponed):
                raise UnavailableError("the search index lacks data whose storage does not answer")

    async def _read[T](self, function: Callable[..., T], *arguments: object) -> T:
        def read() -> T:
            with self._database.read() as connection:
                return function(connection, *arguments)

        self._loads.add(loading := in_thread(read))
        loading.add_done_callback(self._loads.discard)
        return await asyncio.shield(loading)

    async def _step(self, wanted: int) -> Progress:
        async with self._stepping:
            if self._known is None or not self._known.covers(wanted):
                self._known = await self._run(worker.step, self._known)
            return self._known

    async def _run[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Run a function of the worker, and again without any node that makes it crash."""
        while True:
            try:
                return await self._pool.run(function, self._settings, [*self._skipped], *arguments)
            except BrokenProcessPool:
                path, self._decoding.value = self._decoding.value.decode(), b""
                if not path or self._has_stopped:
                    raise UnavailableError(
                        "the process that derives search fields failed"
                    ) from None
                log.warning("%s is not searchable: reading it crashed, or took too long", path)
                self._skipped[path[:-1]] = True
