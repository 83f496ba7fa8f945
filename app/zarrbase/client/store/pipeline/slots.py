"""`Slot`, an in-memory stand-in for the store from which zarr's codecs read and write one chunk."""

from bisect import bisect_right
from itertools import accumulate
from operator import itemgetter
from typing import Any

from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype

from zarrbase.client.store.pipeline.access import TornReadError
from zarrbase.client.transport.batches import Fetched
from zarrbase.formats.slices import slice_of
from zarrbase.formats.wire import ranges

# What zarr passes for a chunk: its store path (or a Slot), its ArraySpec, the selection within the
# chunk, the selection within the user's array, and whether the selection covers the chunk.
type Item = tuple[Any, Any, Any, Any, bool]


class Slot:
    """One chunk's bytes, as zarr's ByteGetter and ByteSetter. It may hold parts of a shard."""

    __slots__ = ("_fetched", "_starts", "value")

    def __init__(self, fetched: Fetched | None = None) -> None:
        self._fetched = fetched
        self._starts: list[int] | None = None
        self.value: Buffer | None = None  # The encoded chunk, once a codec has set it.

    @property
    def is_absent(self) -> bool:
        return self._fetched is None

    def get_sync(
        self, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if self.is_absent:
            return None
        data = self.part(*slice_of(byte_range))
        return (prototype or default_buffer_prototype()).buffer.from_bytes(data)

    def part(self, start: int, stop: int | None) -> memoryview:
        """Return a slice of a value that is present. Raises TornReadError if it was not fetched."""
        assert self._fetched is not None
        pieces, found = self._fetched.pieces, self._fetched.found
        data = pieces[0] if len(pieces) == 1 else self._fetched.data.data
        if found.spans is None:
            return data[start:stop]
        wanted = ranges.clamp(start, stop, found.size)
        offset = self._offset_of(wanted, found.spans, found.size, len(data))
        return data[offset : offset + len(wanted)]

    def copy_to(self, target: Any) -> None:
        """Copy a whole value into a contiguous array. Raises ValueError if their sizes differ."""
        assert self._fetched is not None
        if self._fetched.found.size != target.nbytes:
            raise ValueError("the value is not the size of the array")
        self._fetched.copy_to(target.reshape(-1).view("B"))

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

    def _offset_of(self, wanted: range, spans: list[tuple[int, int]], size: int, held: int) -> int:
        """Find `wanted` in the fetched bytes, which are the shard's index and then each span."""
        if self._starts is None:
            lengths = [stop - start for start, stop in spans]
            self._starts = [*accumulate(lengths, initial=held - sum(lengths))]
        number = bisect_right(spans, wanted.start, key=itemgetter(0)) - 1
        if number >= 0 and wanted.stop <= spans[number][1]:
            return self._starts[number] + wanted.start - spans[number][0]
        is_at_an_end = wanted.start == 0 or wanted.stop == size
        if is_at_an_end and len(wanted) == self._starts[0]:
            return 0
        raise TornReadError("a part of the shard was not fetched")
