"""Letting one assignment to an array go on while its small chunks are being stored.

zarr writes ten chunks at a time, and returns once every one of those calls has. So one call may
stand for others: they return at once, and it stays until they too are durable, or raises their
error. The assignment still returns only when all of it is durable.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from zarrbase import limits
from zarrbase.client.batches import Put

_SMALL_BYTES, _MOST_WRITES, _MOST_BYTES = 512 << 10, 256, 4 * limits.MIB


@dataclass(slots=True)
class _Cover:
    """The writes that one waiting call stands for."""

    writes: list[Awaitable[object]] = field(default_factory=list)
    size: int = 0


_open: dict[int, _Cover] = {}  # By assignment.


async def write(put: Put, call: int, submit: Callable[[Sequence[Put]], Awaitable[object]]) -> None:
    """`submit` starts a write, whether or not it is awaited."""
    cover, size = _open.get(call), len(put.data)
    if size > _SMALL_BYTES:
        await submit([put])
    elif cover and len(cover.writes) < _MOST_WRITES and cover.size < _MOST_BYTES:
        # A copy, since the caller may reuse its buffer.
        cover.writes.append(submit([Put(put.write, memoryview(put.data.tobytes()))]))
        cover.size += size
    else:
        await _stand_for_others(call, submit([put]))


async def _stand_for_others(call: int, own: Awaitable[object]) -> None:
    cover = _open[call] = _Cover()
    try:
        await own
    finally:
        if _open.get(call) is cover:
            del _open[call]
        # Also after a failure, so that what was let go does not land after the error is seen.
        results = await asyncio.gather(*cover.writes, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
