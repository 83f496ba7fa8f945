"""The catalog as a zarr Store that reads single keys, as one user, up to a budget."""

import asyncio
import threading
from collections.abc import Iterable
from typing import Any

from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from zarrbase import limits
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read import key_values
from zarrbase.catalog.read.scopes import Scope
from zarrbase.formats import keys
from zarrbase.formats.slices import slice_of
from zarrbase.formats.wire import ranges


class BudgetedStore(Store):
    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, catalog: Catalog, scope: Scope, path: str) -> None:
        super().__init__(read_only=True)
        self._catalog, self._scope, self._spent = catalog, scope, 0
        self._path, self._lock = path, threading.Lock()
        self.found = self.absent = 0  # How many reads have found their key, and how many have not.

    def __repr__(self) -> str:
        return self._path or "/"

    def __eq__(self, other: object) -> bool:
        return self is other

    def read(self, key: str, byte_range: ByteRequest | None) -> bytes | None:
        key = keys.join(self._path, key)
        found = key_values.find(self._catalog.database, self._scope, [key], "live").get(key)
        with self._lock:
            if found is None:
                self.absent += 1
                return None
            positions = ranges.clamp(*slice_of(byte_range), found.size)
            self.found, self._spent = self.found + 1, self._spent + len(positions)
        limits.check("what this preview must read", self._spent, limits.PREVIEW_CHUNK_BYTES)
        rounds = key_values.read(self._catalog, [found.part(positions)])
        return b"".join(piece for some in rounds for piece in some)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        data = await asyncio.to_thread(self.read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, part) for key, part in key_ranges]

    def _refuse(self, *_: Any) -> Any:
        raise NotImplementedError("a preview only reads the keys that it names")

    exists = set = delete = list = list_prefix = list_dir = _refuse  # type: ignore[assignment]
