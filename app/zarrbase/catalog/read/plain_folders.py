"""Shows a guest each plain folder as a group, since plain Zarr can open nothing else."""

import sqlalchemy as sa

from zarrbase.catalog.db.database import bounds_of
from zarrbase.catalog.read import ancestors, listings, trees
from zarrbase.catalog.read.trees import Sources, Tree
from zarrbase.formats import keys


def _first_node(sources: Sources) -> sa.ClauseElement:
    def is_node(table: sa.Table) -> trees.Condition:
        return trees.is_document_inside(table) & table.c.kind.is_not(None)

    return sa.select(trees.first_of(sources, ["key"], is_node, trees.ONE))


def group_key(tree: Tree, path: str) -> str | None:
    """Return the key at which a plain folder appears as a group, or None if it is no such folder.

    The group has the Zarr format of the first node below it.
    """
    inside = keys.prefix_of(path)
    above = ancestors.nodes_above(tree, [inside])
    if (
        path in above
        or ancestors.array_of(above, inside) is not None
        or listings.is_empty(tree, path)
    ):
        return None
    first = [keys.name_of(key) for (key,) in tree.rows(_first_node, **bounds_of(path))]
    return inside + (keys.ZARR_JSON if first in ([], [keys.ZARR_JSON]) else keys.ZGROUP)
