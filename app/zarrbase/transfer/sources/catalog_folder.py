"""Reads a folder of the catalog as a source, for exports, migrations and comparisons."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

from zarrbase.client.store.store import Store
from zarrbase.client.transport import batches, folders, typed_requests
from zarrbase.client.transport.batches import Fetched
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import blocking, each_blocking, run
from zarrbase.errors import ConflictError, InvalidError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.wire import batch
from zarrbase.transfer.trees import PIECE_BYTES, Source, Value
from zarrbase.values.validation import Budget

_DOCUMENTS_AT_ONCE = 500


@dataclass(frozen=True, slots=True)
class Listed:
    """One entry of a folder's listing. `key` is relative to the folder."""

    key: str
    size: int
    revision: int
    etag: str
    linked: bool

    @property
    def is_document(self) -> bool:
        return keys.name_of(self.key) in keys.DOCUMENT_NAMES


def endpoint_of(store: Store) -> Endpoint:
    """Return a Store's endpoint, so that the caller can begin its own transaction there.

    Raises InvalidError unless the Store is writable and outside any transaction.
    """
    if not isinstance(store, Store) or store.read_only or store.endpoint.scope:
        raise InvalidError(f"{store!r} is not a writable zarrbase Store outside a transaction")
    return store.endpoint


class Remote(Source):
    """A folder of the catalog, whose keys are given relative to `path`.

    `endpoint` must be pinned to a revision or a transaction, so that the data cannot change.
    """

    def __init__(self, endpoint: Endpoint, path: str, view: batch.View = "stored") -> None:
        self.endpoint, self.path, self._view = endpoint, path, view

    def listed(self) -> Iterator[Listed]:
        skip = len(keys.prefix_of(self.path))
        for item in each_blocking(folders.pages(self.endpoint, "/keys", path=self.path)):
            yield Listed(
                item["key"][skip:], *(item[n] for n in ("size", "revision", "etag", "linked"))
            )

    def values(self) -> Iterator[Value]:
        return (
            Value(i.key, i.size, i.etag, keys.join(self.path, i.key), self) for i in self.listed()
        )

    def documents(self, wanted: Sequence[str]) -> dict[str, Document]:
        """Return the documents at these keys, with their types. Missing keys are left out."""
        found = {}
        for some in batched(wanted, _DOCUMENTS_AT_ONCE, strict=False):
            names = {keys.join(self.path, key): key for key in some}
            for name, values in run(typed_requests.load_many(self.endpoint, [*names])).items():
                found[names[name]] = documents.from_values(names[name], values, None, Budget())
        return found

    def provenances(self, wanted: Sequence[str]) -> dict[str, str]:
        return {key: found.provenance for key, found in self._heads(wanted) if found.provenance}

    def consolidated(self, groups: Sequence[str]) -> list[str]:
        """Return the keys of those v2 groups that have ever been consolidated."""
        return [key for key, found in self._heads(groups) if found.was_consolidated]

    def _heads(self, wanted: Sequence[str]) -> list[tuple[str, batch.Found]]:
        """Return what the catalog records for each key that exists, without reading its bytes."""
        stored = Remote(self.endpoint, self.path)
        fetched = stored.fetch([batch.Read(keys.join(self.path, key), 0, 0) for key in wanted])
        return [(key, got.found) for key, got in zip(wanted, fetched, strict=True) if got]

    def fetch(self, reads: Sequence[batch.Read]) -> list[Fetched | None]:
        async def all_of_them() -> list[Fetched | None]:
            parts = (batches.read(self.endpoint, self._view, [read]) for read in reads)
            return [fetched for [fetched] in await asyncio.gather(*parts)]

        return blocking(all_of_them, batched=True)()

    def pieces(self, value: Value) -> Iterator[bytes]:
        for start in range(0, value.size, 4 * PIECE_BYTES):
            yield self._bytes([batch.Read(value.name, start, start + 4 * PIECE_BYTES)])[0]

    def read_many(self, values: Sequence[Value]) -> list[bytes]:
        return self._bytes([batch.Read(value.name) for value in values])

    def _bytes(self, reads: Sequence[batch.Read]) -> list[bytes]:
        found = []
        for read, fetched in zip(reads, self.fetch(reads), strict=True):
            if fetched is None:
                raise ConflictError(f"{read.key} was purged while it was being read")
            found.append(fetched.data.tobytes())
        return found
