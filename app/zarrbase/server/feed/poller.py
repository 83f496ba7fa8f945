"""Wakes the watchers whose folders new revisions may have changed.

Each server process polls the table of revisions while it has watchers. That works alike on both
databases and across servers, and costs writers nothing. A wake-up is only a hint: each watcher
reads its own changes from the catalog.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context

from zarrbase import limits
from zarrbase.catalog.db.database import Database, bounds_of
from zarrbase.catalog.read.spans import merge_spans
from zarrbase.catalog.versions import feed
from zarrbase.errors import ZarrbaseError
from zarrbase.server.http.context import in_thread

_POLL_SECONDS = 0.04
_MOST_MISSING = 1000  # A recovery skips far more numbers, which will never be used.
_READS_AT_ONCE = 4


class Poller:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._watchers: dict[asyncio.Event, tuple[str, ...]] = {}  # With their ranges of keys.
        self._task: asyncio.Task[None] | None = None
        # Many watchers can wake at once, and must leave connections for other requests.
        self.reading = asyncio.Semaphore(_READS_AT_ONCE)

    @contextmanager
    def watching(self, path: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever something under `path` may have changed."""
        self._watchers[event := asyncio.Event()] = tuple(bounds_of(path).values())
        self._task = self._task or asyncio.create_task(self._run(), context=Context())
        try:
            yield event
        finally:
            del self._watchers[event]

    async def _run(self) -> None:
        try:
            while self._watchers:
                with suppress(ZarrbaseError):  # The watchers' own reads report an outage.
                    await self._poll()
                await asyncio.sleep(_POLL_SECONDS * 10 if self._watchers else 0)
        finally:
            self._task = None

    async def _poll(self) -> None:
        last = await in_thread(feed.latest, self._database)
        self._wake([("", bounds_of("")["high"])])
        # Revisions commit out of order, so skipped numbers are asked for again. After a heartbeat,
        # every watcher has waited for those that concern it.
        missing: dict[int, float] = {}
        while self._watchers:
            await asyncio.sleep(_POLL_SECONDS)
            rows = await in_thread(feed.committed, self._database, last, missing)
            found, now = {row[0] for row in rows}, time.monotonic()
            newest = max([last, *found])
            expiry = now + 2 * limits.FEED_HEARTBEAT_SECONDS
            missing |= dict.fromkeys(range(max(last + 1, newest - _MOST_MISSING), newest), expiry)
            missing = {n: end for n, end in missing.items() if n not in found and end > now}
            last = newest
            self._wake(merge_spans((first, final) for _, first, final in rows))

    def _wake(self, spans: list[tuple[str, str]]) -> None:
        for first, last in spans:
            for event, (low, high) in self._watchers.items():
                if last >= low and first < high:
                    event.set()
