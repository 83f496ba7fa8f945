"""`with lab.transaction(path) as store`."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from types import TracebackType

from zarrbase.client.store.store import Store
from zarrbase.client.transaction.overlay import Overlay
from zarrbase.client.transaction.write_buffer import Buffered
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import on_zarrs_loop
from zarrbase.client.transport.server_transaction import Staging
from zarrbase.errors import InvalidError, ZarrbaseError


class Transaction:
    """A context, for `with` or `async with`, whose Store publishes all its writes or none.

    Leaving it raises ConflictError if others have changed the same things since it began. After a
    commit, its Store reads the `revision` that was made.
    """

    def __init__(self, endpoint: Endpoint, path: str, message: str | None) -> None:
        self._endpoint, self._message = endpoint, message
        self._store = Store.at(endpoint, path)
        self._is_used = False

    async def __aenter__(self) -> Store:
        return await asyncio.wrap_future(on_zarrs_loop(self._begin()))

    async def __aexit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        with self._ending(kind) as ended:
            await asyncio.shield(asyncio.wrap_future(ended))

    def __enter__(self) -> Store:
        return on_zarrs_loop(self._begin()).result()

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        with self._ending(kind) as ended:
            ended.result()

    @contextmanager
    def _ending(self, kind: type[BaseException] | None) -> Iterator[Future[None]]:
        """An interrupt stops the commit if it can, and otherwise waits to say that it was made."""
        self._is_wanted = kind is None
        ended = on_zarrs_loop(self._end())
        try:
            yield ended
        except (KeyboardInterrupt, asyncio.CancelledError) as interrupt:
            self._is_wanted = False
            ended.exception()
            if self._store.revision is not None:
                interrupt.add_note(
                    f"The transaction was committed, as revision {self._store.revision}."
                )
            raise

    async def _begin(self) -> Store:
        if self._is_used:
            raise InvalidError("a transaction is entered once; call `transaction` again")
        path, self._is_used = self._store.path, True
        self._staging = await Staging.begin(self._endpoint, path, self._message)
        overlay = Overlay(path, self._staging.keys)
        self._store.channel = self._channel = Buffered(self._staging.within, overlay)
        return self._store

    async def _end(self) -> None:
        revision = None
        try:
            if self._is_wanted:
                await self._channel.flush_for_good()
            revision = await (self._staging.commit() if self._is_wanted else self._staging.abort())
        except ZarrbaseError:
            # A commit whose replies were all lost has been made all the same.
            if (revision := await self._staging.abort()) is None:
                raise
        finally:
            self._store.revision = revision
            after = self._endpoint.within("as_of", revision)
            self._channel.end(self._staging.within if revision is None else after)
