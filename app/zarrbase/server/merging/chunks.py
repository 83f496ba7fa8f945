"""Merges three versions of a chunk cell by cell, with zarr to decode and encode them."""

import json
import pickle
from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any

import numpy as np
import numpy.typing as npt
import zarr
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore

from zarrbase import limits
from zarrbase.formats import keys
from zarrbase.formats.metadata.regions import Region
from zarrbase.formats.wire.cell_merges import CellJob, MergedCells

type Mask = npt.NDArray[np.bool_]
type Block = tuple[slice, ...]

_BLOCK_BYTES = 64 * limits.MIB  # A shard is merged in blocks of about this size, once decoded.


def merge(job: CellJob) -> MergedCells:
    """Raises whatever zarr and its codecs raise."""
    (base, _), (kept, stored), (other, _) = (
        _array_of(job, data) for data in (job.base, job.kept, job.other)
    )
    conflicts, is_cut = list[Region](), False
    for block in _blocks(kept):
        cells: Any = (*block, ...)
        was, ours, theirs = (np.asarray(array[cells]) for array in (base, kept, other))
        changed = _differ(was, theirs) & _differ(ours, theirs)
        shared = _within(block, job.shared)
        is_cut |= bool((_differ(was, theirs) & _within(block, job.writable) & ~shared).any())
        both = changed & shared & _differ(was, ours)
        if both.any():
            conflicts.append(_extent(both, block))
        if (taken := changed & shared & (job.other_wins | ~both)).any():
            ours = ours.copy()
            np.copyto(ours, theirs, where=taken)
            kept[cells] = ours
    ends = [zip(*own, strict=True) for own in zip(*conflicts, strict=True)]
    enclosing = tuple((min(starts), max(stops)) for starts, stops in ends)
    data = stored.get(_key_of(job))
    return MergedCells(
        None if data is None else data.to_bytes(), enclosing if conflicts else None, is_cut
    )


def _key_of(job: CellJob) -> str:
    return ".".join("0" * len(job.chunk)) or "0"


def _array_of(job: CellJob, data: bytes | None) -> tuple[zarr.Array[Any], dict[str, Any]]:
    """Return an array that consists of just this chunk, and the dict that stores it."""
    own: dict[str, Any] = {"shape": job.chunk}
    if job.structure.get("zarr_format") == 2:
        name, own = keys.ZARRAY, own | {"dimension_separator": "."}
    else:
        grid = {"name": "regular", "configuration": {"chunk_shape": job.chunk}}
        name, own = keys.ZARR_JSON, own | {"chunk_grid": grid, "chunk_key_encoding": {"name": "v2"}}
    values = {name: json.dumps(job.structure | own).encode(), _key_of(job): data}
    stored = {key: cpu.Buffer.from_bytes(v) for key, v in values.items() if v is not None}
    return zarr.open_array(MemoryStore(stored), mode="r+"), stored  # type: ignore[arg-type]


def _blocks(array: zarr.Array[Any]) -> Iterator[Block]:
    """Cut an array into blocks of whole inner chunks."""
    sizes = list(array.shape)
    for axis, step in enumerate(array.chunks):
        while sizes[axis] > step and prod(sizes) * array.dtype.itemsize > _BLOCK_BYTES:
            sizes[axis] = -(-sizes[axis] // (2 * step)) * step
    cuts = (
        [slice(start, min(start + size, end)) for start in range(0, end, size)]
        for size, end in zip(sizes, array.shape, strict=True)
    )
    return product(*cuts)


def _differ(one: npt.NDArray[Any], other: npt.NDArray[Any]) -> Mask:
    """Compare cells by their bytes, so that NaN equals NaN and 0.0 differs from -0.0."""
    if one.dtype.kind == "T":
        return np.asarray(one != other)
    if one.dtype.hasobject:
        return np.asarray(np.frompyfunc(_objects_differ, 2, 1)(one, other), bool)
    raw = np.dtype((np.void, one.dtype.itemsize))
    return np.asarray(one.view(raw) != other.astype(one.dtype, copy=False).view(raw))


def _objects_differ(one: object, other: object) -> bool:
    return pickle.dumps(one) != pickle.dumps(other) and not (
        type(one) in (str, bytes) and one == other
    )


def _within(block: Block, shape: tuple[int, ...]) -> Mask:
    """Mark the cells of a block that lie within `shape`."""
    mask = np.zeros([part.stop - part.start for part in block], bool)
    mask[tuple(slice(max(end - part.start, 0)) for part, end in zip(block, shape, strict=True))] = (
        True
    )
    return mask


def _extent(mask: Mask, block: Block) -> Region:
    """Return the smallest region that encloses the marked cells of a block."""
    axes = range(mask.ndim)
    used = (np.flatnonzero(mask.any(tuple(a for a in axes if a != axis))) for axis in axes)
    return tuple(
        (part.start + int(at[0]), part.start + int(at[-1]) + 1)
        for part, at in zip(block, used, strict=True)
    )
