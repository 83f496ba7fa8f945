"""A process's writes to one chunk are stored in the order in which they began.

Ctrl-C ends the wait for an assignment, but zarr lets the assignment run on. Without an order, it
could land on top of a later write that has been acknowledged. The order also spares threads that
share a chunk from refusing each other's writes.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from zarrbase.client.transport.event_loops import PerLoop, on_zarrs_loop
from zarrbase.formats import keys

type Turn = asyncio.Future[Any]


class WriteOrder:
    """Of one event loop's writes to one server. Keys and paths are whole."""

    def __init__(self) -> None:
        self._last: dict[str, Turn] = {}
        self._creating: dict[Turn, str] = {}

    def before(self, written: Collection[str]) -> set[Turn]:
        """What a write to these keys must wait for."""
        earlier = (
            {turn for key in written if (turn := self._last.get(key))} if self._last else set()
        )
        for call, path in self._creating.items():
            if any(keys.is_within(key, path) for key in written):
                earlier.add(call)
        return earlier

    def add(self, written: Collection[str], turn: Turn) -> None:
        """Make later writes to these keys wait until `turn` is done."""

        def remove(_: Turn) -> None:
            for key in written:
                if self._last.get(key) is turn:
                    del self._last[key]

        self._last.update(dict.fromkeys(written, turn))
        turn.add_done_callback(remove)

    def add_creation(self, path: str, call: Turn) -> None:
        """As `add`, for a call that has made an array and may go on to write all its chunks."""
        self._creating[call] = path
        call.add_done_callback(lambda _: self._creating.pop(call, None))

    def under(self, path: str) -> set[Turn]:
        pending = [*self._last.items(), *((key, call) for call, key in self._creating.items())]
        return {turn for key, turn in pending if keys.is_within(key, path)}


_orders = PerLoop(lambda: defaultdict[str, WriteOrder](WriteOrder))
_servers: set[str] = set()  # Those to which this process has written chunks.


def of(url: str) -> WriteOrder:
    _servers.add(url)
    return _orders.get()[url]


async def after(earlier: set[Turn]) -> None:
    if earlier:
        await asyncio.wait(earlier)


def end_after(earlier: Collection[Turn], turn: Turn) -> None:
    asyncio.gather(*earlier, return_exceptions=True).add_done_callback(turn.set_result)


def wait_under(url: str, path: str) -> None:
    """Block until the assignments under `path` that were begun by blocking calls have ended."""

    async def wait() -> None:
        await after(of(url).under(path))

    if url in _servers:
        on_zarrs_loop(wait()).result()
