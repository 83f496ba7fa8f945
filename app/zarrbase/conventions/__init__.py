"""The conventions by which search knows datasets, and what their data says. No I/O.

A package adds one by naming a subclass of `Convention` in the entry point group
`zarrbase.conventions`. docs/datasets.md has an example.
"""

from functools import cache
from importlib.metadata import entry_points

from zarrbase.conventions.interface import Convention, Extent, Subject

__all__ = ["Convention", "Extent", "Subject", "installed"]


@cache
def installed() -> tuple[Convention, ...]:
    """Return the conventions of zarrbase and of the other installed packages."""
    from zarrbase.conventions import containers, coordinates, ome, small_arrays

    own = [containers.Containers, coordinates.Coordinates, ome.OmeZarr, small_arrays.SmallArrays]
    others = sorted(entry_points(group="zarrbase.conventions"), key=lambda point: point.name)
    return tuple(kind() for kind in (*own, *(point.load() for point in others)))
