"""Finds the present data that a restore must move to the trash, and who wrote it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import sqlalchemy as sa

from zarrbase.catalog.db.database import bounds_of
from zarrbase.catalog.db.schema import entries, past_entries, revisions, users
from zarrbase.catalog.read import listings, stored_keys, trees
from zarrbase.catalog.read.trees import Sources, Tree
from zarrbase.catalog.versions import dimensions
from zarrbase.errors import CorruptionError
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.wire.reports import Displaced

type KeyRange = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Displacement:
    """How a restore treats the present data.

    `displaced` folders go to the trash first, and `untouched` key ranges stay as they are.
    `bare_groups` contain only other groups: the old groups replace them, and their children stay.
    """

    displaced: list[str]
    untouched: list[KeyRange] = field(default_factory=list)
    bare_groups: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _NodeIdentity:
    kind: str
    identity: int | None


def _nodes(sources: Sources) -> sa.ClauseElement:
    def is_node(table: sa.Table) -> trees.Condition:
        return trees.is_document_inside(table) & table.c.kind.is_not(None)

    found = trees.rows_of(sources, ["key", "kind", "identity"], is_node)
    return sa.select(found).order_by(found.c.key)


def _authors(sources: Sources) -> sa.ClauseElement:
    written = sa.select(trees.rows_of(sources, ["revision"], trees.is_inside))
    writers = sa.select(revisions.c.author_id).where(revisions.c.id.in_(written))
    return sa.select(users.c.name).where(users.c.id.in_(writers))


_ARRIVALS = sa.select(revisions.c.path).where(
    revisions.c.id > trees.AS_OF, revisions.c.action.is_not(None), revisions.c.source.is_not(None)
)
# The keys whose bytes at `as_of` differ from their present bytes.
_CHANGED = (
    sa.select(entries.c.key)
    .join_from(entries, past_entries, past_entries.c.key == entries.c.key)
    .where(*trees.REPLACED.conditions, entries.c.checksum != past_entries.c.checksum)
    .where(trees.is_inside(entries), trees.is_inside(past_entries))
    .where(entries.c.text.is_(None) | past_entries.c.text.is_(None))
)


def for_return(now: Tree, then: Tree, path: str) -> Displacement:
    """Plan a return of `path` to its exact earlier state: every node made since is displaced."""
    new = _nodes_in(now, path)
    return Displacement(_topmost(new.keys() - _same(then, _nodes_in(then, path), new)))


def for_undo(now: Tree, then: Tree, path: str) -> Displacement:
    """Plan the undoing of a deletion: only what would mix with the deleted data is displaced.

    Nodes that have already been restored stay as they are now.
    """
    if listings.is_empty(now, path):
        return Displacement([])
    old, new = _nodes_in(then, path), _nodes_in(now, path)
    back = {folder: new[folder].kind for folder in _same(then, old, new)}
    displaced = {*_nodes_in_the_way(now, then, old, new, back)}
    untouched: list[KeyRange] = []
    for folder, kind in back.items():
        whole = [(keys.prefix_of(folder), bounds_of(folder)["high"])]
        untouched += whole if kind == "array" else map(_only, nodes.document_keys(folder))
    settled = displaced | {folder for folder, kind in back.items() if kind == "array"}
    in_use = {above for folder in back for above in keys.lineage_of(folder)}
    for (key,) in then.connection.run(_CHANGED, **then.parameters, **bounds_of(path)):
        if settled.isdisjoint(keys.ancestors_of(key)):
            if keys.parent_of(key) in in_use:
                untouched.append(_only(key))
            else:
                displaced.add(keys.parent_of(key))

    def stays(folder: str) -> bool:
        return displaced.isdisjoint(keys.lineage_of(folder))

    replaced = (folder for folder in new if folder in old and folder not in back)
    for group in {keys.parent_of(folder) for folder in old.keys() - back.keys()} & back.keys():
        if stays(group):
            dimensions.check(now, then, group, lambda each: each in old and each not in back)
    untouched = [each for each in untouched if stays(keys.parent_of(each[0]))]
    return Displacement(_topmost(displaced), untouched, list(filter(stays, replaced)))


def describe(tree: Tree, path: str) -> Displaced:
    usage = listings.usage_in(tree, path)
    authors = sorted(name for (name,) in tree.rows(_authors, **bounds_of(path)))
    return Displaced(path, authors, usage.keys, usage.bytes)


def _same(then: Tree, old: dict[str, _NodeIdentity], new: dict[str, _NodeIdentity]) -> set[str]:
    """Return the paths that hold the same node now as they did then.

    A copy has its original's identity, so anything copied or moved here since is counted as new.
    """
    arrived = {target for (target,) in then.connection.rows(_ARRIVALS, **then.parameters)}
    alike = (folder for folder, node in new.items() if old.get(folder) == node)
    return {folder for folder in alike if arrived.isdisjoint(keys.lineage_of(folder))}


def _nodes_in_the_way(
    now: Tree,
    then: Tree,
    old: dict[str, _NodeIdentity],
    new: dict[str, _NodeIdentity],
    back: Collection[str],
) -> Iterator[str]:
    """Yield the paths whose present data would mix with the restored data.

    A group with arrays or attributes of its own is a dataset, and is displaced or restored whole.
    """
    old_datasets, new_datasets = (
        {keys.parent_of(p) for p, node in tree.items() if p and node.kind == "array"}
        for tree in (old, new)
    )
    for folder, node in new.items():
        if folder in back:
            continue
        if node.kind == "array":
            parent = keys.parent_of(folder)
            joins_dataset = parent in old and parent in old_datasets and parent not in back
            if joins_dataset or not listings.is_empty(then, folder):
                yield folder
        elif folder in old and (
            old[folder].kind == "array"
            or folder in old_datasets
            or folder in new_datasets
            or _has_attributes(now, folder)
        ):
            yield folder
    for folder, node in old.items():
        if node.kind == "array" and folder not in new and not listings.is_empty(now, folder):
            yield folder


def _nodes_in(tree: Tree, path: str) -> dict[str, _NodeIdentity]:
    """Return the nodes under `path`. Where both formats exist, v3 wins, as its key sorts last."""
    rows = tree.run(_nodes, **bounds_of(path))
    return {keys.parent_of(key): _NodeIdentity(kind, identity) for key, kind, identity in rows}


def _has_attributes(tree: Tree, path: str) -> bool:
    rows = stored_keys.find(tree, nodes.document_keys(path)).values()
    try:
        return any(row.is_document and row.document(tree).attributes.plain for row in rows)
    except CorruptionError:
        return True


def _topmost(folders: Collection[str]) -> list[str]:
    every = set(folders)
    return sorted(f for f in every if not f or every.isdisjoint(keys.ancestors_of(f)))


def _only(key: str) -> KeyRange:
    return key, key + "\x01"
