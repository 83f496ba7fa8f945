"""Plans a three-way merge: what to write into the target, and which changes conflict."""

from dataclasses import dataclass, field

from zarrbase.blobs.packer import Location
from zarrbase.catalog.merging import arrays
from zarrbase.catalog.merging.arrays import Decisions
from zarrbase.catalog.merging.cells import CellMerges
from zarrbase.catalog.merging.findings import Finding
from zarrbase.catalog.merging.sides import Rows, Sides, Three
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

    @property
    def has_writes(self) -> bool:
        return bool(self.folders or self.taken or self.merged or self.documents)


def plan(sides: Sides, cells: CellMerges) -> MergePlan:
    """Plan a merge. Its cost follows the source's changes. Raises NeedsDecoding."""
    return _Planner(sides, cells).run()


class _Planner:
    def __init__(self, sides: Sides, cells: CellMerges) -> None:
        self._sides, self._cells, self._plan = sides, cells, MergePlan()
        self._incoming = sides.incoming()  # The keys that have not been settled with their nodes.
        self._nodes = Three(*(ancestors.nodes_above(tree, self._incoming) for tree in sides.trees))

    def run(self) -> MergePlan:
        sides, settled = self._sides, set[str]()
        for path in sorted({path for found in self._nodes for path in found}):
            is_open = sides.covers(path) and settled.isdisjoint(keys.lineage_of(path))
            if is_open and not self._is_one_node(path):
                self._settle_node(path)
                settled.add(path)
        present = changed_keys.rows_in(sides.trees.target, self._incoming)
        for array, own in ancestors.by_array(self._nodes.source, self._incoming).items():
            self._merge_keys(array, {k: Three(*self._incoming[k], present.get(k)) for k in own})
        return self._plan

    def _node_rows(self, path: str) -> Rows:
        return Three(*(found.get(path) for found in self._nodes))

    def _is_one_node(self, path: str) -> bool:
        """Whether the sides agree on what is at `path`, so that its keys merge one by one."""
        sides, rows = self._sides, self._node_rows(path)
        base, source, target = map(_identity, rows)
        if base == source == target or (source is None and target is None):
            return True
        if base is not None:
            return False
        if rows.source and rows.target:  # Both created it.
            ours, theirs = (
                rows.source.document(sides.trees.source),
                rows.target.document(sides.trees.target),
            )
            is_twin = ours.key == theirs.key and spelling(ours.structure) == spelling(
                theirs.structure
            )
            return is_twin and (sides.joins_twins or source == target)
        # A new group can share its folder with whatever the other side has put there.
        is_group = any(row and row.kind == "group" for row in rows)
        return is_group or (target is None and not sides.concurrent(path))

    def _settle_node(self, path: str) -> None:
        """Take all of a node that a side created, deleted or replaced from one of the sides."""
        sides, rows = self._sides, self._node_rows(path)
        for key in sides.incoming(path):
            del self._incoming[key]
        if _identity(rows.source) == _identity(rows.target) and sides.agree_on(path):
            return
        finding = self._node_conflict(path, rows)
        self._plan.findings += [finding] if finding else []
        if finding is None or sides.prefer == "source":
            self._plan.folders.append(path)
            self._plan.reshaped.add(path)

    def _node_conflict(self, path: str, rows: Rows) -> Finding | None:
        """Return what the target has done to a node that the source would replace, if anything."""
        if _identity(rows.base) != _identity(rows.target) and (node := rows.target or rows.base):
            fate = (
                "deleted or moved"
                if not rows.target
                else "replaced"
                if rows.base
                else "created anew"
            )
            return Finding(path, "node", node.key, detail=f"it has been {fate}")
        if not (others := self._sides.concurrent(path)):
            return None
        revision, key = max((new.revision if new else 0, key) for key, (_, new) in others.items())
        detail = (
            f"it would be {'deleted or replaced' if rows.base else 'added'}, but {key} has changed"
        )
        return Finding(path, "node", key, revision=revision or None, detail=detail)

    def _merge_keys(self, array: str | None, rows: dict[str, Rows]) -> None:
        """Merge the changed keys of one array, or those that lie in none."""
        documents = {key: own for key, own in rows.items() if _is_mergeable(own)}
        values = {key: own for key, own in rows.items() if key not in documents}
        node = Three(None, None, None) if array is None else self._node_rows(array)
        if node.source and node.target:
            versions = self._documents(node.source.key, node)
            versions = versions if node.base else versions._replace(base=versions.source)
            decisions = arrays.merge(self._sides, self._cells, versions, values)
            if decisions.shaper == "source":
                documents[node.source.key] = node  # Even if only the target has changed it.
        else:
            decisions = Decisions("source" if node.source else "target")
            for key, own in values.items():
                decisions.merge_whole(key, own, self._sides.prefer)
        for key, own in documents.items():
            self._merge_document(key, own, decisions)
        if array is not None and decisions.shaper == "source":
            self._plan.reshaped.add(array)
        self._plan.taken |= decisions.taken
        self._plan.merged |= decisions.merged
        self._plan.findings += decisions.findings

    def _documents(self, key: str, rows: Rows) -> Three[Document]:
        """Load the three versions of a document. An absent one is empty."""
        pairs = zip(rows, self._sides.trees, strict=True)
        return Three(
            *(row.document(tree) if row else Document(key, "{}", {}) for row, tree in pairs)
        )

    def _merge_document(self, key: str, rows: Rows, decisions: Decisions) -> None:
        """Merge a document's attributes. An array's structure is that of `decisions.shaper`."""
        base, source, target = self._documents(key, rows)
        has_source_structure = source.kind and (decisions.shaper == "source" or not rows.target)
        kept = source if has_source_structure else target
        if is_same(rows.base, rows.target) and kept.structure_text == source.structure_text:
            decisions.take(key, rows, "source")
            return
        ours, theirs = source.attributes, target.attributes
        differing = set(changed_names(ours, theirs))
        names = [name for name in changed_names(base.attributes, ours) if name in differing]
        both = set(changed_names(base.attributes, theirs)).intersection(names)
        path = keys.parent_of(key)
        decisions.findings += (Finding(path, "attribute", key, name) for name in sorted(both))
        names = [name for name in names if self._sides.prefer == "source" or name not in both]
        if names or kept.structure_text != target.structure_text:
            merged = theirs.patched(ours.only(names), [n for n in names if n not in ours.plain])
            identity = rows.target.identity if rows.target else None
            self._plan.documents[key] = Change(key, kept.replacing(merged), identity=identity)


def _identity(node: Stored | None) -> tuple[str | None, int | None] | None:
    return (node.kind, node.identity) if node else None


def _is_mergeable(rows: Rows) -> bool:
    """Whether these are versions of a node's document or of a v2 node's attributes."""
    present = [row for row in rows if row]
    if keys.name_of(present[0].key) == keys.ZATTRS:
        return all(row.is_document for row in present)
    is_deleted = rows.source is None or (rows.base is not None and rows.target is None)
    return all(row.kind for row in present) and not is_deleted
