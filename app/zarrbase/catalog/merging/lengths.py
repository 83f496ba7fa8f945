"""Keeps a merge from leaving a dataset whose variables differ in length, which xarray cannot open.

That happens when one side adds a variable while the other appends to the rest.
"""

from dataclasses import replace

from zarrbase.catalog.merging.planner import MergePlan
from zarrbase.catalog.merging.sides import Finding, Sides
from zarrbase.catalog.read import stored_keys
from zarrbase.catalog.versions import dimensions
from zarrbase.catalog.write import copy_rows
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.values import jsontext


def even_out(sides: Sides, plan: MergePlan) -> list[Finding]:
    """Find the variables that the plan leaves too short, and return those that stay so.

    If a side is preferred, they are grown to the length of the longest, with their fill value.
    """
    findings = []
    groups = {keys.parent_of(path) for path in plan.reshaped if path} - plan.reshaped
    for group in sorted(group for group in groups if keys.is_within(group, sides.top)):
        after, names = dimensions.misfits(
            sides.target, sides.source, group, plan.reshaped.__contains__
        )
        longest = {name: max(sizes.get(name, 0) for sizes in after.values()) for name in names}
        for path, sizes in after.items():
            short = {name: end for name, end in longest.items() if sizes.get(name, end) < end}
            if short and not (sides.prefer and _grow(sides, plan, path, sizes | short)):
                detail = ", ".join(
                    f"{n} would be {sizes[n]} long, and {short[n]} in others" for n in short
                )
                findings.append(Finding(path, "dimension", detail=f"its dimension {detail}"))
    return findings


def _grow(sides: Sides, plan: MergePlan, path: str, sizes: dimensions.Sizes) -> bool:
    """Add an array's new shape to the plan, and return whether that was possible."""
    tree = sides.source if path in plan.reshaped else sides.target
    rows = stored_keys.find(tree, nodes.document_keys(path)).values()
    row = max((row for row in rows if row.kind == "array"), key=lambda row: row.key)
    if row.key in plan.taken:
        tree, row = sides.source, plan.taken[row.key] or row
    change = plan.documents.get(row.key) or copy_rows.change_for(row, tree, row.key)
    if not isinstance(old := change.value, Document) or path in plan.folders:
        return False
    is_rectilinear = nodes.name_of(old.content.get("chunk_grid")) == "rectilinear"
    if is_rectilinear or len(sizes) != len(old.content["shape"]):
        return False
    content = old.content | {"shape": list(sizes.values())}
    grown = replace(old, text=jsontext.dumps(content), content=content)
    plan.taken.pop(row.key, None)
    plan.documents[row.key] = replace(change, value=grown)
    return True
