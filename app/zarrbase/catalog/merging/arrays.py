"""Merges the shape and the chunks of an array that both sides have."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from zarrbase.blobs.packer import Location
from zarrbase.catalog.merging.cells import Cells
from zarrbase.catalog.merging.sides import Finding, Side, Sides
from zarrbase.catalog.read.changed_keys import is_same
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.formats import keys
from zarrbase.formats.metadata import regions
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.regions import Grid, Region, clipped
from zarrbase.formats.wire.cell_merges import CellJob

type Rows = tuple[Stored | None, Stored | None, Stored | None]  # In the base, source and target.


@dataclass(slots=True)
class Values:
    """How the keys that are not documents are merged.

    The `taken` keys get the source's rows, and the `merged` keys get new bytes or none. An array
    has the shape of the side `keeper`.
    """

    keeper: Side = "target"
    taken: dict[str, Stored | None] = field(default_factory=dict)
    merged: dict[str, Location | None] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def take(self, key: str, rows: Rows, side: Side) -> None:
        if side == "source" and not is_same(rows[1], rows[2]):
            self.taken[key] = rows[1]

    def merge_whole(self, key: str, rows: Rows, prefer: Side | None) -> None:
        """Merge a value that has no parts."""
        base, source, target = rows
        if is_same(base, target) or prefer == "source":
            self.take(key, rows, "target" if is_same(base, source) else "source")
        elif not (is_same(base, source) or is_same(source, target)):
            self.findings.append(
                Finding(key, "key", key, revision=target.revision if target else None)
            )


def rows_of(
    sides: Sides, wanted: Collection[str], present: Mapping[str, Stored]
) -> dict[str, Rows]:
    """Return the rows of changed keys. `present` has the target's rows for the incoming ones."""
    found: dict[str, Rows] = {}
    for key in wanted:
        if key in sides.incoming:
            found[key] = (*sides.incoming[key], present.get(key))
        else:
            base, target = sides.concurrent[key]
            found[key] = base, base, target
    return found


def merge(sides: Sides, cells: Cells, versions: list[Document], rows: dict[str, Rows]) -> Values:
    """Merge the array whose documents in the base, source and target are `versions`."""
    path = keys.parent_of(key := versions[0].key)
    base, source, target = map(_extent, versions)
    keeper: Side = "target" if source == base else "source"
    if keeper == "source":
        # Where the target wrote, the source's new shape may need the source's chunk or cut it off.
        others = [k for k in sides.concurrent_in(path) if not keys.is_metadata_key(k)]
        rows = rows_of(sides, [k for k in others if k not in rows], {}) | rows
    # The same new shape conflicts too: two appends of one length would fill the same cells.
    is_conflict = base not in (source, target) and not sides.agree_on(path)
    if not is_conflict:
        chunks = _Chunks(sides, cells, versions, keeper)
        if (values := chunks.merge(rows)) and not chunks.is_cut:
            return values
    values = _Chunks(sides, cells, versions, sides.prefer or "target").merge(rows)
    detail = (
        "both sides resized it" if is_conflict else "one side cut off cells that the other wrote"
    )
    written = max((row.revision for _, _, row in rows.values() if row), default=None)
    revision = written if target == base else None
    values.findings.append(Finding(path, "shape", key, revision=revision, detail=detail))
    return values


def _extent(array: Document) -> tuple[Any, Any]:
    return array.content.get("shape"), array.content.get("chunk_grid")


class _Chunks:
    """Merges chunks on the condition that the array gets the shape of the side `keeper`.

    Cells that all three versions have are merged three ways. The rest are the keeper's.
    """

    def __init__(self, sides: Sides, cells: Cells, versions: list[Document], keeper: Side) -> None:
        self._sides, self._cells, self._values = sides, cells, Values(keeper)
        self._other: Side = "target" if keeper == "source" else "source"
        self._order = (0, 1, 2) if keeper == "source" else (0, 2, 1)  # Base, kept and other.
        self._path = keys.parent_of(versions[0].key)
        self._structure = versions[self._order[1]].structure
        self._is_resized = any(_extent(each) != _extent(versions[0]) for each in versions)
        self._has_one_shape = _extent(versions[1]) == _extent(versions[2])
        grids = (Grid.of(versions[n], self._path) for n in self._order)
        self._grids = [grid for grid in grids if grid]
        self._conflicts: dict[str, list[tuple[Region, str, int]]] = {}  # By their detail.
        self.is_cut = False

    def merge(self, rows: dict[str, Rows]) -> Values:
        is_known = len(self._grids) == 3 and len({len(grid.shape) for grid in self._grids}) == 1
        for key, own in rows.items():
            base, kept, other = (own[n] for n in self._order)
            if is_same(other, base) or (is_same(other, kept) and self._has_one_shape):
                self._values.take(key, own, self._values.keeper)
            elif is_same(kept, base) and not self._is_resized:
                self._values.take(key, own, self._other)
            elif is_known and (region := self._grids[1].cells_of(key)) is not None:
                self._merge_chunk(key, own, region)
            else:
                self._values.merge_whole(key, own, self._sides.prefer)
        for detail, found in self._conflicts.items():
            _, key, revision = max(found, key=lambda each: each[2])
            cells = regions.joined(region for region, _, _ in found)
            finding = Finding(self._path, "cells", key, None, cells, revision or None, detail)
            self._values.findings.append(finding)
        return self._values

    def _merge_chunk(self, key: str, rows: Rows, region: Region) -> None:
        """Merge a chunk that the other side changed."""
        base, kept, other = (grid.shape for grid in self._grids)
        reach = clipped(region, list(map(min, base, other, strict=True)))
        shared = reach if reach is None else clipped(reach, kept)
        if shared is None:
            self.is_cut |= reach is not None
            self._values.take(key, rows, self._values.keeper)
        elif any(grid.cells_of(key) != region for grid in self._grids):
            self._conflict(key, rows, shared, "the two sides have different chunks there")
        elif is_same(rows[self._order[1]], rows[0]) and (
            shared == clipped(region, base) == clipped(region, other)
        ):
            self._values.take(key, rows, self._other)
        else:
            self._merge_cells(key, rows, [region, shared, reach or shared])

    def _merge_cells(self, key: str, rows: Rows, parts: list[Region]) -> None:
        sides = self._sides
        chunk, shared, reach = (tuple(stop - start for start, stop in part) for part in parts)
        job = CellJob(
            self._structure, None, None, None, chunk, shared, reach, sides.prefer == self._other
        )
        versions = list(zip((sides.base, sides.source, sides.target), rows, strict=True))
        merged, location = self._cells.merge(key, job, [versions[n] for n in self._order])
        if merged.problem:
            self._conflict(key, rows, parts[1], f"a chunk cannot be merged, as {merged.problem}")
            return
        self._values.merged[key] = location
        self.is_cut |= merged.is_cut
        if merged.conflict is not None:
            ends = zip(merged.conflict, parts[0], strict=True)
            self._note(key, rows, tuple((a + at, b + at) for (a, b), (at, _) in ends), "")

    def _conflict(self, key: str, rows: Rows, region: Region, detail: str) -> None:
        """Treat a whole chunk as one conflict."""
        self._values.take(key, rows, self._sides.prefer or "target")
        self._note(key, rows, region, detail)

    def _note(self, key: str, rows: Rows, region: Region, detail: str) -> None:
        revision = rows[2].revision if rows[2] else 0
        self._conflicts.setdefault(detail, []).append((region, key, revision))
