"""Cutting a selection into batches, of which a few are under way at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from math import prod
from typing import Any

import zarr

from zarrbase import limits

# A batch is full at this weight. A chunk weighs its decoded bytes, and what it costs to handle.
FULL_WEIGHT, _LEAST_WEIGHT, _CHUNK_WEIGHT = 8 * limits.MIB, 2 * limits.MIB, 12 << 10
_FEWEST_BATCHES = 8  # So that the codecs and the requests of a small selection overlap too.
_TEXT_BYTES = 64  # A guess at an element whose length varies.


def weight_of(spec: Any, elements: int | None = None) -> int:
    """That of a chunk with this ArraySpec, or of this many of its elements."""
    item_size = getattr(spec.dtype, "item_size", _TEXT_BYTES)
    return _CHUNK_WEIGHT + int(item_size * (prod(spec.shape) if elements is None else elements))


def split[T](things: Sequence[T], weights: Sequence[int]) -> list[tuple[Sequence[T], int]]:
    """Runs of `things`, each with its weight."""
    full = max(_LEAST_WEIGHT, min(FULL_WEIGHT, sum(weights) // _FEWEST_BATCHES))
    batches, start, total = [], 0, 0
    for stop, weight in enumerate(weights, 1):
        total += weight
        if total >= full or stop == len(weights):
            batches.append((things[start:stop], total))
            start, total = stop, 0
    return batches


async def run_all(jobs: Sequence[Callable[[], Awaitable[None]]]) -> None:
    """Run them in order, `async.concurrency` at a time.

    After a failure no more are begun, and it is raised once the others have ended.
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
