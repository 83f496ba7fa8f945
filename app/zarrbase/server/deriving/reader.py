"""Decodes an array for the conventions, within the limits of a preview."""

import json
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore, StorePath

from zarrbase import limits
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read.node_documents import NodeDocuments
from zarrbase.catalog.read.scopes import Scope
from zarrbase.conventions import cf
from zarrbase.extensions.json_values import json_values
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.portable import FILL_VALUE
from zarrbase.server.previews.store import BudgetedStore
from zarrbase.values.elements import Array


def read(catalog: Catalog, scope: Scope, path: str, node: NodeDocuments) -> Array:
    """Return an array's values as `Subject.read` describes them. Raises whatever zarr raises."""
    described, place = node.structure.structure, StorePath(BudgetedStore(catalog, scope, path))
    array: Any = zarr.Array(zarr.AsyncArray(_metadata(node.structure.structure_text), place))
    attributes, item = node.attributes.values(), max(array.dtype.itemsize, 1)
    longest = [max(lengths, default=1) for lengths in array.read_chunk_sizes]
    limits.check("a chunk", prod(longest) * item, limits.PREVIEW_CHUNK_BYTES)
    source = json_values(array) if nodes.name_of(described.get("data_type")) == "json" else array
    parts = [np.asarray(source[part]) for part in _parts(array.shape, longest, item)]
    values = np.concatenate(parts) if len(parts) > 1 else parts[0]
    if described["zarr_format"] == 2 and nodes.V2_DIMENSIONS in attributes:
        attributes = {FILL_VALUE: array.fill_value, **attributes}  # This is how xarray writes v2.
    return cf.unpacked(values, attributes)


@lru_cache(256)
def _metadata(structure: str) -> Any:
    """Parse an array's structure, which many others usually share."""
    return zarr.AsyncArray(json.loads(structure), StorePath(MemoryStore())).metadata


def _parts(shape: tuple[int, ...], chunks: list[int], item: int) -> list[Any]:
    """Select the whole array if it is within the limits, or else a row of chunks at each end."""
    grid = [-(-end // max(step, 1)) for end, step in zip(shape, chunks, strict=True)]
    if prod(grid) <= 1 or (
        prod(grid) <= limits.PREVIEW_CHUNKS and prod(shape) * item <= limits.PREVIEW_BYTES
    ):
        return [...]
    limits.check("a row of chunks", 2 * prod(grid[1:]), limits.PREVIEW_CHUNKS, "chunks")
    steps = min(chunks[0], limits.PREVIEW_BYTES // (2 * item * prod(shape[1:]))) or 1
    return [slice(steps), slice(-steps, None)]
