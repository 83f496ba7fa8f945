"""How the readers of each format describe a file's groups and variables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from zarrbase.transfer.data_files.ranges import Stored
from zarrbase.transfer.v2_to_v3.arrays import Position, Region
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array


@dataclass(frozen=True, slots=True)
class Variable:
    """An array in a file. `objects` is its Zarr data type if its elements vary in length.

    `corners` returns the first cell of each stored chunk. It is None if every cell is stored.
    `locate` returns where the values lie, or raises UnsupportedError to say why they must be
    copied.
    """

    shape: Sequence[int]
    dtype: DType
    objects: str | None
    fill: Any
    read: Callable[[Region], Array]
    chunks: Sequence[int] | None = None
    dimensions: Sequence[str | None] = ()
    corners: Callable[[], Iterable[Position]] | None = None
    locate: Callable[[], Stored] | None = None


@dataclass(frozen=True, slots=True)
class FileNode:
    """A node in a file: an array if it has a `variable`, and otherwise a group."""

    path: str
    attributes: dict[str, Any]
    variable: Variable | None = None
    other_files: Sequence[str] = ()  # The locations of any other files that hold its values.
