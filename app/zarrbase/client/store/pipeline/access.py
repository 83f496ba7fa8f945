"""Transfers the chunks of one array to and from the server.

On a plain Store, many chunks go in one call. Behind a wrapper store, each chunk goes through the
wrapper's own `get` or `set`, and a context variable carries its guard past the wrapper to the
Store.
"""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from zarr.abc.store import Store
from zarr.core.buffer import Buffer, default_buffer_prototype

from zarrbase.client.transport.batches import Fetched, GoneError, Put
from zarrbase.client.transport.channels import Channel
from zarrbase.errors import ConflictError, ExpiredError
from zarrbase.formats import checksums, keys
from zarrbase.formats.wire import batch
from zarrbase.formats.wire.batch import Guard

type Change = tuple[str, Buffer | None, Guard]  # A store key, its new value or None, and its guard.


class TornReadError(Exception):
    """Parts of two versions of a value were read. The pipeline then reads it whole."""


@dataclass(slots=True)
class ChunkCall:
    """The context of one call through a wrapper store, which the Store behind it picks up."""

    access: ChunkAccess
    guard: Guard | None = None
    read: dict[str, Fetched | None] = field(default_factory=dict)  # The first read of each key.

    async def get(self, item: batch.Read) -> Fetched | None:
        [fetched] = await self.access.fetch([item])
        if _version(self.read.setdefault(item.key, fetched)) != _version(fetched):
            raise TornReadError(f"{item.key} was rewritten while it was being read")
        return fetched


current = ContextVar[ChunkCall | None]("zarrbase chunk call", default=None)
_channel = ContextVar[Channel | None]("zarrbase channel", default=None)


@contextmanager
def blanking(channel: Channel) -> Iterator[None]:
    """Make the running task write through `channel` and skip absent chunks, as a shrink needs."""
    token = _channel.set(channel)
    try:
        yield
    finally:
        _channel.reset(token)


class ChunkAccess:
    """Reads and writes the chunks of one selection of `array`, by their keys in zarr's `store`.

    `root` is the path of a plain Store, and None for a wrapped one. If the array has been
    overwritten, reads fall back to its last version in the history, unless `is_for_writing` is set.
    """

    def __init__(
        self,
        store: Store,
        channel: Channel,
        root: str | None,
        array: batch.Array | None,
        is_for_writing: bool = False,
    ) -> None:
        self.channel, self.array, self.is_direct = (
            _channel.get() or channel,
            array,
            root is not None,
        )
        self._store, self._prefix = store, keys.prefix_of(root or "")
        self.is_blanking = _channel.get() is not None
        self._may_use_past = not is_for_writing

    async def fetch(self, reads: Sequence[batch.Read]) -> list[Fetched | None]:
        """Read absolute keys from the server. Raises ConflictError if the array has gone."""
        channel = self.channel
        try:
            return await channel.read_many("live", reads, self.array)
        except GoneError as gone:
            if gone.as_of is None or not self._may_use_past:
                raise gone.conflict() from None
            self.channel = past = Channel(channel.endpoint.within("as_of", gone.as_of))
            try:
                return await past.read_many("live", reads, self.array)
            except GoneError, ExpiredError:
                raise gone.conflict() from None

    async def read(self, reads: Sequence[tuple[str, Any]]) -> list[Fetched | None]:
        """Read `(key, part)` pairs, where `part` has the other arguments of a `batch.Read`."""
        if self.is_direct:
            return await self.fetch([batch.Read(self._prefix + key, *part) for key, part in reads])
        return await asyncio.gather(*(self._get(key) for key, _ in reads))

    async def write(self, changes: Sequence[Change]) -> list[bool]:
        """Write the changes, and return whether each was stored.

        False means that a chunk has been rewritten since it was read, so the caller should retry.
        """
        if not self.is_direct:
            results = await asyncio.gather(*map(self._set, changes), return_exceptions=True)
            for error in (result for result in results if isinstance(result, BaseException)):
                raise error
            return list(map(bool, results))
        puts = [put_of(self._prefix + key, value, guard) for key, value, guard in changes]
        return [await _is_stored(self.channel.write(puts))] * len(puts)

    async def locate(self, key: str) -> tuple[bool, str | None]:
        """Return whether the store has a value at `key`, and the absolute key that it read."""
        with self.calling() as call:
            value = await self._store.get(key, default_buffer_prototype())
        return value is not None, next(iter(call.read), None)

    @contextmanager
    def calling(self, guard: Guard | None = None) -> Iterator[ChunkCall]:
        token = current.set(call := ChunkCall(self, guard))
        try:
            yield call
        finally:
            current.reset(token)

    async def _get(self, key: str) -> Fetched | None:
        with self.calling() as call:
            value = await self._store.get(key, default_buffer_prototype())
        if value is None:
            return None
        data = np.ascontiguousarray(value.as_numpy_array())
        # The wrapper may have changed the bytes, or have answered from a cache.
        stored = next(iter(call.read.values()), None)
        checksum = stored.found.checksum if stored else checksums.of_value(data.data)
        return Fetched(batch.Found(len(data), len(data), checksum=checksum), data)

    async def _set(self, change: Change) -> bool:
        key, value, guard = change
        with self.calling(guard):
            store = self._store
            return await _is_stored(store.delete(key) if value is None else store.set(key, value))


def put_of(key: str, value: Buffer | None, guard: Guard | None) -> Put:
    if value is None:
        return Put.of(keys.check_key(key), "delete", b"", None, guard)
    return Put.of(keys.check_key(key), "set", value.as_numpy_array().data, None, guard)


async def _is_stored(write: Awaitable[object]) -> bool:
    try:
        await write
    except ConflictError as error:
        if error.chunk is None:
            raise
        return False
    return True


def _version(fetched: Fetched | None) -> object:
    return fetched and fetched.found.checksum
