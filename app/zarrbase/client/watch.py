"""`Watch`, the iterator over the change feed that `Catalog.watch` returns."""

import asyncio
import json
import time
from collections import deque
from typing import Any, Self

from zarrbase import limits
from zarrbase.client.events import Change
from zarrbase.client.transport import http
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import run
from zarrbase.errors import InvalidError, UnavailableError
from zarrbase.formats.wire import events

_PAUSE_SECONDS = 0.5  # Between rounds of retries, while the server is away.


class Watch:
    """An iterator over the changes under a path, for `for` or `async for`.

    It holds no connection between two changes, so it needs no closing, and you may take any time
    over a change. A second loop goes on where the first ended. `cursor` is the position after the
    last change that it gave: pass that as `after` to go on from there in another process.
    """

    def __init__(self, endpoint: Endpoint, path: str, cursor: str, timeout: float | None) -> None:
        if timeout is not None and not timeout >= 0:
            raise InvalidError(f"timeout must be None or a number of seconds, not {timeout}")
        self._endpoint, self._path, self._timeout = endpoint, path, timeout
        self._waiting = deque[tuple[str, bytes | None]]()
        self._has_connected = False
        self.cursor = cursor

    @classmethod
    def from_now(cls, endpoint: Endpoint, path: str, timeout: float | None) -> Self:
        """Create a Watch that starts at the latest revision. This is for zarrbase's own use."""
        watch = cls(endpoint, path, "", timeout)
        run(watch._fetch(0))
        watch._take()
        return watch

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Change:
        if (item := self.next_json()) is None:
            raise StopIteration
        return Change.of(item)

    async def __anext__(self) -> Change:
        if (item := await self._next()) is None:
            raise StopAsyncIteration
        return Change.of(item)

    def next_json(self) -> dict[str, Any] | None:
        """Wait for the next change, and return its JSON from the HTTP API, or None at timeout."""
        return self._take() or run(self._next())

    async def _next(self) -> dict[str, Any] | None:
        deadline = time.monotonic() + (float("inf") if self._timeout is None else self._timeout)
        while (item := self._take()) is None:
            left = max(deadline - time.monotonic(), 0)
            try:
                await self._fetch(min(left, 2 * limits.FEED_HEARTBEAT_SECONDS))
            except UnavailableError:
                if not self._has_connected or time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                if time.monotonic() >= deadline:
                    return self._take()
        return item

    async def _fetch(self, wait: float) -> None:
        """Ask for the next changes. The stream ends after them, or after `wait` seconds."""

        async def read(body: http.Body) -> list[tuple[str, bytes | None]]:
            return list(events.decode(await body.whole()))

        query = {"path": self._path, "wait": f"{wait:.3f}"} | (
            {"after": self.cursor} if self.cursor else {}
        )
        request = http.Request("GET", "/watch", query, accept=events.MEDIA_TYPE)
        self._waiting += await http.call(self._endpoint, request, read)
        self._has_connected = True

    def _take(self) -> dict[str, Any] | None:
        while self._waiting:
            self.cursor, data = self._waiting.popleft()
            if data is not None:
                return dict(json.loads(data))
        return None
