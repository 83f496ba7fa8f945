"""Has the cells of a chunk merged when both sides changed it, and stores the result."""

from collections.abc import Sequence
from dataclasses import replace

from zarrbase import limits
from zarrbase.blobs.packer import Location, Packer
from zarrbase.blobs.reader import Part
from zarrbase.catalog import large_documents
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read import key_values
from zarrbase.catalog.read.stored_keys import Stored, locations_in
from zarrbase.catalog.read.trees import Tree
from zarrbase.formats.wire.cell_merges import CellJob, CellMerger, MergedCells


class NeedsDecoding(Exception):
    """The merge has reached a chunk that must be decoded, which is too slow to do under a lock."""


class CellMerges:
    """Merges chunks for one request, and remembers the results for its next attempt."""

    def __init__(self, catalog: Catalog, merger: CellMerger) -> None:
        self._catalog, self._merger = catalog, merger
        self.packer = Packer(catalog.storage)
        self.may_decode = False
        self._known: dict[str, tuple[MergedCells, Location | None]] = {}

    def merge(
        self, key: str, job: CellJob, versions: Sequence[tuple[Tree, Stored | None]]
    ) -> tuple[MergedCells, Location | None]:
        """Merge the base, kept and other versions of a chunk, whose bytes `job` still lacks.

        The location is valid after `packer.finish`. Raises NeedsDecoding.
        """
        name = repr((key, job, [row and row.checksum for _, row in versions]))
        if name not in self._known:
            if not self.may_decode:
                raise NeedsDecoding
            self._known[name] = self._merged(key, job, versions)
        return self._known[name]

    def _merged(
        self, key: str, job: CellJob, versions: Sequence[tuple[Tree, Stored | None]]
    ) -> tuple[MergedCells, Location | None]:
        if any(row and row.size > limits.MERGED_CHUNK_BYTES for _, row in versions):
            return MergedCells(problem=f"it is over {limits.MERGED_CHUNK_BYTES:,} bytes"), None
        base, kept, other = (self._read(tree, key) if row else None for tree, row in versions)
        merged = self._merger(replace(job, base=base, kept=kept, other=other))
        if merged.data is None:
            return merged, None
        large_documents.keep_here()
        self.packer.expect(len(merged.data))
        self.packer.write(memoryview(merged.data))
        return replace(merged, data=None), self.packer.end_value()

    def _read(self, tree: Tree, key: str) -> bytes | None:
        if (at := locations_in(tree, [key]).get(key)) is None:
            return None  # Deleted meanwhile. The attempt under the lock then sees other rows.
        rounds = key_values.read(self._catalog, [Part(key, at, range(at.size))])
        return b"".join(piece for pieces in rounds for piece in pieces)
