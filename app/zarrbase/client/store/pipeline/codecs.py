"""Runs an array's codecs over chunks that are held in memory."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import zarr
from zarr.abc.codec import GetResult
from zarr.core.buffer import NDBuffer
from zarr.core.codec_pipeline import BatchedCodecPipeline, FusedCodecPipeline

from zarrbase.client.store.pipeline import registry
from zarrbase.client.store.pipeline.numeric import NumericCodecs
from zarrbase.client.store.pipeline.slots import Item

type Work = tuple[Item, NDBuffer, tuple[int, ...]]  # An item, the value, and `drop_axes`.

_INLINE_BYTES = 256 << 10  # Smaller work is quicker to do than to hand to a thread.
_PRESENT = GetResult(status="present")


class Codecs:
    """Runs zarr's fused pipeline on threads, or its batched one for codecs that are only async."""

    def __init__(self, metadata: Any) -> None:
        self.pipeline = registry.codecs_of(metadata, FusedCodecPipeline)
        self._is_sync = getattr(self.pipeline, "sync_transform", None) is not None
        if not self._is_sync:
            self.pipeline = registry.codecs_of(metadata, BatchedCodecPipeline)
        self._numeric = NumericCodecs.of(metadata)

    async def decode(
        self, items: Sequence[Item], out: NDBuffer, drop_axes: tuple[int, ...], size: int
    ) -> Sequence[GetResult]:
        """Copy each Slot's selection to `out`. `size` is about the number of decoded bytes."""
        if self._is_sync:
            return await run(partial(self._decode, items, out, drop_axes), size)
        results: Sequence[GetResult] = await self.pipeline.read(items, out, drop_axes)
        return results

    async def encode(self, work: Sequence[Work], size: int) -> None:
        """Write each selection of a value into its Slot's chunk, and encode the chunk again."""
        if self._is_sync:
            await run(partial(self._encode, work), size)
        else:
            await asyncio.gather(*(self.pipeline.write([item], *rest) for item, *rest in work))

    def _decode(
        self, items: Sequence[Item], out: NDBuffer, drop_axes: tuple[int, ...]
    ) -> list[GetResult]:
        done = self._numeric.decode(items, out) if self._numeric else [False] * len(items)
        left = [item for item, is_done in zip(items, done, strict=True) if not is_done]
        results = iter(self.pipeline.read_sync(left, out, drop_axes))
        return [_PRESENT if is_done else next(results) for is_done in done]

    def _encode(self, work: Sequence[Work]) -> None:
        encode = self._numeric and self._numeric.encoder()
        for item, value, drop_axes in work:
            if not (encode and encode(item, value)):
                self.pipeline.write_sync([item], value, drop_axes)


async def run[T](work: Callable[[], T], size: int) -> T:
    if size < _INLINE_BYTES:
        return work()
    workers = zarr.config.get("codec_pipeline.max_workers", None) or os.cpu_count() or 1
    return await asyncio.get_running_loop().run_in_executor(_pool(os.getpid(), workers), work)


@cache
def _pool(_process: int, workers: int) -> ThreadPoolExecutor:
    """Return this process's pool of codec threads, by default one for each core.

    With no more threads than that, batches finish one after another and overlap with requests.
    """
    return ThreadPoolExecutor(workers, "zarrbase-codecs")
