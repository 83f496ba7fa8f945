"""Merges the shape and the chunks of an array that both sides have."""

from dataclasses import dataclass, field
from typing import Any

from zarrbase.blobs.packer import Location
from zarrbase.catalog.merging.cells import CellMerges
from zarrbase.catalog.merging.findings import Finding
from zarrbase.catalog.merging.sides import Rows, Side, Sides, Three
from zarrbase.catalog.read.changed_keys import is_same
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.formats import keys
from zarrbase.formats.metadata import regions
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.regions import Grid, Region, clipped
from zarrbase.formats.wire.cell_merges import CellJob


@dataclass(slots=True)
class Decisions:
    """What a merge does with the keys of one array, or with those outside any array.

    The `taken` keys get the source's rows, and the `merged` keys get new bytes or none. An array
    gets its shape from the side `shaper`.
    """

    shaper: Side = "target"
    taken: dict[str, Stored | None] = field(default_factory=dict)
    merged: dict[str, Location | None] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def take(self, key: str, rows: Rows, side: Side) -> None:
        if side == "source" and not is_same(rows.source, rows.target):
            self.taken[key] = rows.source

    def merge_whole(self, key: str, rows: Rows, prefer: Side | None) -> None:
        """Merge a value that has no parts."""
        if is_same(rows.source, rows.base) or is_same(rows.source, rows.target):
            return
        if is_same(rows.target, rows.base) or prefer == "source":
            self.take(key, rows, "source")
        else:
            self.findings.append(Finding(key, "key", key, revision=_revision_in_target(rows)))


def merge(
    sides: Sides, cells: CellMerges, array: Three[Document], rows: dict[str, Rows]
) -> Decisions:
    """Merge an array's shape, and the chunks that the source changed, which have these `rows`."""
    path = keys.parent_of(key := array.target.key)
    base, source, target = map(_extent, array)
    # The same new shape conflicts too: two appends of one length would fill the same cells.
    if base not in (source, target) and not sides.agree_on(path):
        finding = Finding(path, "shape", key, detail="both sides resized it")
    else:
        attempt = _ChunkMerge(sides, cells, array, "target" if source == base else "source")
        decisions = attempt.run(rows)
        if not attempt.cut:
            return decisions
        # If the source did the cutting, the target's change is its write to one of those chunks.
        revision = (
            max(_revision_in_target(own) or 0 for own in attempt.cut) if target == base else 0
        )
        detail = "one side cut off cells that the other wrote"
        finding = Finding(path, "shape", key, revision=revision or None, detail=detail)
    decisions = _ChunkMerge(sides, cells, array, sides.prefer or "target").run(rows)
    decisions.findings.append(finding)
    return decisions


def _extent(array: Document) -> tuple[Any, Any]:
    return array.content.get("shape"), array.content.get("chunk_grid")


def _revision_in_target(rows: Rows) -> int | None:
    return rows.target.revision if rows.target else None


class _ChunkMerge:
    """Merges chunks on the condition that the array gets its shape from the side `shaper`.

    Cells that all three versions have are merged three ways, and the rest are that side's. `cut`
    collects the chunks in which the other side changed cells that this shape leaves out.
    """

    def __init__(
        self, sides: Sides, cells: CellMerges, array: Three[Document], shaper: Side
    ) -> None:
        self._sides, self._cells, self._decisions = sides, cells, Decisions(shaper)
        self._shaper: Side = shaper
        self._other: Side = "target" if shaper == "source" else "source"
        self._array, self._path = array, keys.parent_of(array.target.key)
        grids = (Grid.of(each, self._path) for each in self._ordered(array))
        self._grids = [grid for grid in grids if grid]
        self._conflicts: dict[str, list[tuple[Region, str, int]]] = {}  # By their detail.
        self.cut: list[Rows] = []

    def run(self, incoming: dict[str, Rows]) -> Decisions:
        base_extent, source_extent, target_extent = map(_extent, self._array)
        is_resized = not base_extent == source_extent == target_extent
        has_one_shape = source_extent == target_extent
        has_grids = len(self._grids) == 3 and len({len(grid.shape) for grid in self._grids}) == 1
        if self._shaper == "source" and not has_one_shape:
            # The source's shape may cut off what the target wrote, or bring back what it cut off.
            incoming = self._sides.concurrent_values(self._path) | incoming
        for key, rows in incoming.items():
            base, kept, other = self._ordered(rows)
            if is_same(other, base) or (has_one_shape and is_same(other, kept)):
                self._decisions.take(key, rows, self._shaper)
            elif is_same(kept, base) and not is_resized:
                self._decisions.take(key, rows, self._other)
            elif has_grids and (region := self._grids[1].cells_of(key)) is not None:
                self._merge_chunk(key, rows, region)
            else:
                self._decisions.merge_whole(key, rows, self._sides.prefer)
        for detail, found in self._conflicts.items():
            _, key, revision = max(found, key=lambda each: each[2])
            cells = regions.joined(region for region, _, _ in found)
            finding = Finding(self._path, "cells", key, None, cells, revision or None, detail)
            self._decisions.findings.append(finding)
        return self._decisions

    def _ordered[T](self, versions: Three[T]) -> tuple[T, T, T]:
        """Return the version of the base, of the side whose shape is kept, and of the other."""
        return versions.base, versions.of(self._shaper), versions.of(self._other)

    def _merge_chunk(self, key: str, rows: Rows, region: Region) -> None:
        """Merge a chunk that the other side changed."""
        base, kept, other = (grid.shape for grid in self._grids)
        writable = clipped(region, list(map(min, base, other, strict=True)))
        shared = None if writable is None else clipped(writable, kept)
        if writable is None or shared is None:
            self.cut += [] if writable is None else [rows]
            self._decisions.take(key, rows, self._shaper)
        elif any(grid.cells_of(key) != region for grid in self._grids):
            self._conflict_whole(key, rows, shared, "the two sides have different chunks there")
        elif is_same(rows.of(self._shaper), rows.base) and (
            shared == clipped(region, base) == clipped(region, other)
        ):
            self._decisions.take(key, rows, self._other)
        else:
            self._merge_cells(key, rows, region, shared, writable)

    def _merge_cells(
        self, key: str, rows: Rows, region: Region, shared: Region, writable: Region
    ) -> None:
        job = CellJob(
            structure=self._array.of(self._shaper).structure,
            chunk=regions.shape_of(region),
            shared=regions.shape_of(shared),
            writable=regions.shape_of(writable),
            other_wins=self._sides.prefer == self._other,
        )
        versions = zip(self._ordered(self._sides.trees), self._ordered(rows), strict=True)
        merged, location = self._cells.merge(key, job, list(versions))
        if merged.problem:
            detail = f"a chunk cannot be merged, as {merged.problem}"
            self._conflict_whole(key, rows, shared, detail)
            return
        self._decisions.merged[key] = location
        self.cut += [rows] if merged.is_cut else []
        if merged.conflict is not None:
            ends = zip(merged.conflict, region, strict=True)
            self._conflict(key, rows, tuple((a + at, b + at) for (a, b), (at, _) in ends), "")

    def _conflict_whole(self, key: str, rows: Rows, region: Region, detail: str) -> None:
        self._decisions.take(key, rows, self._sides.prefer or "target")
        self._conflict(key, rows, region, detail)

    def _conflict(self, key: str, rows: Rows, region: Region, detail: str) -> None:
        self._conflicts.setdefault(detail, []).append((region, key, _revision_in_target(rows) or 0))
