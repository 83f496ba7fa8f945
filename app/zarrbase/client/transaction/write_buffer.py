"""Buffers a transaction's writes. Nothing is promised before the commit, so they need not wait."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from msgspec.structs import replace

from zarrbase import limits
from zarrbase.client.transaction.overlay import Overlay, Unknown, part_of
from zarrbase.client.transport import batches
from zarrbase.client.transport.batches import Fetched, Put
from zarrbase.client.transport.channels import Channel
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import blocking
from zarrbase.errors import ExpiredError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.formats.metadata import codec_pairs, documents, merges
from zarrbase.formats.wire import batch
from zarrbase.formats.wire.guards import ArrayState
from zarrbase.values.validation import Budget

# Writes are sent once the queue reaches the flush size. At the maximum, writers wait.
_FLUSH_PUTS, _FLUSH_BYTES = 64, limits.MIB
_MAX_PUTS, _MAX_BYTES = 2000, 16 * limits.MIB

_unshared = WeakSet["BufferedChannel"]()


class BufferedChannel(Channel):
    """A transaction's channel, which queues writes and sends them in the background.

    Its state belongs to the event loop that created it, and calls from other loops are passed to
    that loop. After pickling or forking there may be other writers, so every copy then stops
    buffering and goes straight to the server.
    """

    def __init__(self, endpoint: Endpoint, overlay: Overlay) -> None:
        super().__init__(endpoint)
        self._overlay, self._loop = overlay, asyncio.get_running_loop()
        self._queue: list[Put] = []
        self._queued_bytes = 0
        self._sending: asyncio.Task[None] | None = None
        self._failure: Exception | None = None
        self._is_direct = self._has_ended = False
        _unshared.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        self.share()
        return Channel, (self.endpoint,)

    def share(self) -> None:
        """Stop buffering, because another process is about to get a copy of this channel."""
        if not self._is_direct:
            blocking(self.stop_buffering, batched=True)()

    async def stop_buffering(self) -> None:
        """Send the queue, and send later writes directly. Raises the error of any failed write."""
        await self._on_own_loop(self._flush(is_final=True))

    def end(self, afterwards: Endpoint) -> None:
        """Drop what has not been sent, refuse writes, and read from `afterwards`."""
        self.endpoint, self._queue = afterwards, []
        self._is_direct = self._has_ended = True
        self._overlay = Overlay("", None)
        _unshared.discard(self)

    def read_many(
        self, view: batch.View, items: Sequence[batch.Read], array: batch.Array | None = None
    ) -> Awaitable[list[Fetched | None]]:
        return self._on_own_loop(self._read_many(view, items, array))

    def write(self, puts: Sequence[Put]) -> Awaitable[dict[str, int]]:
        return self._on_own_loop(self._write(puts))

    async def store_documents(self, given: Mapping[str, Any]) -> None:
        limits.check("the batch", len(given), limits.BATCH_KEYS, "keys")
        budget, puts = Budget(), []
        for key, values in given.items():
            made = documents.from_values(documents.check_document_key(key), values, None, budget)
            data = codec_pairs.check(made).text.encode()
            puts.append(Put.of(key, "set", data, types=made.types_text))
        await self.write(puts)

    async def clear(self, path: str) -> None:
        await self.write([Put.of(path, "clear", b"")])

    async def is_empty(self, path: str) -> bool:
        is_known = not self._is_direct and self._overlay.is_surely_empty(path)
        return is_known or await super().is_empty(path)

    async def ready(self) -> Endpoint:
        await self._on_own_loop(self._flush())
        return self.endpoint

    async def change[T](
        self, written: Collection[str], call: Callable[[Endpoint], Awaitable[T]]
    ) -> T:
        async def changed() -> None:
            for key in written:
                self._overlay.note_change(key)

        self._check_open()
        await self._on_own_loop(changed())  # No write may rely on these keys during the call.
        try:
            return await call(await self.ready())
        finally:
            await self._on_own_loop(changed())

    def _on_own_loop[T](self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        if self._is_direct or asyncio.get_running_loop() is self._loop:
            return work
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _read_many(
        self, view: batch.View, items: Sequence[batch.Read], array: batch.Array | None
    ) -> list[Fetched | None]:
        if array and not self._is_direct:
            state = await self._state_of(array.node)
            if state is None or state.identity != array.identity:
                raise batches.GoneError(batch.Gone(array, state is not None, None))
            if not state.fits(array):
                raise batches.GoneError(batch.Gone(array, False, None, is_resized=True))
            # The server may not have its resize yet.
            array = batch.Array(array.node, array.identity)
        if self._is_direct:
            return await super().read_many(view, items, array)
        overlay, version = self._overlay, self._overlay.version
        known = [self._known(view, item.key) for item in items]
        if any(each is Unknown.UNSENT for each in known):
            await self._flush()
        # A document is fetched whole, so that later reads need not ask again.
        asked = [
            batch.Read(item.key) if view == "live" and keys.is_metadata_key(item.key) else item
            for item, each in zip(items, known, strict=True)
            if isinstance(each, Unknown)
        ]
        answers = iter(await super().read_many(view, asked, array) if asked else ())
        found = []
        for item, each in zip(items, known, strict=True):
            is_whole = not isinstance(each, Unknown)
            value = next(answers) if isinstance(each, Unknown) else each
            if not is_whole and view == "live" and keys.is_metadata_key(item.key):
                is_whole = True
                overlay.note_read(item.key, value, version)
            found.append(part_of(value, item) if value and is_whole else value)
        return found

    def _known(self, view: batch.View, key: str) -> Fetched | Unknown | None:
        # Only the server can build a document's other views.
        is_derived = view != "live" and keys.is_metadata_key(key)
        return Unknown.UNSENT if is_derived else self._overlay.get(key)

    async def _state_of(self, node: str) -> ArrayState | None:
        """Return the state, in this transaction, of the array whose document has the key `node`."""
        while (state := self._overlay.arrays.get(node)) is None:
            version = self._overlay.version
            [fetched] = await self._read_many("live", [batch.Read(node)], None)
            if self._overlay.version == version or self._is_direct:
                return self._overlay.note_array(node, fetched)
        return state

    async def _write(self, puts: Sequence[Put]) -> dict[str, int]:
        self._check_open()
        while not self._is_direct and (self._is_queue_full(len(puts)) or self._overlay.is_full):
            await self._flush()
            if self._overlay.is_full:
                self._overlay.forget()
        nodes = {put.write.guard.node for put in puts if put.write.guard}
        for node in () if self._is_direct else nodes:
            await self._state_of(node)
        if self._is_direct:
            return await super().write(puts)
        if self._failure is not None:
            raise self._failure
        if sum(self._overlay.needs_answer(put.write) for put in puts):
            return await self.change([p.write.key for p in puts], lambda e: batches.write(e, puts))
        for put in map(self._copy_for_queue, puts):
            self._overlay.note_write(put)
            self._queue.append(put)
            self._queued_bytes += len(put.data)
        if len(self._queue) >= _FLUSH_PUTS or self._queued_bytes >= _FLUSH_BYTES:
            self._start_sending()
        return {}

    def is_known(self, key: str) -> bool:
        return not self._is_direct and isinstance(self._overlay.get(key), Fetched)

    def _copy_for_queue(self, put: Put) -> Put:
        """Return a copy of `put` to queue, since the caller may reuse its buffer."""
        # The guard can go: the overlay has checked it, and the commit checks for other writers.
        write = replace(put.write, guard=None) if put.write.guard else put.write
        data = put.data.tobytes()
        if write.action == "create" and self._overlay.get(write.key) is None:
            is_document = keys.name_of(write.key) in keys.DOCUMENT_NAMES
            is_node = is_document and documents.parse(write.key, data)
            edit = merges.Edit(merges.new_identity(), creates=True) if is_node else None
            write = replace(write, action="set", edit=edit)
        return Put(write, memoryview(data))

    def _is_queue_full(self, more: int) -> bool:
        is_long = len(self._queue) + more > _MAX_PUTS or self._queued_bytes >= _MAX_BYTES
        return is_long and bool(self._queue)

    def _start_sending(self) -> None:
        if self._sending is None and self._queue and self._failure is None:
            puts, self._queue, self._queued_bytes = self._queue, [], 0
            self._sending = self._loop.create_task(self._send(puts))

    async def _send(self, puts: list[Put]) -> None:
        try:
            await batches.send(self.endpoint, puts)
        except Exception as error:
            self._failure = error
        else:
            for put in puts:
                self._overlay.release(put)
        self._sending = None

    async def _flush(self, is_final: bool = False) -> None:
        while not self._is_direct:
            self._start_sending()
            if self._sending is None:
                if self._failure is not None:
                    raise self._failure
                self._is_direct = is_final
                return
            await asyncio.shield(self._sending)

    def _check_open(self) -> None:
        if self._has_ended:
            raise ExpiredError("the transaction has ended; its Store takes no more writes")


def _share_all() -> None:
    for channel in list(_unshared):
        with suppress(ZarrbaseError):  # The commit raises it again.
            channel.share()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_share_all)
