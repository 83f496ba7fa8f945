"""Shrinks an array so that the cells cut off read as fill values if it grows again."""

from collections.abc import Sequence
from itertools import accumulate, batched, count
from typing import Any

import numpy as np

from zarrbase import limits
from zarrbase.client.store.merge_base import Base
from zarrbase.client.store.pipeline import access
from zarrbase.client.transport import retries
from zarrbase.client.transport.batches import Put
from zarrbase.client.transport.channels import Channel
from zarrbase.client.transport.server_transaction import ServerTransaction
from zarrbase.errors import ConflictError
from zarrbase.formats import keys

_MAX_WRITES = limits.BATCH_KEYS // 2


async def save(
    channel: Channel, array: Any, base: Base, shape: list[int], writes: Sequence[Put]
) -> None:
    """Fill the cut-off parts of the remaining chunks and apply `writes`, all atomically.

    `writes` has the new document, and then the deletes of the chunks outside `shape`.
    """
    tails = _tails(array, shape)
    if not tails and len(writes) <= _MAX_WRITES:
        await channel.write(writes)
        return
    for attempt in count():
        await retries.pause(attempt)
        now = Base.read(base.path, await channel.read_node(base.path, base.name))
        if now is None or (now.identity, now.shape) != (base.identity, list(array.shape)):
            await channel.write(writes[:1])  # This raises, and names the other writer.
        if channel.endpoint.scope:
            await _cut(channel, array, tails, writes)
            return
        staging = await ServerTransaction.begin(channel.endpoint, base.path, None)
        try:
            await _cut(Channel(staging.within), array, tails, writes)
            await staging.commit()
            return
        except BaseException as error:
            if await staging.abort() is not None:
                return
            if not _is_about_a_chunk(error, base.path):
                raise


async def _cut(
    channel: Channel, array: Any, tails: list[tuple[slice, ...]], writes: Sequence[Put]
) -> None:
    fill, dtype = array.metadata.fill_value, array.metadata.dtype
    blank = np.full((), dtype.default_scalar() if fill is None else fill, array.dtype)
    keeping = array.with_config({"write_empty_chunks": True})  # Keep the keys that zarr keeps.
    with access.blanking(channel):
        for tail in tails:
            await keeping.setitem(tail, blank)
    for some in batched(writes, _MAX_WRITES, strict=False):
        await channel.write(some)


def _tails(array: Any, shape: list[int]) -> list[tuple[slice, ...]]:
    """Return the regions that are outside `shape` but in chunks that are partly inside it."""
    if all(new >= old for new, old in zip(shape, array.shape, strict=True)) or 0 in shape:
        return []
    ends = [
        next((end for end in accumulate(sizes) if end >= new), old)
        for sizes, new, old in zip(array.write_chunk_sizes, shape, array.shape, strict=True)
    ]
    return [
        tuple(slice(shape[n] if n == axis else 0, end) for n, end in enumerate(ends))
        for axis in range(len(shape))
        if shape[axis] < ends[axis]
    ]


def _is_about_a_chunk(error: BaseException, path: str) -> bool:
    return isinstance(error, ConflictError) and path in keys.ancestors_of(error.path or "")
