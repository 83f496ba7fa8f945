"""Names for the dimensions that a file leaves without, since xarray needs one for each."""

from collections.abc import Sequence
from itertools import count

from zarrbase.formats import keys


class DimensionNames:
    """As netCDF's library does, a group's dimensions of one length share a made-up name."""

    def __init__(self) -> None:
        self._lengths: dict[tuple[str, str], int] = {}  # By group and name.
        self._made: dict[tuple[str, int], list[str]] = {}  # By group and length.
        self._numbers = count()

    def complete(self, path: str, given: Sequence[str | None], shape: Sequence[int]) -> list[str]:
        """A name that the group has with another length counts as none."""
        group, names = keys.parent_of(path), list[str]()
        for name, length in zip(given, shape, strict=True):
            if not name or self._lengths.setdefault((group, name), length) != length:
                made = self._made.setdefault((group, length), [])
                if (name := next((n for n in made if n not in names), None)) is None:
                    made.append(name := f"phony_dim_{next(self._numbers)}")
            names.append(name)
        return names
