"""Rebases a transaction at its commit, when others have written since it began."""

import sqlalchemy as sa

from zarrbase.catalog.db.database import Connection, as_list, bounds_of
from zarrbase.catalog.db.schema import entries, past_entries, staged_entries
from zarrbase.catalog.read import conflicts, stored_keys, trees
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.read.trees import AS_OF, Tree
from zarrbase.catalog.write import writer
from zarrbase.catalog.write.changes import Change
from zarrbase.catalog.write.revisions import Draft
from zarrbase.catalog.write.stage import IS_STAGED
from zarrbase.errors import ConflictError
from zarrbase.formats import keys
from zarrbase.formats.metadata import merges, nodes
from zarrbase.formats.metadata.merges import MergeConflict


def _changed_values(table: sa.Table, revision: sa.Column[int]) -> sa.Select[str, int]:
    """Select one staged non-document key that another revision has changed since the base."""
    return (
        sa.select(table.c.key, revision)
        .join_from(staged_entries, table, table.c.key == staged_entries.c.key)
        .where(IS_STAGED, staged_entries.c.text.is_(None), revision > AS_OF)
        .limit(1)
    )


_CHANGED_VALUES = [
    _changed_values(entries, entries.c.revision),
    _changed_values(past_entries, past_entries.c.replaced_by),
]
_NEW_INSIDE = (
    sa.select(entries.c.key, entries.c.revision)
    .where(trees.is_inside(entries), entries.c.revision > AS_OF)
    .limit(1)
)
_REPLACED_NODES = [
    trees.REPLACED.select(["key"], where).where(past_entries.c.kind.is_not(None))
    for where in (trees.is_document_inside, trees.is_listed)
]
_STAGED_INSIDE = (
    sa.select(staged_entries.c.key).where(IS_STAGED, trees.is_inside(staged_entries)).limit(5)
)


def check(ours: Tree, path: str, cleared: set[str]) -> None:
    """Raise ConflictError if others made changes that merging documents cannot resolve."""
    connection, known = ours.connection, ours.parameters
    above = as_list(
        [key for folder in keys.ancestors_of(path) for key in nodes.document_keys(folder)]
    )
    for statement in _REPLACED_NODES:
        for (key,) in connection.rows(statement, keys=above, **known, **bounds_of(path)):
            _check_node(ours, key)
    probes = [(statement, bounds_of(path)) for statement in _CHANGED_VALUES]
    for statement, bounds in probes + [(_NEW_INSIDE, bounds_of(folder)) for folder in cleared]:
        for key, revision in connection.rows(statement, **known, **bounds):
            raise conflicts.by(connection, revision, key, MergeConflict("changed"))


def _check_node(ours: Tree, key: str) -> None:
    """Check a node whose document others have changed.

    It is a conflict if the transaction wrote inside the node and the node was removed or replaced,
    or if it wrote chunks and the array has shrunk.
    """
    connection, folder = ours.connection, bounds_of(keys.parent_of(key))
    if not (staged := connection.rows(_STAGED_INSIDE, **ours.parameters, **folder)):
        return
    then, now = trees.past(connection, ours.parameters["as_of"]), Tree(connection)
    old, new = stored_keys.find(then, [key])[key], stored_keys.find(now, [key]).get(key)
    if new is None or new.identity != old.identity:
        raise conflicts.blame(connection, key, MergeConflict("deleted, moved or replaced"))
    if old.kind == "array" and not all(keys.is_metadata_key(row[0]) for row in staged):
        shapes = (
            nodes.outline(keys.name_of(key), "array", d.content, None).shape or []
            for d in (old.document(then), new.document(now))
        )
        if any(map(int.__gt__, *shapes, strict=False)):
            raise conflicts.blame(connection, key, MergeConflict("resized"))


def rebased(draft: Draft, ours: Tree, base: int, rows: dict[str, Stored]) -> dict[str, Change]:
    """Merge each staged document that others have changed too, and return the merged changes."""
    then = trees.past(draft.connection, base)
    old, changes = stored_keys.find(then, rows), {}
    for key, theirs in writer.look(draft, rows).items():
        is_new = theirs.revision > base and theirs.revision != draft.revision
        if is_new and key not in rows and theirs.kind:
            # Someone created a node of another kind or format where this transaction creates one.
            own = (rows.get(other) for other in nodes.document_keys(keys.parent_of(key)))
            if any(row and row.kind and row.key not in old for row in own):
                raise conflicts.blame(draft.connection, key, MergeConflict("created"))
        elif is_new and key in rows:
            was, mine = old.get(key), rows[key]
            try:
                if not theirs.is_document or (was and was.identity != mine.identity):
                    raise MergeConflict("changed")
                merged = merges.rebase(
                    was.document(then) if was and was.is_document else None,
                    mine.document(ours),
                    theirs.document(draft.tree),
                )
            except MergeConflict as conflict:
                raise _blame(draft.connection, theirs, conflict) from None
            changes[key] = Change(key, merged, identity=theirs.identity, provenance=mine.provenance)
    return changes


def _blame(connection: Connection, theirs: Stored, conflict: MergeConflict) -> ConflictError:
    if conflict.verb == "changed" and conflict.attribute is None:
        return conflicts.by(connection, theirs.revision, keys.parent_of(theirs.key), conflict)
    return conflicts.blame(connection, theirs.key, conflict)
