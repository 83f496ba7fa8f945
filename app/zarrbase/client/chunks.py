"""The chunks of zarr's handles: no write undoes what it has not seen, and no read is torn."""

import asyncio
import re
from contextvars import ContextVar
from typing import Any

from zarr.storage import StorePath

from zarrbase.client import bases, batches, callers, records
from zarrbase.client.batches import Fetched
from zarrbase.client.channels import Channel
from zarrbase.errors import ConflictError
from zarrbase.formats import batch, keys
from zarrbase.formats.batch import Guard

_SEEN = "_zarrbase_seen"
# The key, the place and the revision of the part that this task, or its parent, read first.
_first_part = ContextVar[tuple[str, object, int] | None]("zarrbase first part", default=None)


def note_read(fetched: Fetched | None) -> None:
    """zarr may be about to change a part of this chunk, and write it back."""
    if (place := callers.chunk_place()) is not None:
        vars(place)[_SEEN] = fetched and fetched.found.checksum


async def read_part(channel: Channel, view: batch.View, item: batch.Read) -> Fetched | None:
    """zarr reads a shard's index and then its parts. They must all be of one version."""
    place, first = callers.chunk_place(), _first_part.get()
    fetched = await channel.read(view, item)
    revision = fetched.found.revision if fetched else None
    if first is None or first[0] != item.key or not (place is None or place is first[1]):
        _first_part.set((item.key, place, revision) if place is not None and revision else None)
    elif revision != first[2]:
        return await batches.read(channel.endpoint.within("as_of", first[2]), view, item)
    return fetched


async def check_array(channel: Channel, root: str, place: StorePath) -> None:
    """A chunk is absent. Raise ConflictError if that is because its whole array has gone."""
    path = keys.join(root, place.path)
    names = (keys.ZARR_JSON, keys.ZARRAY)
    reads = (channel.read("stored", batch.Read(keys.join(path, name), 0, 0)) for name in names)
    if not channel.endpoint.scope and not any(await asyncio.gather(*reads)):
        error = ConflictError(
            f"the array {path or '/'} has been deleted or moved since it was opened; see its "
            "history. To read through such changes, open it with as_of=lab.revision()"
        )
        error.path = path
        raise error


def guard_for(place: StorePath, key: str) -> Guard | None:
    """For a write or delete at `key`, which is whole, if a handle makes it."""
    if (writer := callers.writer()) is None:
        return None
    array, metadata, call = writer
    name, record = place.path[len(keys.prefix_of(array.path)) :], records.at(array)
    if record and record.base:
        identity: int | None = record.base.identity
    else:
        identity = int(receipt[0]) if (receipt := bases.receipt_of(metadata)) else None
    node = key.removesuffix(name) + (keys.ZARR_JSON if metadata.zarr_format == 3 else keys.ZARRAY)
    if _SEEN in vars(place):
        seen = vars(place).pop(_SEEN)
        return Guard(node, identity, call, seen, seen is None)
    return Guard(node, identity, call, None, False, _ends(metadata, name))


def hold_back(key: str) -> bool:
    """Keep a delete for the resize that it belongs to, so that a refused resize deletes nothing."""
    found = callers.shrinking()
    if found is None or chunk_shape(found[0].metadata) is None:
        return False
    records.of(found[0]).left_out[key] = found[1]
    return True


def take_left_out(record: records.Record, metadata: Any, shape: list[int]) -> list[str]:
    """Only those outside the new shape, since some may be from a resize that was cancelled."""
    held, record.left_out, steps = record.left_out, {}, chunk_shape(metadata) or ()
    return [
        key
        for key, position in held.items()
        if any(n * step >= end for n, step, end in zip(position, steps, shape, strict=True))
    ]


def chunk_shape(metadata: Any) -> tuple[int, ...] | None:
    """That of what is stored at a key, if the grid is regular."""
    if metadata.zarr_format == 2:
        return tuple(metadata.chunks)
    return getattr(metadata.chunk_grid, "chunk_shape", None)


def _ends(metadata: Any, name: str) -> list[int] | None:
    """Where the array ends inside this chunk. zarr writes fill values from there on."""
    steps, shape = chunk_shape(metadata), metadata.shape
    if steps is None or not any(map(int.__mod__, shape, steps)):
        return None
    places = zip(map(int, re.findall(r"[0-9]+", name)), steps, shape, strict=False)
    ends = [end if n * step < end < (n + 1) * step else 0 for n, step, end in places]
    return ends if any(ends) else None
