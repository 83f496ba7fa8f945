"""Computes the chunk edges of a rectilinear grid, which changes as its array grows."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

from zarrbase.formats.checksums import digest
from zarrbase.formats.metadata import nodes

type Signature = tuple[int, ...]  # The chunk count of each dimension, then a digest of the sizes.

_ENDLESS = 1 << 62  # The chunk count of a dimension whose chunks all have the same size.


class Edges:
    """A rectilinear grid. Each dimension is a list of runs: a chunk size and its repeat count."""

    def __init__(self, dimensions: Sequence[Any]) -> None:
        self._runs = [_runs_of(sizes) for sizes in dimensions]
        self._firsts = [[*accumulate((n for _, n in runs), initial=0)] for runs in self._runs]
        self._starts = [[*accumulate((s * n for s, n in runs), initial=0)] for runs in self._runs]
        self.dimensions = len(self._runs)
        self.signature = _signature(self, tuple(firsts[-1] for firsts in self._firsts))

    @staticmethod
    def of(grid: Any) -> Edges | None:
        """Parse an array's `chunk_grid`. Return None if it is not rectilinear, or is malformed."""
        if nodes.name_of(grid) != "rectilinear":
            return None
        try:
            return Edges(nodes.setting_of(grid, "chunk_shapes"))
        except TypeError, ValueError, OverflowError:
            return None

    def start(self, dimension: int, chunk: int) -> int:
        """Return the position at which a chunk begins."""
        firsts = self._firsts[dimension]
        if len(firsts) == 1:
            return 0  # The dimension has no chunks.
        run = bisect_right(firsts, chunk, hi=len(firsts) - 1) - 1
        return self._starts[dimension][run] + (chunk - firsts[run]) * self._runs[dimension][run][0]

    def extends(self, signature: Signature) -> bool:
        """Return whether this grid begins with the chunks of the grid that has `signature`."""
        return _signature(self, signature[:-1]) == signature

    def leading(self, counts: Sequence[int]) -> list[list[tuple[int, int]]]:
        """Return the runs that cover the first `counts` chunks of each dimension."""
        dimensions = zip(self._runs, self._firsts, counts, strict=False)
        return [
            [
                (size, min(n, count - first))
                for (size, n), first in zip(runs, firsts, strict=False)
                if first < count
            ]
            for runs, firsts, count in dimensions
        ]


@lru_cache(maxsize=64)
def _signature(edges: Edges, counts: tuple[int, ...]) -> Signature:
    return *counts, digest(repr(edges.leading(counts)).encode())


def _runs_of(sizes: Any) -> list[tuple[int, int]]:
    if isinstance(sizes, int):
        return [(sizes, _ENDLESS)]
    pairs = ((item, 1) if isinstance(item, int) else item for item in sizes)
    runs = ((int(size), int(count)) for size, count in pairs)
    return [(size, sum(n for _, n in same)) for size, same in groupby(runs, itemgetter(0))]
