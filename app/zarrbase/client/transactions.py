"""`with lab.transaction(path) as store`."""

from types import TracebackType

from zarrbase.client.buffering import Buffered
from zarrbase.client.endpoint import Endpoint
from zarrbase.client.loops import blocking, on_zarrs_loop
from zarrbase.client.overlay import Overlay
from zarrbase.client.staging import Staging
from zarrbase.client.store import Store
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
        return await on_zarrs_loop(self._begin())

    async def __aexit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        await on_zarrs_loop(self._end(is_wanted=kind is None))

    def __enter__(self) -> Store:
        return blocking(self._begin, batched=True)()

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        blocking(self._end, batched=True)(is_wanted=kind is None)

    async def _begin(self) -> Store:
        if self._is_used:
            raise InvalidError("a transaction is entered once; call `transaction` again")
        path, self._is_used = self._store.path, True
        self._staging = await Staging.begin(self._endpoint, path, self._message)
        overlay = Overlay(path, self._staging.keys)
        self._store.channel = self._channel = Buffered(self._staging.within, overlay)
        return self._store

    async def _end(self, is_wanted: bool) -> None:
        revision = None
        try:
            if is_wanted:
                await self._channel.flush_for_good()
                revision = await self._staging.commit()
        except ZarrbaseError:
            # A commit whose replies were all lost has been made all the same.
            if (revision := await self._staging.abort()) is None:
                raise
        finally:
            self._store.revision = revision
            after = self._endpoint.within("as_of", revision)
            self._channel.end(self._staging.within if revision is None else after)
        if not is_wanted:
            await self._staging.abort()
