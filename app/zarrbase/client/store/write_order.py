"""Stores a process's writes to each chunk in the order in which they began.

Ctrl-C ends the wait for an assignment, but zarr lets the assignment run on. Without an order, it
could overwrite a later write that has already been acknowledged. The order also keeps threads that
share a chunk from conflicting with each other.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from zarrbase.client.transport.event_loops import PerLoop, on_zarrs_loop
from zarrbase.formats import keys

type PendingWrite = asyncio.Future[Any]


class WriteOrder:
    """The pending writes of one event loop to one server. Keys and paths are absolute."""

    def __init__(self) -> None:
        self._last: dict[str, PendingWrite] = {}
        self._creating: dict[PendingWrite, str] = {}

    def before(self, written: Collection[str]) -> set[PendingWrite]:
        """Return the pending writes that a write to these keys must wait for."""
        earlier = (
            {future for key in written if (future := self._last.get(key))} if self._last else set()
        )
        for call, path in self._creating.items():
            if any(keys.is_within(key, path) for key in written):
                earlier.add(call)
        return earlier

    def add(self, written: Collection[str], future: PendingWrite) -> None:
        """Make later writes to these keys wait until `future` is done."""

        def remove(_: PendingWrite) -> None:
            for key in written:
                if self._last.get(key) is future:
                    del self._last[key]

        self._last.update(dict.fromkeys(written, future))
        future.add_done_callback(remove)

    def add_creation(self, path: str, call: PendingWrite) -> None:
        """Make later writes under `path` wait for `call`, which creates and fills an array."""
        self._creating[call] = path
        call.add_done_callback(lambda _: self._creating.pop(call, None))

    def under(self, path: str) -> set[PendingWrite]:
        pending = [*self._last.items(), *((key, call) for call, key in self._creating.items())]
        return {future for key, future in pending if keys.is_within(key, path)}


_orders = PerLoop(lambda: defaultdict[str, WriteOrder](WriteOrder))
_servers: set[str] = set()  # The URLs to which this process has written chunks.


def of(url: str) -> WriteOrder:
    _servers.add(url)
    return _orders.get()[url]


async def after(earlier: set[PendingWrite]) -> None:
    if earlier:
        await asyncio.wait(earlier)


def end_after(earlier: Collection[PendingWrite], future: PendingWrite) -> None:
    """Complete `future` once all the `earlier` writes have ended, whether or not they succeed."""
    asyncio.gather(*earlier, return_exceptions=True).add_done_callback(future.set_result)


def wait_under(url: str, path: str) -> None:
    """Block until the assignments under `path` that were begun by blocking calls have ended."""

    async def wait() -> None:
        await after(of(url).under(path))

    if url in _servers:
        on_zarrs_loop(wait()).result()
