"""Reads parts of a stored array through zarr, and finds which parts have been written."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.storage import MemoryStore, StorePath

from zarrbase import limits
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read import listings
from zarrbase.catalog.read.node_documents import NodeDocuments
from zarrbase.catalog.read.scopes import Scope
from zarrbase.conventions import cf
from zarrbase.formats import keys, shards
from zarrbase.formats.metadata import nodes, regions
from zarrbase.formats.metadata.portable import FILL_VALUE
from zarrbase.server.previews.store import BudgetedStore
from zarrbase.values.elements import Array

_FIRST_KEYS = 20  # Among this many of an array's keys, one is a chunk if any is.


class StoredArray:
    """An array as one user sees it. Its methods raise whatever zarr and its codecs raise."""

    def __init__(self, catalog: Catalog, scope: Scope, path: str, node: NodeDocuments) -> None:
        self._catalog, self._scope, self.path, self.node = catalog, scope, path, node
        self._store = BudgetedStore(catalog, scope, path)
        self.zarr = _opened(_metadata(node.structure.structure_text), self._store)
        self.shape: tuple[int, ...] = self.zarr.shape
        self.dtype: np.dtype[Any] = self.zarr.dtype
        self.item = max(self.dtype.itemsize, 1)

    @cached_property
    def chunks(self) -> list[int]:
        """The shape of the largest chunk. Raises InvalidError if that is too large to decode."""
        try:
            found = list(self.zarr.chunks)
        except NotImplementedError:  # The grid is not regular.
            found = [max(lengths, default=1) for lengths in self.zarr.read_chunk_sizes]
        limits.check("a chunk", prod(found) * self.item, limits.PREVIEW_CHUNK_BYTES)
        return found

    @cached_property
    def attributes(self) -> dict[str, Any]:
        found = self.node.attributes.values()
        if self.zarr.metadata.zarr_format == 2 and nodes.V2_DIMENSIONS in found:
            return {FILL_VALUE: self.zarr.fill_value, **found}  # This is how xarray writes v2.
        return found

    @property
    def dims(self) -> list[str | None]:
        own = self.attributes.get(nodes.V2_DIMENSIONS)
        given: Any = getattr(self.zarr.metadata, "dimension_names", None) or own
        is_usable = isinstance(given, list | tuple) and len(given) == len(self.shape)
        return [str(n) if n else None for n in given] if is_usable else [None] * len(self.shape)

    @property
    def fill(self) -> Any:
        return self.dtype.type(0) if self.zarr.fill_value is None else self.zarr.fill_value

    @property
    def has_read_a_chunk(self) -> bool:
        return self._store.found > 0

    def read(self, window: Sequence[range]) -> Array:
        return _read(self.zarr, window)

    def decoded(self, values: Array) -> Array:
        """Apply the CF attributes for packing and missing values, unless they make no sense."""
        with suppress(ValueError, TypeError, IndexError, OverflowError):
            return np.ma.asarray(cf.unpacked(values, self.attributes))
        return np.ma.asarray(values)

    def is_fill(self, numbers: Array) -> Array:
        return np.asarray(numbers == self.fill if self.fill == self.fill else numbers != numbers)

    def unwritten(self, window: Sequence[range], numbers: Array) -> Array:
        """Mark those of a window's numbers that come from no chunk.

        They are the ones that change with the fill value, which holds inside shards too.
        """
        may_have_gaps = self._store.absent or self.zarr.shards
        if may_have_gaps and (is_fill := self.is_fill(numbers)).any():
            other = replace(self.zarr.metadata, fill_value=self.dtype.type(self.fill == 0))
            store = BudgetedStore(self._catalog, self._scope, self.path)
            with suppress(ValueError):  # A codec may not be able to store that value.
                return np.asarray(is_fill & ~self.is_fill(_read(_opened(other, store), window)))
        return np.zeros(numbers.shape, bool)

    def first_written(self) -> list[int] | None:
        """Return the position of the first value in the first stored chunk, if there is one."""
        grid = regions.Grid.of(self.node.structure, self.path)
        found = listings.list_keys(self._catalog.database, self._scope, self.path, "", _FIRST_KEYS)
        for key in (item.key for item in found.items):
            cells = grid and grid.cells_of(key)
            if not cells or not (region := regions.clipped(cells, self.shape)):
                continue
            corner = np.add([start for start, _ in region], self._first_in_shard(key))
            if self.dtype.kind in "biufc":
                ends = np.minimum(corner + self.chunks, self.shape)
                is_fill = self.is_fill(self.read([*map(range, corner, ends, strict=True)]))
                corner += np.unravel_index(is_fill.argmin(), is_fill.shape) if is_fill.size else 0
            return list(map(int, corner))
        return None

    def _first_in_shard(self, key: str) -> Any:
        """Return the offset of a shard's first stored chunk, or 0 if the array has no shards."""
        if not self.zarr.shards:
            return 0
        counts, codec = np.floor_divide(self.zarr.shards, self.chunks), self.zarr.metadata.codecs[0]
        size = int(counts.prod()) * shards.ENTRY.size
        checksums = 4 * (len(codec.index_codecs) - 1)
        is_first = getattr(codec.index_location, "value", codec.index_location) == "start"
        part = RangeByteRequest(0, size) if is_first else SuffixByteRequest(size + checksums)
        index = self._store.read(key.removeprefix(keys.prefix_of(self.path)), part) or b""
        is_absent = np.frombuffer(index[:size], "<i8")[::2] == -1
        return np.multiply(np.unravel_index(is_absent.argmin(), counts), self.chunks)


@lru_cache(256)
def _metadata(structure: str) -> Any:
    """Parse an array's structure, which many others usually share."""
    return zarr.AsyncArray(json.loads(structure), StorePath(MemoryStore())).metadata


def _opened(metadata: Any, store: BudgetedStore) -> Any:
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(store)))


def _read(array: Any, window: Sequence[range]) -> Array:
    return np.asarray(array[(*(slice(span.start, span.stop) for span in window), ...)])
