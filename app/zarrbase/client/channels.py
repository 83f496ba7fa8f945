"""How a Store's calls reach the server."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from zarrbase.client import batches, behind, folders, metadata
from zarrbase.client.batches import Fetched, Put
from zarrbase.client.endpoint import Endpoint
from zarrbase.formats import batch


class Channel:
    """Each call goes to the server, and waits for it. Keys and paths are whole."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def read(self, view: batch.View, item: batch.Read) -> Awaitable[Fetched | None]:
        return batches.read(self.endpoint, view, item)

    def write(self, puts: Sequence[Put]) -> Awaitable[dict[str, int]]:
        """All or none. Gives the nodes that were joined, as in WriteReply."""
        return batches.write(self.endpoint, puts)

    def write_chunk(self, put: Put, call: int) -> Awaitable[object]:
        """For an assignment that waits for all its chunks. It may end before this is durable."""
        return behind.write(put, call, partial(batches.write, self.endpoint))

    def is_known(self, key: str) -> bool:
        """Whether `key` surely exists, as far as can be told without the server."""
        return False

    async def store_documents(self, documents: Mapping[str, Any]) -> None:
        await metadata.store(self.endpoint, documents)

    async def clear(self, path: str) -> None:
        await folders.delete(self.endpoint, path)

    async def is_empty(self, path: str) -> bool:
        return await folders.is_empty(await self.ready(), path)

    async def ready(self) -> Endpoint:
        """Where to make any other read, which will see every write made through this channel."""
        return self.endpoint

    async def change[T](self, keys: Collection[str], call: Callable[[Endpoint], Awaitable[T]]) -> T:
        """Make any other call that writes to `keys`."""
        return await call(self.endpoint)
