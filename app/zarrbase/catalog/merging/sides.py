"""The three trees of a merge, and what each side has changed."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from zarrbase.catalog.db.database import bounds_of
from zarrbase.catalog.read import changed_keys
from zarrbase.catalog.read.changed_keys import Pair
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.read.trees import Tree
from zarrbase.formats import keys

type Side = Literal["source", "target"]
type Rows = Three[Stored | None]

_MOST_FOLDERS = 20  # After so many have been compared one by one, the whole root is compared.


class Three[T](NamedTuple):
    """The three versions of something in a merge."""

    base: T
    source: T
    target: T

    def of(self, side: Side) -> T:
        return self.source if side == "source" else self.target


class _Changes:
    """Changed keys with their old and new rows, which can be looked up by folder."""

    def __init__(self, pairs: dict[str, Pair]) -> None:
        self._pairs, self._keys = pairs, sorted(pairs)

    def under(self, path: str) -> dict[str, Pair]:
        low, high = (bisect_left(self._keys, end) for end in bounds_of(path).values())
        return {key: self._pairs[key] for key in self._keys[low:high]}


@dataclass(frozen=True)
class Sides:
    """A merge brings the changes from the base to the source into the target, under `roots` alone.

    `prefer` is the side that wins a conflict. With `joins_twins`, a node that both sides created
    with the same structure counts as one node.
    """

    trees: Three[Tree]
    roots: Sequence[str]
    prefer: Side | None = None
    joins_twins: bool = True
    _concurrent: dict[str, _Changes] = field(default_factory=dict)

    def covers(self, path: str) -> bool:
        return any(keys.is_within(path, root) for root in self.roots)

    def incoming(self, path: str = "") -> dict[str, Pair]:
        """Return the keys under `path` that the source changed."""
        return self._incoming.under(path)

    def concurrent(self, path: str) -> dict[str, Pair]:
        """Return the keys under `path` that the target changed."""
        known = next((p for p in keys.lineage_of(path) if p in self._concurrent), None)
        if known is None:
            root = next(root for root in self.roots if keys.is_within(path, root))
            known = path if len(self._concurrent) < _MOST_FOLDERS else root
            found = changed_keys.between(self.trees.base, self.trees.target, known)
            self._concurrent[known] = _Changes(found)
        return self._concurrent[known].under(path)

    def concurrent_values(self, path: str) -> dict[str, Rows]:
        """Return the rows of the chunks that the target changed, as if the source had not."""
        found = self.concurrent(path).items()
        return {k: Three(old, old, new) for k, (old, new) in found if not keys.is_metadata_key(k)}

    def agree_on(self, path: str) -> bool:
        """Whether both sides have made the very same changes under `path`."""
        ours, theirs = self.incoming(path), self.concurrent(path)
        return ours.keys() == theirs.keys() and all(
            changed_keys.is_same(new, theirs[key][1]) for key, (_, new) in ours.items()
        )

    @cached_property
    def _incoming(self) -> _Changes:
        found = (changed_keys.between(self.trees.base, self.trees.source, r) for r in self.roots)
        return _Changes({key: pair for pairs in found for key, pair in pairs.items()})
