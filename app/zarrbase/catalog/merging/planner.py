"""Plans a three-way merge: what to write into the target, and which changes conflict."""

from dataclasses import dataclass, field

from zarrbase.blobs.packer import Location
from zarrbase.catalog.merging import arrays
from zarrbase.catalog.merging.arrays import Rows, Values
from zarrbase.catalog.merging.cells import Cells
from zarrbase.catalog.merging.sides import Finding, Side, Sides
from zarrbase.catalog.read import ancestors, changed_keys
from zarrbase.catalog.read.changed_keys import is_same
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.write.changes import Change
from zarrbase.formats import keys
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.rewrites import changed_names, spelling


@dataclass(slots=True)
class MergePlan:
    """What a merge writes into the target, and the conflicts that it found or settled.

    The `folders` and the `taken` keys become as they are in the source. The `merged` keys get new
    bytes or none. `reshaped` lists the arrays that have the source's shape, or its absence.
    """

    folders: list[str] = field(default_factory=list)
    taken: dict[str, Stored | None] = field(default_factory=dict)
    merged: dict[str, Location | None] = field(default_factory=dict)
    documents: dict[str, Change] = field(default_factory=dict)
    reshaped: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)


def plan(sides: Sides, cells: Cells) -> MergePlan:
    """Plan a merge. Its cost follows the source's changes. Raises NeedsDecoding."""
    return _Planner(sides, cells).run()


class _Planner:
    def __init__(self, sides: Sides, cells: Cells) -> None:
        self._sides, self._cells, self._plan = sides, cells, MergePlan()
        self._trees = sides.base, sides.source, sides.target
        self._nodes = [ancestors.nodes_above(tree, sides.incoming) for tree in self._trees]

    def run(self) -> MergePlan:
        sides, settled = self._sides, set[str]()
        for path in sorted({path for found in self._nodes for path in found}):
            is_open = keys.is_within(path, sides.top) and settled.isdisjoint(keys.lineage_of(path))
            if is_open and self._settles(path):
                settled.add(path)
        wanted = sides.incoming.keys() - {k for path in settled for k in sides.incoming_in(path)}
        rows = arrays.rows_of(sides, wanted, changed_keys.rows_in(sides.target, wanted))
        for array, own in ancestors.by_array(self._nodes[1], wanted).items():
            plain = {key: rows[key] for key in own if not _is_mergeable(rows[key])}
            values = self._values(array, plain)
            for key in (key for key in own if key not in plain):
                self._merge_document(key, rows[key], values)
            self._plan.taken |= values.taken
            self._plan.merged |= values.merged
            self._plan.findings += values.findings
        return self._plan

    def _settles(self, path: str) -> bool:
        """Deal with a node that a side created, deleted or replaced.

        Returns whether that has settled everything under it. If not, its keys are merged one by
        one.
        """
        sides, rows = self._sides, [found.get(path) for found in self._nodes]
        base, source, target = (row and (row.kind, row.identity) for row in rows)
        if base == source == target or source is target is None:
            return False
        if sides.agree_on(path):
            return True
        if base is None and self._can_join(path, rows[1], rows[2]):
            self._plan.reshaped.update(() if target else [path])
            return False
        if base != target or (others := sides.concurrent_in(path)):
            self._plan.findings.append(self._finding(path, rows, [] if base != target else others))
            if sides.prefer != "source":
                return True
        self._plan.folders.append(path)
        self._plan.reshaped.add(path)
        return True

    def _can_join(self, path: str, source: Stored | None, target: Stored | None) -> bool:
        """Whether a new node can share its folder with what the other side has put there."""
        sides = self._sides
        if source is None or target is None:
            is_group = any(row and row.kind == "group" for row in (source, target))
            return is_group or (target is None and not sides.concurrent_in(path))
        ours, theirs = source.document(sides.source), target.document(sides.target)
        is_alike = source.key == target.key and spelling(ours.structure) == spelling(
            theirs.structure
        )
        return is_alike and (sides.joins or source.identity == target.identity)

    def _finding(self, path: str, rows: list[Stored | None], others: list[str]) -> Finding:
        """Describe a conflict over a whole node. `others` are the keys that the target changed."""
        base, _, target = rows
        if others:
            later = [(row.revision, k) for k in others if (row := self._sides.concurrent[k][1])]
            revision, key = max(later, default=(None, others[0]))
            verb = "added" if base is None else "deleted or replaced"
            detail = f"it would be {verb}, but {key} has changed"
            return Finding(path, "node", key, revision=revision, detail=detail)
        fate = "created anew" if base is None else "replaced" if target else "deleted or moved"
        node = target or base
        return Finding(path, "node", node.key if node else None, detail=f"it has been {fate}")

    def _values(self, array: str | None, rows: dict[str, Rows]) -> Values:
        nodes = [None if array is None else found.get(array) for found in self._nodes]
        if array is not None and (source := nodes[1]) and (target := nodes[2]):
            versions = [source.document(self._trees[1]), target.document(self._trees[2])]
            base = nodes[0].document(self._trees[0]) if nodes[0] else versions[0]
            values = arrays.merge(self._sides, self._cells, [base, *versions], rows)
            self._plan.reshaped.update([array] if values.keeper == "source" else ())
            return values
        values = Values()
        for key, own in rows.items():
            values.merge_whole(key, own, self._sides.prefer)
        return values

    def _merge_document(self, key: str, rows: Rows, values: Values) -> None:
        """Merge a document's attributes. Its structure is that of the side `values.keeper`."""
        base, source, target = (
            row.document(tree) if row else Document(key, "{}", {})
            for row, tree in zip(rows, self._trees, strict=True)
        )
        is_new = rows[2] is None and bool(source.kind)
        kept = source if (values.keeper == "source" and source.kind) or is_new else target
        if is_same(rows[0], rows[2]) and kept.structure_text == source.structure_text:
            values.take(key, rows, "source")
            return
        ours, theirs = source.attributes, target.attributes
        differing = set(changed_names(ours, theirs))
        names = [name for name in changed_names(base.attributes, ours) if name in differing]
        both = set(changed_names(base.attributes, theirs)).intersection(names)
        path = keys.parent_of(key)
        values.findings += (Finding(path, "attribute", key, name) for name in sorted(both))
        prefer: Side | None = self._sides.prefer
        names = [name for name in names if prefer == "source" or name not in both]
        if names or kept is not target:
            merged = theirs.patched(ours.only(names), [n for n in names if n not in ours.plain])
            identity = rows[2].identity if rows[2] else None
            self._plan.documents[key] = Change(key, kept.replacing(merged), identity=identity)


def _is_mergeable(rows: Rows) -> bool:
    """Whether these are versions of a node's document or of a v2 node's attributes."""
    present = [row for row in rows if row]
    if keys.name_of(present[0].key) == keys.ZATTRS:
        return all(row.is_document for row in present)
    return all(row.kind for row in present) and rows[1] is not None and bool(rows[2] or not rows[0])
