"""Finds the arrays and groups that some keys lie in."""

from collections.abc import Collection, Mapping

from zarrbase.catalog.read import changed_keys
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.read.trees import Tree
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes

type Nodes = Mapping[str, Stored]  # The row of each node's structure document, by its path.


def nodes_above(tree: Tree, wanted: Collection[str]) -> dict[str, Stored]:
    """Return the nodes above the keys, down to their arrays. It takes a query for each level."""
    found: dict[str, Stored] = {}
    shared = keys.common_folder(wanted)
    level = set(keys.lineage_of(shared) if wanted else ())
    folders, depth = set(map(keys.parent_of, wanted)), len(keys.ancestors_of(shared))
    while level:
        rows = changed_keys.rows_in(tree, [key for p in level for key in nodes.document_keys(p)])
        kinds = {key: row.kind for key, row in rows.items()}
        found |= {path: rows[own[0]] for path in level if (own := nodes.sources(path, kinds))}
        folders -= level
        folders = {folder for folder in folders if array_of(found, f"{folder}/") is None}
        depth += 1
        level = {"/".join(folder.split("/")[:depth]) for folder in folders}
    return found


def array_of(found: Nodes, key: str) -> str | None:
    """Return the path of the array among `found` that contains `key`, or None."""
    above = (path for path in keys.ancestors_of(key) if path in found)
    return next((path for path in above if found[path].kind == "array"), None)


def by_array(found: Nodes, wanted: Collection[str]) -> dict[str | None, list[str]]:
    """Group the keys by the array that contains them. Those in no array are listed under None."""
    groups: dict[str | None, list[str]] = {}
    array = None
    for key in sorted(wanted):
        if array is None or not key.startswith(keys.prefix_of(array)):
            array = array_of(found, key)
        groups.setdefault(array, []).append(key)
    return groups
