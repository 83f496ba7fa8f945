"""Checks the preconditions of chunk writes, for both the server and a transaction's client."""

from dataclasses import dataclass
from typing import Any

from zarrbase.errors import ConflictError
from zarrbase.formats.metadata.edges import Edges
from zarrbase.formats.metadata.merges import MergeConflict
from zarrbase.formats.wire.batch import Array, Guard


@dataclass(frozen=True, slots=True)
class ArrayState:
    """The present identity, shape and grid of a chunk's array. A malformed shape is empty."""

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
        """Return whether the array still has the wanted cells, in the chunks that are expected."""
        if any(end > now for end, now in zip(wanted.reach or (), self.shape, strict=False)):
            return False
        return wanted.grid is None or (self.edges is not None and self.edges.extends(wanted.grid))


def conflict_with(guard: Guard, array: ArrayState | None) -> MergeConflict | None:
    """Return the merge conflict if the array was deleted, replaced or resized, or else None."""
    if array is None:
        return None if guard.identity is None else MergeConflict("deleted or moved")
    if guard.identity not in (None, array.identity):
        return MergeConflict("replaced")
    return None if array.fits(guard) else MergeConflict("resized")


def depends_on_chunk(guard: Guard, array: ArrayState | None) -> bool:
    """Return whether the write could undo cells that the chunk holds now."""
    if guard.is_rewrite or guard.ends is None or array is None:
        return guard.is_rewrite
    return any(0 < end < now for end, now in zip(guard.ends, array.shape, strict=False))


def is_stale(guard: Guard, array: ArrayState | None, checksum: int | None) -> bool:
    """Return whether the write would undo another writer's cells in the chunk.

    `checksum` is the chunk's present checksum, or None if the chunk is absent.
    """
    return checksum != guard.seen and depends_on_chunk(guard, array)


def stale_chunk(key: str, path: str, author: str | None = None) -> ConflictError:
    error = ConflictError(
        f"{author or 'another writer'} has written other cells of the chunk {key}, which this "
        "write would undo. Nothing was stored; read the chunk again and repeat the write."
    )
    error.path, error.field, error.author, error.chunk = path, key, author, key
    return error
