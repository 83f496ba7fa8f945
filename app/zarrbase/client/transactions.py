"""`with lab.transaction(path) as store`."""

from contextlib import suppress
from dataclasses import replace
from types import TracebackType

from zarrbase.client import http
from zarrbase.client.buffering import Buffered
from zarrbase.client.endpoint import Endpoint
from zarrbase.client.loops import blocking, on_zarrs_loop
from zarrbase.client.overlay import Overlay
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
        self._route = ""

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
        if self._route:
            raise InvalidError("a transaction is entered once; call `transaction` again")
        path = self._store.path
        begun = await http.post(self._endpoint, "/transactions", path=path, message=self._message)
        self._route = f"/transactions/{begun['transaction']}"
        within = self._endpoint.within("transaction", begun["transaction"])
        self._store.channel = self._channel = Buffered(within, Overlay(path, begun["keys"]))
        return self._store

    async def _end(self, is_wanted: bool) -> None:
        revision = None
        try:
            if is_wanted:
                await self._channel.flush_for_good()
                revision = (await http.post(self._endpoint, f"{self._route}/commit"))["revision"]
        except ZarrbaseError:
            # A commit whose replies were all lost has been made all the same.
            if (revision := await self._abort()) is None:
                raise
        finally:
            self._store.revision = revision
            after = self._endpoint.within("as_of", revision)
            self._channel.end(self._channel.endpoint if revision is None else after)
        if not is_wanted:
            await self._abort()

    async def _abort(self) -> int | None:
        """The revision, if it is too late. If the server is away, the transaction will expire."""
        once = replace(self._endpoint, retry_seconds=0)
        with suppress(ZarrbaseError):
            revision: int | None = (
                await http.call_json(once, http.Request("DELETE", self._route))
            )["revision"]
            return revision
        return None
