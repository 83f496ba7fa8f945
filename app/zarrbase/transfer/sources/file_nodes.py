"""How the HDF5 and netCDF readers describe a file's groups and variables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from zarrbase.transfer.v2_to_v3.arrays import Position, Region
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array


@dataclass(frozen=True, slots=True)
class Variable:
    """An array in a file. `objects` is its Zarr data type if its elements vary in length.

    `corners` returns the first cell of each stored chunk. It is None if every cell is stored.
    """

    shape: Sequence[int]
    dtype: DType
    objects: str | None
    fill: Any
    read: Callable[[Region], Array]
    chunks: Sequence[int] | None = None
    dimensions: Sequence[str | None] = ()
    corners: Callable[[], Iterable[Position]] | None = None


@dataclass(frozen=True, slots=True)
class FileNode:
    """A node in a file: an array if it has a `variable`, and otherwise a group."""

    path: str
    attributes: dict[str, Any]
    variable: Variable | None = None
