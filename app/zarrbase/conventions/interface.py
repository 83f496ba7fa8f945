"""What a convention is given, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from zarrbase.formats import keys
from zarrbase.values.elements import Array


@dataclass(frozen=True, slots=True)
class Extent:
    """A range of numbers or of `np.datetime64`, with both ends.

    `between` matches it if the two ranges meet.
    """

    low: Any
    high: Any


@dataclass(frozen=True, slots=True)
class Subject:
    """An array or a group that a convention is asked about. A group has no `shape`.

    `dtype` is the Zarr v3 name of an array's data type. `read()` returns its values, with CF's
    packing and missing values applied, as a masked array. If they are more than a preview may read,
    it returns only those at both ends of the first axis.
    """

    path: str
    attributes: Mapping[str, Any]
    shape: tuple[int, ...] | None
    dims: tuple[str | None, ...] | None
    dtype: str | None
    read: Callable[[], Array]

    @property
    def name(self) -> str:
        return keys.name_of(self.path)


class Convention:
    """A way in which data describes itself. A subclass overrides either method, or both.

    `field` is the search field that `derive` fills, such as `"@ome"`. When `version` changes, the
    server goes through the whole catalog again.
    """

    field: str | None = None
    version: int = 1

    def is_root(self, attributes: Mapping[str, Any]) -> bool:
        """Return whether a group with these attributes is one dataset, with all that is below it.

        This runs within each write of a group, so it must be quick. The values are plain JSON.
        """
        return False

    def derive(self, subject: Subject) -> Any:
        """Return the value of `field` for a node, or None if it has none.

        The value is searched as an attribute would be, and may hold an `Extent` in place of a
        scalar. This runs in the background, in a worker process, whenever the node or its data
        changes.
        """
        return None
