"""How the HDF5 and netCDF readers describe a file's groups and variables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from zarrbase.transfer.v2_to_v3.arrays import Position, Region
from zarrbase.values.datatypes import DType
from zarrbase.values.elements import Array


@dataclass(frozen=True, slots=True)
class Variable:
    """`corners` gives the first cell of each chunk that is stored, if not all cells are."""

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
    """A group, if it has no variable."""

    path: str
    attributes: dict[str, Any]
    variable: Variable | None = None
