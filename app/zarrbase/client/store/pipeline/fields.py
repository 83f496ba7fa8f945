"""Detects which fields of a structured array an assignment with `fields=` has changed.

zarr reads the records, changes a field in place, and writes the same array back without awaiting
anything in between. Writing whole records would undo other writers' changes to the other fields.
"""

import asyncio
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_128_intdigest
from zarr.core.buffer import NDBuffer

from zarrbase.client.store.pipeline import codecs
from zarrbase.client.store.pipeline.slots import Item


@dataclass(frozen=True, slots=True)
class _Read:
    records: Any
    items: Sequence[Item]
    digests: dict[str, int]


# The task's last read of records. It is cleared when the task next yields to the event loop.
_last = ContextVar[list[_Read] | None]("zarrbase last read of records", default=None)


async def note_read(items: Sequence[Item], out: NDBuffer) -> None:
    records = out.as_ndarray_like()
    if records.dtype.names and isinstance(records, np.ndarray):
        digests = await codecs.run(lambda: _digests(records), records.nbytes)
        _last.set(held := [_Read(records, items, digests)])
        asyncio.get_running_loop().call_soon(held.clear)


def changed_since_read(items: Sequence[Item], value: NDBuffer) -> list[str] | None:
    """Return the changed fields if `value` was just read from the same cells, or else None."""
    records = value.as_ndarray_like()
    for read in _last.get() or ():
        is_same = read.records is records and len(items) == len(read.items)
        if is_same and all(map(_is_same_place, items, read.items, strict=False)):
            return [name for name, now in _digests(records).items() if now != read.digests[name]]
    return None


def _digests(records: Any) -> dict[str, int]:
    return {name: xxh3_128_intdigest(records[name].tobytes()) for name in records.dtype.names}


def _is_same_place(first: Item, second: Item) -> bool:
    return first[0] == second[0] and all(
        np.array_equal(one, other) for one, other in zip(first[2], second[2], strict=False)
    )
