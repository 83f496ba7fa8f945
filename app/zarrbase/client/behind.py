"""Letting one assignment to an array go on while its small chunks are being stored.

zarr writes ten chunks at a time, and returns once every one of those calls has. So one call may
stand for others: they return at once, and it stays until they too are durable. The assignment still
returns only when all of it is durable, and raises only when none of it is under way.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache

from zarrbase import limits
from zarrbase.client.batches import Put
from zarrbase.client.loops import PerLoop

type Sent = asyncio.Future[Any]

_SMALL_BYTES, _MOST_WRITES, _MOST_BYTES = 512 << 10, 256, 4 * limits.MIB


@dataclass(slots=True)
class _Cover:
    """The writes that one waiting call stands for."""

    writes: list[Sent] = field(default_factory=list)
    size: int = 0

    def has_room(self, size: int) -> bool:
        return size <= _SMALL_BYTES and len(self.writes) < _MOST_WRITES and self.size < _MOST_BYTES


class _Assignment:
    def __init__(self) -> None:
        self._cover: _Cover | None = None
        self._under_way: set[Sent] = set()
        self._failure: BaseException | None = None

    async def write(self, put: Put, submit: Callable[[Sequence[Put]], Sent]) -> None:
        if self._failure is None:
            if self._cover and self._cover.has_room(len(put.data)):
                # A copy, since the caller may reuse its buffer.
                copy = Put(put.write, memoryview(put.data.tobytes()))
                self._cover.writes.append(self._watched(submit([copy])))
                self._cover.size += len(put.data)
                return
            await self._stand_for_others(self._watched(submit([put])))
        if self._failure is not None:
            # Or one of them could land on top of what the caller writes next.
            await asyncio.gather(*self._under_way, return_exceptions=True)
            raise self._failure

    async def _stand_for_others(self, own: Sent) -> None:
        cover = self._cover = _Cover()
        try:
            await asyncio.gather(own, return_exceptions=True)
        finally:
            self._cover = None if self._cover is cover else self._cover
            await asyncio.gather(*cover.writes, return_exceptions=True)
        for sent in (own, *cover.writes):
            self._ended(sent)  # Its callback may not have had its turn.

    def _watched(self, sent: Sent) -> Sent:
        self._under_way.add(sent)
        sent.add_done_callback(self._ended)
        return sent

    def _ended(self, sent: Sent) -> None:
        self._under_way.discard(sent)
        failure = asyncio.CancelledError() if sent.cancelled() else sent.exception()
        self._failure = self._failure or failure


_assignments = PerLoop(lambda: LRUCache[int, _Assignment](1024))


async def write(put: Put, call: int, submit: Callable[[Sequence[Put]], Sent]) -> None:
    """Write one chunk of the assignment that has the number `call`."""
    known = _assignments.get()
    await (known.get(call) or known.setdefault(call, _Assignment())).write(put, submit)
