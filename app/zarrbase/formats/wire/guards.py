"""The conditions under which a chunk may be written. The server and a transaction's client check
them in the same way."""

from dataclasses import dataclass
from typing import Any

from zarrbase.errors import ConflictError
from zarrbase.formats.metadata.edges import Edges
from zarrbase.formats.metadata.merges import MergeConflict
from zarrbase.formats.wire.batch import Array, Guard


@dataclass(frozen=True, slots=True)
class ArrayState:
    """What the document of a chunk's array says now. A malformed shape is empty."""

    identity: int | None
    shape: list[int]
    edges: Edges | None

    @staticmethod
    def of(identity: int | None, document: dict[str, Any]) -> ArrayState:
        shape = document.get("shape")
        is_valid = isinstance(shape, list) and all(isinstance(n, int | float) for n in shape)
        return ArrayState(
            identity, shape if is_valid and shape else [], Edges.of(document.get("chunk_grid"))
        )

    def fits(self, wanted: Guard | Array) -> bool:
        """Whether the cells that a handle means are in the array, and where it expects them."""
        if any(end > now for end, now in zip(wanted.reach or (), self.shape, strict=False)):
            return False
        return wanted.grid is None or (self.edges is not None and self.edges.extends(wanted.grid))


def conflict_with(guard: Guard, array: ArrayState | None) -> MergeConflict | None:
    """Why the chunk has no place in `array`, if it has none."""
    if array is None:
        return None if guard.identity is None else MergeConflict("deleted or moved")
    if guard.identity not in (None, array.identity):
        return MergeConflict("replaced")
    return None if array.fits(guard) else MergeConflict("resized")


def depends_on_chunk(guard: Guard, array: ArrayState | None) -> bool:
    """Whether the write could undo cells that the chunk holds now."""
    if guard.is_rewrite or guard.ends is None or array is None:
        return guard.is_rewrite
    return any(0 < end < now for end, now in zip(guard.ends, array.shape, strict=False))


def is_stale(guard: Guard, array: ArrayState | None, checksum: int | None) -> bool:
    """Whether the write would undo such cells. `checksum` is None for an absent chunk."""
    return checksum != guard.seen and depends_on_chunk(guard, array)


def stale_chunk(key: str, path: str, author: str | None = None) -> ConflictError:
    error = ConflictError(
        f"{author or 'another writer'} has written other cells of the chunk {key}, which this "
        "write would undo. Nothing was stored; read the chunk again and repeat the write."
    )
    error.path, error.field, error.author, error.chunk = path, key, author, key
    return error
