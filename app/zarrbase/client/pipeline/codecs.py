"""Running an array's codecs over chunks that are held in memory. zarr's own code does the work."""

import asyncio
import os
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate
from typing import Any

import zarr
from zarr.abc.codec import GetResult
from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype, NDBuffer, default_buffer_prototype
from zarr.core.codec_pipeline import BatchedCodecPipeline, FusedCodecPipeline

from zarrbase.client.batches import Fetched
from zarrbase.client.pipeline import registry
from zarrbase.client.pipeline.access import TornReadError
from zarrbase.formats import ranges
from zarrbase.formats.slices import slice_of

# What zarr passes for a chunk: where it is, its ArraySpec, the selection within it, the selection
# within the user's array, and whether that covers it.
type Item = tuple[Any, Any, Any, Any, bool]

_INLINE_BYTES = 256 << 10  # Less is done sooner than a thread would take it up.


class Slot:
    """One chunk's bytes, as zarr's ByteGetter and ByteSetter. It may hold parts of a shard."""

    __slots__ = ("_fetched", "_starts", "value")

    def __init__(self, fetched: Fetched | None = None) -> None:
        self._fetched = fetched
        self._starts: list[int] | None = None
        self.value: Buffer | None = None  # What was set.

    @property
    def is_absent(self) -> bool:
        return self._fetched is None

    def get_sync(
        self, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if (fetched := self._fetched) is None:
            return None
        data = fetched.data
        if byte_range is not None or fetched.found.spans is not None:
            wanted = ranges.clamp(*slice_of(byte_range), fetched.found.size)
            start = self._offset_of(fetched, wanted)
            data = data[start : start + len(wanted)]
        return (prototype or default_buffer_prototype()).buffer.from_bytes(data.data)

    def set_sync(self, value: Buffer) -> None:
        self.value = value

    def delete_sync(self) -> None:
        self.value = None

    async def get(
        self, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        return self.get_sync(prototype, byte_range)

    async def set(self, value: Buffer) -> None:
        self.value = value

    async def delete(self) -> None:
        self.value = None

    def _offset_of(self, fetched: Fetched, wanted: range) -> int:
        """The data is the index, and then each span."""
        if (spans := fetched.found.spans) is None:
            return wanted.start
        if self._starts is None:
            lengths = [stop - start for start, stop in spans]
            self._starts = [*accumulate(lengths, initial=len(fetched.data) - sum(lengths))]
        number = bisect_right(spans, wanted.start, key=lambda span: span[0]) - 1
        if number >= 0 and wanted.stop <= spans[number][1]:
            return self._starts[number] + wanted.start - spans[number][0]
        is_at_an_end = wanted.start == 0 or wanted.stop == fetched.found.size
        if is_at_an_end and len(wanted) == self._starts[0]:
            return 0
        raise TornReadError("a part of the shard was not fetched")


class Codecs:
    """zarr's fused pipeline, on threads. Codecs that are only async get its batched one."""

    def __init__(self, metadata: Any) -> None:
        self.pipeline = registry.codecs_of(metadata, FusedCodecPipeline)
        self._is_sync = getattr(self.pipeline, "sync_transform", None) is not None
        if not self._is_sync:
            self.pipeline = registry.codecs_of(metadata, BatchedCodecPipeline)

    async def decode(
        self, items: Sequence[Item], out: NDBuffer, drop_axes: tuple[int, ...], size: int
    ) -> Sequence[GetResult]:
        """Copy each Slot's selection to `out`. `size` is about the number of decoded bytes."""
        results: Sequence[GetResult] = await (
            run(lambda: self.pipeline.read_sync(items, out, drop_axes), size)
            if self._is_sync
            else self.pipeline.read(items, out, drop_axes)
        )
        return results

    async def encode(
        self, work: Sequence[tuple[Item, NDBuffer, tuple[int, ...]]], size: int
    ) -> None:
        """Set each Slot to its bytes with the selection of the value beside it written in."""

        def encode_all() -> None:
            for item, value, drop_axes in work:
                self.pipeline.write_sync([item], value, drop_axes)

        if self._is_sync:
            await run(encode_all, size)
        else:
            await asyncio.gather(*(self.pipeline.write([item], *rest) for item, *rest in work))


async def run[T](work: Callable[[], T], size: int) -> T:
    if size < _INLINE_BYTES:
        return work()
    workers = zarr.config.get("codec_pipeline.max_workers", None) or os.cpu_count() or 1
    return await asyncio.get_running_loop().run_in_executor(_pool(os.getpid(), workers), work)


@cache
def _pool(_process: int, workers: int) -> ThreadPoolExecutor:
    """A thread for each core, so that batches end one after another and overlap their requests."""
    return ThreadPoolExecutor(workers, "zarrbase-codecs")
