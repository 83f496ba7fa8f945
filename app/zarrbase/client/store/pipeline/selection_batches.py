"""Splits a selection into batches, and runs a few of them at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from math import prod
from typing import Any

import zarr

from zarrbase import limits

# A chunk's weight is its decoded size plus a fixed overhead. A batch is full at a weight between
# the minimum and `FULL_WEIGHT`.
FULL_WEIGHT, _MIN_WEIGHT, _CHUNK_WEIGHT = 8 * limits.MIB, 2 * limits.MIB, 12 << 10
_MIN_BATCHES = 8  # So that decoding and requests overlap for a small selection too.
_TEXT_BYTES = 64  # The assumed size of a variable-length element.


def weight_of(spec: Any, elements: int | None = None) -> int:
    """Return the weight of a chunk with this ArraySpec, or of this many of its elements."""
    item_size = getattr(spec.dtype, "item_size", _TEXT_BYTES)
    return _CHUNK_WEIGHT + int(item_size * (prod(spec.shape) if elements is None else elements))


def split[T](things: Sequence[T], weights: Sequence[int]) -> list[tuple[Sequence[T], int]]:
    """Split `things` into consecutive batches, and return each with its total weight."""
    full = max(_MIN_WEIGHT, min(FULL_WEIGHT, sum(weights) // _MIN_BATCHES))
    batches, start, total = [], 0, 0
    for stop, weight in enumerate(weights, 1):
        total += weight
        if total >= full or stop == len(weights):
            batches.append((things[start:stop], total))
            start, total = stop, 0
    return batches


async def run_all(jobs: Sequence[Callable[[], Awaitable[None]]]) -> None:
    """Run the jobs in order, as many at a time as zarr's `async.concurrency` allows.

    After a failure no more are started, and the error is raised once the running ones have ended.
    """
    if len(jobs) == 1:
        return await jobs[0]()
    waiting, failures = iter(jobs), list[Exception]()

    async def work() -> None:
        while not failures and (job := next(waiting, None)):
            try:
                await job()
            except Exception as error:
                failures.append(error)

    workers = min(len(jobs), zarr.config.get("async.concurrency") or len(jobs))
    await asyncio.gather(*(work() for _ in range(workers)))
    if failures:
        raise failures[0]
    return None
