"""The messages with which a merge asks a worker process to merge the cells of one chunk."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from zarrbase.formats.metadata.regions import Region


@dataclass(frozen=True, slots=True)
class CellJob:
    """Three versions of a chunk, each None if it is absent, for the array with this `structure`.

    `kept` comes from the side whose shape the array keeps, and `other` from the other side. Shapes
    count from the chunk's corner: `chunk` is its own, `shared` is the part that all three versions
    have, and `writable` is the part that `base` and `other` have. `other_wins` settles conflicts.
    """

    structure: dict[str, Any]
    chunk: tuple[int, ...]
    shared: tuple[int, ...]
    writable: tuple[int, ...]
    other_wins: bool
    base: bytes | None = None
    kept: bytes | None = None
    other: bytes | None = None


@dataclass(frozen=True, slots=True)
class MergedCells:
    """The merged chunk, or None if it holds only the fill value.

    `conflict` encloses the cells to which both sides gave different values. `is_cut` is true if the
    other side changed cells that the kept shape leaves out. If the chunk could not be decoded,
    `problem` says why, and there is no result.
    """

    data: bytes | None = None
    conflict: Region | None = None
    is_cut: bool = False
    problem: str | None = None


type CellMerger = Callable[[CellJob], MergedCells]
