"""Works out which cells of an array its chunks cover, and joins neighbouring regions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.chunk_keys import Layout
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.edges import Edges

type Region = tuple[tuple[int, int], ...]  # The start and the stop along each dimension.


@dataclass(frozen=True, slots=True)
class Grid:
    """The shape and the stored chunks of the array at `path`. A shard counts as one chunk."""

    path: str
    shape: tuple[int, ...]
    layout: Layout
    edges: Edges

    @staticmethod
    def of(array: Document, path: str) -> Grid | None:
        """Return an array's grid, or None if its document is malformed or uses an extension."""
        outline = nodes.outline(keys.name_of(array.key), "array", array.content, None)
        layout, sizes = Layout.of(array), outline.chunks
        edges = Edges.of(array.content.get("chunk_grid")) if sizes is None else Edges(sizes)
        if outline.shape is None or layout is None or edges is None:
            return None
        is_sound = edges.dimensions == len(outline.shape)
        return Grid(path, tuple(outline.shape), layout, edges) if is_sound else None

    def cells_of(self, key: str) -> Region | None:
        """Return the region of the chunk at `key`, or None if that is not a chunk's key.

        The region may reach past the array's shape.
        """
        name = key[len(keys.prefix_of(self.path)) :]
        if not self.layout.pattern.fullmatch(name):
            return None
        start = self.edges.start
        return tuple(
            (start(d, n), start(d, n + 1)) for d, n in enumerate(self.layout.position(name))
        )


def clipped(region: Region, shape: Sequence[int]) -> Region | None:
    """Return the part of a region that lies within `shape`, or None if there is none."""
    cut = tuple((start, min(stop, end)) for (start, stop), end in zip(region, shape, strict=True))
    return cut if all(start < stop for start, stop in cut) else None


def shape_of(region: Region) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in region)


def joined(regions: Iterable[Region]) -> list[Region]:
    """Return the same cells in order, with regions that lie side by side made into one."""
    found = list(set(regions))
    for axis in reversed(range(len(found[0]) if found else 0)):
        rows: list[tuple[Region, int, int]] = []
        for rest, (start, stop) in sorted((r[:axis] + r[axis + 1 :], r[axis]) for r in found):
            if rows and rows[-1][::2] == (rest, start):
                start = rows.pop()[1]
            rows.append((rest, start, stop))
        found = [(*rest[:axis], (start, stop), *rest[axis:]) for rest, start, stop in rows]
    return sorted(found)
