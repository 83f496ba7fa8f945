"""`Transaction`, the context manager that `Catalog.transaction` returns."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from zarrbase.client.store.store import Store
from zarrbase.client.transaction.overlay import Overlay
from zarrbase.client.transaction.write_buffer import BufferedChannel
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import on_zarrs_loop
from zarrbase.client.transport.server_transaction import ServerTransaction
from zarrbase.errors import InvalidError, ZarrbaseError


class Transaction:
    """A context manager that commits all the writes of its Store as one revision, or none.

    Get one from `Catalog.transaction`, and enter it once, using `with` or `async with`. That gives
    a `Store`, which reads the catalog as it was when the transaction began, plus its own writes.
    The Store can be pickled or forked, so Dask workers can write in the transaction.

    Writes are sent in the background. If one fails, a later call raises its error, and so does the
    end of the block. An exception in the block discards all the writes.

    Leaving the block commits. It raises `ConflictError` if someone else has changed the same
    attribute or chunk, has changed a folder that the transaction deleted, or has shrunk, removed or
    replaced a node that it wrote in. Run the block again to retry. What was only read is not
    checked.

    After a commit, `store.revision` is the new revision's number, and the Store reads that
    revision. Writing to it after the block raises `ExpiredError`.
    """

    def __init__(self, endpoint: Endpoint, path: str, message: str | None) -> None:
        self._endpoint, self._message = endpoint, message
        self._store = Store.at(endpoint, path)
        self._is_used = False

    async def __aenter__(self) -> Store:
        return await asyncio.wrap_future(on_zarrs_loop(self._begin()))

    async def __aexit__(self, kind: type[BaseException] | None, _: object, __: object) -> None:
        with self._ending(kind) as ended:
            await asyncio.shield(asyncio.wrap_future(ended))

    def __enter__(self) -> Store:
        return on_zarrs_loop(self._begin()).result()

    def __exit__(self, kind: type[BaseException] | None, _: object, __: object) -> None:
        with self._ending(kind) as ended:
            ended.result()

    @contextmanager
    def _ending(self, kind: type[BaseException] | None) -> Iterator[Future[None]]:
        """Start the commit or the abort, and yield its future for the caller to wait on.

        An interrupt stops the commit if it can. Otherwise it gets a note of the new revision.
        """
        self._should_commit = kind is None
        ended = on_zarrs_loop(self._end())
        try:
            yield ended
        except (KeyboardInterrupt, asyncio.CancelledError) as interrupt:
            self._should_commit = False
            ended.exception()
            if (revision := self._store.revision) is not None:
                interrupt.add_note(f"The transaction was committed, as revision {revision}.")
            raise

    async def _begin(self) -> Store:
        if self._is_used:
            raise InvalidError("a transaction can be entered only once; call `transaction` again")
        path, self._is_used = self._store.path, True
        self._staging = await ServerTransaction.begin(self._endpoint, path, self._message)
        overlay = Overlay(path, self._staging.keys)
        self._store.channel = self._channel = BufferedChannel(self._staging.within, overlay)
        return self._store

    async def _end(self) -> None:
        revision = None
        try:
            if self._should_commit:
                await self._channel.stop_buffering()
            # An interrupt may have cancelled the commit during that wait.
            finish = self._staging.commit if self._should_commit else self._staging.abort
            revision = await finish()
        except ZarrbaseError:
            # The commit may have succeeded although every reply was lost. `abort` finds out.
            if (revision := await self._staging.abort()) is None:
                raise
        finally:
            self._store.revision = revision
            after = self._endpoint.within("as_of", revision)
            self._channel.end(self._staging.within if revision is None else after)
