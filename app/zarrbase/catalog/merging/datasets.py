"""Keeps a merge from leaving a dataset that zarr or xarray cannot open.

That happens if a node comes back under a group that is gone, or if one side adds a variable while
the other appends to the rest.
"""

from collections.abc import Iterator
from dataclasses import replace

from zarrbase.catalog.merging.findings import Finding
from zarrbase.catalog.merging.planner import MergePlan
from zarrbase.catalog.merging.sides import Sides
from zarrbase.catalog.read import ancestors, stored_keys
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.versions import dimensions, moves
from zarrbase.catalog.write import copy_rows
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.values import jsontext


def lost_parents(then: Tree, now: Tree, path: str, top: str) -> Iterator[Finding]:
    """Yield a finding if what lies above `path`, up to `top`, is no longer as it was `then`."""
    before, after = (ancestors.nodes_above(tree, [path]) if path else {} for tree in (then, now))
    for parent in (parent for parent in keys.ancestors_of(path) if keys.is_within(parent, top)):
        old, new = before.get(parent), after.get(parent)
        is_lost = old and (new is None or new.identity != old.identity)
        if (node := new or old) and (is_lost or node.kind == "array"):
            detail = f"the group {parent or '/'} above it has been deleted, moved or replaced"
            yield Finding(path, "node", node.key, detail=detail)
            return


def uneven_lengths(sides: Sides, plan: MergePlan, top: str) -> Iterator[Finding]:
    """Yield a finding for each variable that the plan leaves out of line with its dataset.

    If a side is preferred, a new variable that is too short is grown instead, with its fill value.
    """
    _, source, target = sides.trees
    groups = {keys.parent_of(path) for path in plan.reshaped if path} - {*plan.folders}
    for group in sorted(group for group in groups if keys.is_within(group, top)):
        after, names = dimensions.misfits(target, source, group, plan.reshaped.__contains__)
        for name in names:
            lengths = {path: sizes[name] for path, sizes in after.items() if name in sizes}
            shortest, longest = min(lengths.values()), max(lengths.values())
            short = [path for path, length in lengths.items() if length < longest]
            # The caller may not be allowed to know of the variables outside the roots.
            for path in [*filter(sides.covers, short)] or filter(sides.covers, lengths):
                other = longest if path in short else shortest
                if (
                    sides.prefer
                    and path in short
                    and _grow(sides, plan, path, after[path] | {name: other})
                ):
                    after[path][name] = other
                else:
                    detail = (
                        f"its dimension {name} would be {lengths[path]} long, and {other} in others"
                    )
                    yield Finding(path, "dimension", detail=detail)


def _grow(sides: Sides, plan: MergePlan, path: str, sizes: dimensions.Sizes) -> bool:
    """Add a new variable's larger shape to the plan, and return whether that was possible."""
    is_coordinate = keys.name_of(path) in sizes
    if is_coordinate or path in plan.folders or moves.kind_of(sides.trees.base, path):
        return False
    tree = sides.trees.source if path in plan.reshaped else sides.trees.target
    rows = stored_keys.find(tree, nodes.document_keys(path)).values()
    row = max((row for row in rows if row.kind == "array"), key=lambda row: row.key)
    change = plan.documents.get(row.key) or copy_rows.change_for(row, tree, row.key)
    if not isinstance(old := change.value, Document) or len(sizes) != len(old.content["shape"]):
        return False
    if nodes.name_of(old.content.get("chunk_grid")) == "rectilinear":
        return False
    content = old.content | {"shape": list(sizes.values())}
    grown = replace(old, text=jsontext.dumps(content), content=content)
    plan.taken.pop(row.key, None)
    plan.documents[row.key] = replace(change, value=grown)
    return True
