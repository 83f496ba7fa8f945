"""Batches the writes of `zarr.create_array(data=...)`, which assigns one chunk at a time.

zarr runs ten such assignments at once, and returns when all have ended. So one assignment can store
the chunks of those that follow it, and they can return at once. This is safe because nobody else
has the handle yet.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from zarrbase.client.store import write_order
from zarrbase.client.store.pipeline import selection_batches
from zarrbase.client.store.pipeline.writer import Piece
from zarrbase.errors import InvalidError


class Creation:
    """The batched writes of one new array. `call` is the task of the zarr function creating it.

    The array's document was written with `number` too, so the history shows one event.
    """

    def __init__(self, call: asyncio.Task[Any], number: int) -> None:
        self.call, self.number = call, number
        self._batch: list[Piece] | None = None
        self._weight = 0
        self._storing: set[asyncio.Future[None]] = set()
        self._failure: Exception | None = None
        self.ended = call.get_loop().create_future()  # Done after `call` and its writes.
        call.add_done_callback(lambda _: write_order.end_after(self._storing, self.ended))

    @property
    def has_succeeded(self) -> bool:
        """Whether `call` has returned normally. zarr's task returns an error as its result."""
        call = self.call
        is_returned = call.done() and not call.cancelled() and call.exception() is None
        return is_returned and not isinstance(call.result(), BaseException)

    async def write(
        self, pieces: Sequence[Piece], store: Callable[[Sequence[Piece]], Awaitable[None]]
    ) -> None:
        if self._failure is None:
            weight = sum(piece.weight for piece in pieces)
            if self._batch is not None and self._weight + weight <= selection_batches.FULL_WEIGHT:
                self._batch += pieces
                self._weight += weight
                return
            await self._lead([*pieces], weight, store)
        if self._failure is not None:
            # zarr raises at the first failure, and nothing may be stored after that.
            await asyncio.gather(*self._storing, return_exceptions=True)
            raise self._failure

    async def _lead(
        self, batch: list[Piece], weight: int, store: Callable[[Sequence[Piece]], Awaitable[None]]
    ) -> None:
        """Collect the pieces of other assignments until no more arrive, and then store them all."""
        self._batch, self._weight, seen = batch, weight, 0
        while self._batch is batch and len(batch) > seen:
            seen = len(batch)
            await asyncio.sleep(0)
        if self._batch is batch:
            self._batch = None
        if self.call.done():
            self._failure = InvalidError(
                "no more chunks are written, since creating the array failed"
            )
        if self._failure is None:
            self._storing.add(storing := asyncio.ensure_future(store(batch)))
            try:
                await storing
            except Exception as error:
                self._failure = self._failure or error
            finally:
                self._storing.discard(storing)
