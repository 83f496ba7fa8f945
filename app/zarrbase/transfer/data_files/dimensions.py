"""Generates names for a file's unnamed dimensions, since xarray needs a name for each."""

from collections.abc import Sequence
from itertools import count

from zarrbase.formats import keys


class DimensionNames:
    """Assigns `phony_dim_N` names. As in netCDF, a group's dimensions of equal length share one."""

    def __init__(self) -> None:
        self._lengths: dict[tuple[str, str], int] = {}  # By group and name.
        self._made: dict[tuple[str, int], list[str]] = {}  # By group and length.
        self._numbers = count()

    def complete(self, path: str, given: Sequence[str | None], shape: Sequence[int]) -> list[str]:
        """Return a name for each dimension of the array at `path`.

        A given name is replaced if the group already uses it for a different length.
        """
        group, names = keys.parent_of(path), list[str]()
        for name, length in zip(given, shape, strict=True):
            if not name or self._lengths.setdefault((group, name), length) != length:
                made = self._made.setdefault((group, length), [])
                if (name := next((n for n in made if n not in names), None)) is None:
                    made.append(name := f"phony_dim_{next(self._numbers)}")
            names.append(name)
        return names
