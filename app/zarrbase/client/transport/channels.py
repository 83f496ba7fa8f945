"""`Channel`, through which a Store's calls reach the server."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any

from zarrbase.client.transport import batches, folders, typed_requests
from zarrbase.client.transport.batches import Fetched, Put
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.formats import keys
from zarrbase.formats.wire import batch


class Channel:
    """Sends each call to the server and waits for the reply. Keys and paths are absolute.

    A transaction's `BufferedChannel` overrides this to queue its writes.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def read_many(
        self, view: batch.View, items: Sequence[batch.Read], array: batch.Array | None = None
    ) -> Awaitable[list[Fetched | None]]:
        """Read the items atomically. Raises GoneError if `array` is not at its path."""
        return batches.read(self.endpoint, view, items, array)

    async def read(self, view: batch.View, item: batch.Read) -> Fetched | None:
        return (await self.read_many(view, [item]))[0]

    async def read_node(
        self, path: str, name: str, view: batch.View = "live"
    ) -> dict[str, Fetched | None]:
        """Read a node's documents, by name. `name` is any one of them, and selects v2 or v3."""
        names = (name,) if name == keys.ZARR_JSON else (keys.ZARRAY, keys.ZGROUP, keys.ZATTRS)
        found = await self.read_many(view, [batch.Read(keys.join(path, each)) for each in names])
        return dict(zip(names, found, strict=True))

    def write(self, puts: Sequence[Put]) -> Awaitable[dict[str, int]]:
        """Write atomically, and return the joined nodes as `batches.send` does."""
        return batches.write(self.endpoint, puts)

    def is_known(self, key: str) -> bool:
        """Return whether `key` is known to exist, without asking the server."""
        return False

    async def store_documents(self, documents: Mapping[str, Any]) -> None:
        await typed_requests.store(self.endpoint, documents)

    async def clear(self, path: str) -> None:
        await folders.delete(self.endpoint, path)

    async def is_empty(self, path: str) -> bool:
        return await folders.is_empty(await self.ready(), path)

    async def ready(self) -> Endpoint:
        """Return an endpoint whose reads will see every write made through this channel so far."""
        return self.endpoint

    async def change[T](
        self, written: Collection[str], call: Callable[[Endpoint], Awaitable[T]]
    ) -> T:
        """Run `call`, a request outside the batch API that changes the `written` keys."""
        return await call(self.endpoint)
