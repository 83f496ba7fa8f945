"""Decodes an array for the conventions, within the limits of a preview."""

from math import prod
from typing import Any

import numpy as np

from zarrbase import limits
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read.node_documents import NodeDocuments
from zarrbase.catalog.read.scopes import Scope
from zarrbase.conventions import cf
from zarrbase.extensions.json_values import json_values
from zarrbase.formats.metadata import nodes
from zarrbase.server.previews.arrays import StoredArray
from zarrbase.values.elements import Array


def read(catalog: Catalog, scope: Scope, path: str, node: NodeDocuments) -> Array:
    """Return an array's values as `Subject.read` describes them. Raises whatever zarr raises."""
    array = StoredArray(catalog, scope, path, node)
    is_json = nodes.name_of(node.structure.structure.get("data_type")) == "json"
    source = json_values(array.zarr) if is_json else array.zarr
    parts = [np.asarray(source[part]) for part in _parts(array.shape, array.chunks, array.item)]
    return cf.unpacked(np.concatenate(parts) if len(parts) > 1 else parts[0], array.attributes)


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
