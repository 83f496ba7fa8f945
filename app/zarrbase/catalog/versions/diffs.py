"""Describes the differences between two versions of a folder, without reading any chunk."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from zarrbase.catalog.db.database import Connection, Database
from zarrbase.catalog.read import ancestors, changed_keys, scopes, trees
from zarrbase.catalog.read.changed_keys import Pair
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.read.trees import Tree
from zarrbase.errors import CorruptionError, InvalidError
from zarrbase.formats import keys, versions
from zarrbase.formats.metadata import differences, regions
from zarrbase.formats.metadata.differences import DocumentVersion, change
from zarrbase.formats.metadata.regions import Grid
from zarrbase.values import jsontext

type Change = dict[str, Any]


def compare(database: Database, scope: Scope, path: str, old: str | None) -> list[str]:
    """List the changes under `path` from the version `old` to the scope's, each as JSON text.

    On a branch, `old` is by default the branch's base. A tag, or a version from before the branch
    began, is one of the main line.
    """
    (rights := scope.user.rights).require_member("comparing versions")
    roots = rights.roots(path := keys.clean_path(path))
    with database.read() as connection:
        after = scopes.version_of(connection, scope, path)
        before = _old_tree(connection, replace(scope, as_of=old), path, after)
        found = between(before, after, roots)
        for root in roots:
            scopes.check_whole(before, root)
            scopes.check_whole(after, root)
    return [jsontext.strict(jsontext.dumps(each)) for each in found]


def _old_tree(connection: Connection, scope: Scope, path: str, after: Tree) -> Tree:
    if scope.as_of is None and after.branch is None:
        raise InvalidError("give the version to compare with, or a branch to compare with its base")
    if scope.as_of is None:
        return trees.past(connection, changed_keys.base_of(after))
    main = scopes.version_of(connection, replace(scope, branch=None), path)
    is_tag = isinstance(versions.parse(scope.as_of), str)
    if after.branch is None or is_tag or main.revision < after.branch:
        return main
    return scopes.version_of(connection, scope, path)


def between(
    old: Tree,
    new: Tree,
    roots: list[str],
    with_rewrites: bool = False,
    thinned: Mapping[str, int] | None = None,
) -> list[Change]:
    """Return the changes under `roots`, in the order of their paths.

    `thinned` names the arrays whose shape in `new` is no longer kept, each with the next revision
    whose shape is.
    """
    pairs: dict[str, Pair] = {}
    for root in roots:
        pairs |= changed_keys.between(old, new, root, with_rewrites)
    found, pairs = _follow_moves(pairs)
    documents = {key for key, pair in pairs.items() if any(row and row.is_document for row in pair)}
    found += _of_documents(old, new, {key: pairs[key] for key in documents})
    lost = {keys.parent_of(k) for k in documents if _is_lost_array(*pairs[k])}
    values = {
        key: row
        for key, (_, row) in pairs.items()
        if key not in documents and (row or not lost or lost.isdisjoint(keys.ancestors_of(key)))
    }
    found += _of_values(new, values, thinned or {})
    return sorted(({"regions": None} | each for each in found), key=lambda each: each["path"])


def _is_lost_array(old: Stored | None, new: Stored | None) -> bool:
    return bool(old and old.kind == "array" and old.identity != (new and new.identity))


def _follow_moves(pairs: dict[str, Pair]) -> tuple[list[Change], dict[str, Pair]]:
    """Find the nodes that have moved, and pair their old rows with those at their new paths."""
    came = {new.identity: k for k, (old, new) in pairs.items() if new and new.kind and not old}
    goals = {
        keys.parent_of(key): keys.parent_of(came.pop(old.identity))
        for key, (old, new) in pairs.items()
        if old and old.kind and old.identity in came and old.identity != (new and new.identity)
    }
    if not goals:
        return [], pairs

    def followed(key: str) -> str:
        start = next((p for p in reversed(keys.ancestors_of(key)) if p in goals), None)
        return key if start is None else keys.join(goals[start], key[len(keys.prefix_of(start)) :])

    before = {followed(key): old for key, (old, _) in pairs.items() if old}
    after = {key: new for key, (_, new) in pairs.items() if new}
    moved = [
        change(goal, "moved", None, {"value": start}, {"value": goal})
        for start, goal in goals.items()
        if followed(start) != goal  # Otherwise it went along with a group above it.
    ]
    rows = ((key, before.get(key), after.get(key)) for key in before.keys() | after.keys())
    return moved, {key: (a, b) for key, a, b in rows if not changed_keys.is_same(a, b)}


def _of_documents(old: Tree, new: Tree, pairs: dict[str, Pair]) -> Iterator[Change]:
    def version(row: Stored | None, tree: Tree) -> DocumentVersion | None:
        is_document = row and row.is_document
        return DocumentVersion(row.document(tree), row.identity) if row and is_document else None

    by_node: dict[str, list[str]] = {}
    for key in pairs:
        by_node.setdefault(keys.parent_of(key), []).append(key)
    for path, own in by_node.items():
        try:
            sides = {key: (version(pairs[key][0], old), version(pairs[key][1], new)) for key in own}
        except CorruptionError:
            yield change(path, "replaced", None, None, None)  # As when a damaged one is repaired.
        else:
            yield from differences.between(sides, True)


def _of_values(
    tree: Tree, values: dict[str, Stored | None], thinned: Mapping[str, int]
) -> Iterator[Change]:
    """Yield the regions that were written in each array, and a change for any other key."""
    found = ancestors.nodes_above(tree, values)
    shown = {path: tree.at(revision) for path, revision in thinned.items() if path in found}
    for path, later in shown.items():
        found |= ancestors.nodes_above(later, [keys.prefix_of(path)])
    for array, own in ancestors.by_array(found, values).items():
        grid, cells = None if array is None else _grid(shown.get(array, tree), found[array]), []
        for key in own:
            if grid and (region := grid.cells_of(key)) is not None:
                cells.append(regions.clipped(region, grid.shape))
            else:
                yield change(key, "written" if values[key] else "deleted", None, None, None)
        if grid and (written := regions.joined(each for each in cells if each is not None)):
            yield change(grid.path, "written", None, None, None) | {"regions": written}


def _grid(tree: Tree, array: Stored) -> Grid | None:
    try:
        return Grid.of(array.document(tree), keys.parent_of(array.key))
    except CorruptionError:
        return None
