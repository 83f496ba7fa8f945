"""Makes an append by xarray's own `to_zarr` grow all its variables at once, or none.

xarray saves the group's attributes, and then opens, resizes and writes one variable after another.
Two such appends would interleave. So the first save also grows every variable, which reserves the
same positions in each. xarray is then shown each variable's old metadata, and its resize is skipped
because the server already has that shape.
"""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import zarr

from zarrbase.client.store.callers import Append
from zarrbase.client.store.merge_base import Base
from zarrbase.client.transport import retries
from zarrbase.client.transport.batches import Fetched, Put
from zarrbase.client.transport.channels import Channel
from zarrbase.errors import ConflictError
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.merges import Edit

type Documents = dict[str, Fetched | None]


@dataclass(eq=False)
class Reservation:
    """The positions that one append has reserved.

    `documents` has each variable's metadata from before the append, by path. `shapes` has the new
    shapes that xarray has yet to ask for.
    """

    documents: dict[str, Documents]
    shapes: dict[str, list[int]]

    def covers_resize(self, path: str, shape: list[int] | None) -> bool:
        """Consume the reservation for `path`, and return whether it made this resize already."""
        self.documents.pop(path, None)
        if (reserved := self.shapes.pop(path, None)) not in (None, shape):
            raise ConflictError(f"xarray resized {path} to {shape}, where {reserved} was expected")
        return reserved is not None


async def reserve(
    channel: Channel, group: Base, append: Append, edit: Sequence[Put]
) -> Reservation:
    """Store the group's `edit` and grow its variables, in one atomic write.

    If another append gets in first, this one retries and goes after it. Any other conflict raises
    ConflictError.
    """
    lengths = {keys.join(group.path, name): length for name, length in append.lengths.items()}
    for attempt in count():
        await retries.pause(attempt)
        found = await asyncio.gather(*(channel.read_node(path, group.name) for path in lengths))
        reservation, puts, ends = Reservation({}, {}), [*edit], {}
        for path, documents in zip(lengths, found, strict=True):
            if (base := Base.read(path, documents)) is None or base.shape is None:
                continue
            reservation.documents[path] = documents
            if lengths[path] and append.dimension in (dimensions := _dimensions(base)):
                shape, axis = [*base.shape], dimensions.index(append.dimension)
                ends[keys.name_of(path)] = shape[axis]
                shape[axis] += lengths[path]
                reservation.shapes[path] = shape
                puts.append(_resized(base, shape))
        _check_lengths(group.path, append.dimension, ends)
        try:
            await channel.write(puts)
            break
        except ConflictError as error:
            if error.field != "shape" or error.path not in reservation.shapes:
                raise
    return reservation


def _dimensions(base: Base) -> list[str | None]:
    v2 = base.contents.get(keys.ZATTRS, {}).get(nodes.V2_DIMENSIONS)
    return nodes.outline(base.name, "array", base.contents[base.name], v2).dims or []


def _resized(base: Base, shape: list[int]) -> Put:
    content = base.contents[base.name] | {"shape": shape}
    if nodes.name_of(content.get("chunk_grid")) == "rectilinear":  # This grid grows with its array.
        content["chunk_grid"] = base.array_metadata().update_shape(shape).chunk_grid.to_dict()
    text = json.dumps(content, indent=zarr.config.get("json_indent")).encode()
    put = Put.of(keys.join(base.path, base.name), "set", text)
    return put.but(edit=Edit(base.identity, shape=base.shape))


def _check_lengths(path: str, dimension: str, ends: dict[str, int]) -> None:
    if len(set(ends.values())) > 1:
        found = ", ".join(f"{name} has {end}" for name, end in sorted(ends.items()))
        error = ConflictError(
            f"the variables of {path or '/'} differ in length along {dimension!r} ({found}), so "
            "appended values would not line up. Nothing was stored; resize them to one length."
        )
        error.path, error.field = path, "shape"
        raise error
