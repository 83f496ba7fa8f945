"""Reading ahead within one selection of an array.

zarr asks for ten chunks at a time, so many small ones would take a round trip for every ten. Only
the selection's own chunks are fetched, after it began and for it alone, so none is stale.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from math import prod
from typing import Any

from zarrbase import limits
from zarrbase.client import callers
from zarrbase.client.batches import Fetched
from zarrbase.formats import keys

type Check = Callable[[Any], Awaitable[None]]
type Read = Callable[[str], Awaitable[Fetched | None]]

_FEWEST, _MOST_KEYS, _WINDOW_BYTES, _WINDOWS = 16, 128, 8 * limits.MIB, 4
_OWN = "_zarrbase_ahead"


class Ahead:
    """Keeps a few windows of keys under way, beyond the one that is being used.

    `if_absent` is awaited once for a window in which a key is absent, and may raise.
    """

    def __init__(
        self, wanted: list[str], window: int, read: Read, if_absent: Callable[[], Awaitable[None]]
    ) -> None:
        self._if_absent = if_absent
        self._wanted, self._window, self._read = wanted, window, read
        self._places = {key: place for place, key in enumerate(wanted)}
        self._windows: list[asyncio.Future[list[Any]]] = []

    async def take(self, key: str) -> Fetched | None:
        if (place := self._places.pop(key, None)) is None:
            return await self._read(key)
        number, offset = divmod(place, self._window)
        while len(self._windows) < number + _WINDOWS and (some := self._following()):
            self._windows.append(asyncio.ensure_future(self._fetch(some)))
        results = await asyncio.shield(self._windows[number])
        found: Fetched | BaseException | None = results[offset]
        results[offset] = None
        if isinstance(found, BaseException):
            raise found
        return found

    async def _fetch(self, some: list[str]) -> list[Any]:
        results = await asyncio.gather(*map(self._read, some), return_exceptions=True)
        if any(found is None for found in results):
            [failure] = await asyncio.gather(self._if_absent(), return_exceptions=True)
            return [failure if found is None else found for found in results]
        return results

    def _following(self) -> list[str]:
        start = len(self._windows) * self._window
        return self._wanted[start : start + self._window]


def of_caller(store: object, read: Read, check: Check) -> Ahead | None:
    """For the selection that is calling, if it has many small chunks and no wrapper is between."""
    if (selection := callers.selection()) is None or selection.place.store is not store:
        return None
    if _OWN not in selection.notes:
        dtype, wanted = selection.spec.dtype.to_native_dtype(), None
        size = prod(selection.spec.shape) * dtype.itemsize
        window = min(_MOST_KEYS, _WINDOW_BYTES // max(size, 1))
        # Nothing bounds the size of a chunk of objects or text, and shards are read in parts.
        is_plain = dtype.kind not in "OT" and not selection.metadata.shards
        if min(window, len(selection.chunks)) >= _FEWEST and is_plain:
            name, prefix = selection.metadata.encode_chunk_key, keys.prefix_of(selection.place.path)
            wanted = [prefix + name(chunk[0]) for chunk in selection.chunks]
        selection.notes[_OWN] = wanted and Ahead(
            wanted, window, read, partial(check, selection.place)
        )
    found: Ahead | None = selection.notes[_OWN]
    return found
