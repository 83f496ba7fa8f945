"""Combines calls that are made at about the same time into one request."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from zarrbase import limits
from zarrbase.errors import AuthenticationError, UnavailableError, ZarrbaseError

_MOST_KEYS = 1000
_MOST_BYTES = 4 * limits.MIB
# A call with this many keys or bytes is a batch by itself, and waits for no others.
_ENOUGH_KEYS, _ENOUGH_BYTES = 16, 512 << 10
# With this many requests in flight, new calls wait for one to return, for at most this long.
_BUSY_REQUESTS = 2
_MOST_WAIT_SECONDS = 0.003


@dataclass(slots=True)
class QueuedCall[A, R]:
    argument: A
    future: asyncio.Future[R]

    def answer(self, result: R) -> None:
        if not self.future.done():
            self.future.set_result(result)

    def fail(self, error: Exception) -> None:
        if not self.future.done():
            self.future.set_exception(error)


class Batcher[A, R]:
    """Queues the calls of one event loop. `send` makes one request and answers all its calls."""

    def __init__(self, send: Callable[[Sequence[QueuedCall[A, R]]], Awaitable[None]]) -> None:
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._waiting: list[QueuedCall[A, R]] = []
        self._waiting_bytes = self._waiting_keys = 0
        self._requests: set[asyncio.Task[None]] = set()
        self._trigger: asyncio.Handle | None = None

    def submit(self, argument: A, size: int, keys: int) -> asyncio.Future[R]:
        if self._waiting and self._waiting_bytes + size > _MOST_BYTES:
            self._flush()
        call = QueuedCall[A, R](argument, self._loop.create_future())
        self._waiting.append(call)
        self._waiting_bytes += size
        self._waiting_keys += keys
        is_full = self._waiting_keys >= _MOST_KEYS or self._waiting_bytes >= _MOST_BYTES
        if is_full or keys >= _ENOUGH_KEYS or size >= _ENOUGH_BYTES:
            self._flush()
        elif self._trigger is None and len(self._requests) >= _BUSY_REQUESTS:
            self._trigger = self._loop.call_later(_MOST_WAIT_SECONDS, self._flush)
        elif self._trigger is None:
            self._flush_when_quiet(0)
        return call.future

    def _flush_when_quiet(self, seen: int) -> None:
        """Flush after an iteration of the event loop that brings no new call."""
        if len(self._waiting) == seen:
            self._flush()
        else:
            self._trigger = self._loop.call_soon(self._flush_when_quiet, len(self._waiting))

    def _flush(self) -> None:
        if self._trigger is not None:
            self._trigger.cancel()
        calls = [call for call in self._waiting if not call.future.done()]
        self._waiting, self._trigger = [], None
        self._waiting_bytes = self._waiting_keys = 0
        if calls:
            request = self._loop.create_task(self._deliver(calls))
            self._requests.add(request)
            request.add_done_callback(self._returned)

    def _returned(self, request: asyncio.Task[None]) -> None:
        self._requests.discard(request)
        if self._trigger is not None:
            self._trigger.cancel()
            self._flush_when_quiet(0)

    async def _deliver(self, calls: Sequence[QueuedCall[A, R]]) -> None:
        try:
            await self._send(calls)
        except Exception as error:
            unanswered = [call for call in calls if not call.future.done()]
            if len(calls) > 1 and _may_be_one_calls_fault(error):
                # A refused batch changed nothing, so bisect it to find the call at fault.
                middle = len(unanswered) // 2
                for half in filter(None, (unanswered[:middle], unanswered[middle:])):
                    await self._deliver(half)
            else:
                for call in unanswered:
                    call.fail(error)


def _may_be_one_calls_fault(error: Exception) -> bool:
    is_known = isinstance(error, ZarrbaseError) and type(error) is not ZarrbaseError
    return is_known and not isinstance(error, UnavailableError | AuthenticationError)
