"""Rebases a transaction at its commit, when others have written since it began."""

import sqlalchemy as sa

from zarrbase.catalog.db.database import as_list, bounds_of
from zarrbase.catalog.db.schema import staged_entries
from zarrbase.catalog.read import branches, changed_keys, conflicts, stored_keys, trees
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.write import writer
from zarrbase.catalog.write.changes import Change
from zarrbase.catalog.write.drafts import Draft
from zarrbase.catalog.write.stage import IS_STAGED
from zarrbase.errors import ConflictError
from zarrbase.formats import keys
from zarrbase.formats.metadata import merges, nodes
from zarrbase.formats.metadata.merges import MergeConflict

_STAGED_BYTES = sa.select(staged_entries.c.key).where(
    trees.IS_STAGED_AND_LISTED, staged_entries.c.text.is_(None)
)
_STAGED_INSIDE = (
    sa.select(staged_entries.c.key).where(IS_STAGED, trees.is_inside(staged_entries)).limit(5)
)


def check(ours: Tree, then: Tree, path: str, cleared: set[str]) -> None:
    """Raise ConflictError if others made changes that merging documents cannot resolve.

    `ours` has the transaction's staged rows, and `then` is the tree at which it began.
    """
    now = then.at(trees.NOW)
    changed = changed_keys.between(then, now, path)
    # A branch has no nodes above its own folder.
    top = "" if then.branch is None else branches.find(then.connection, then.branch, path).path
    folders = (folder for folder in keys.ancestors_of(path) if keys.is_within(folder, top))
    above = [key for folder in folders for key in nodes.document_keys(folder)]
    before, after = stored_keys.find(then, above), stored_keys.find(now, above)
    pairs = {key: (row, after.get(key)) for key, row in before.items()} | changed
    for old, new in pairs.values():
        if old and old.kind and not changed_keys.is_same(old, new):
            _check_node(ours, then, old, new)
    both = [
        key
        for (key,) in ours.connection.rows(_STAGED_BYTES, keys=as_list(changed), **ours.parameters)
    ]
    both += (k for k, (_, new) in changed.items() if new and cleared & {*keys.ancestors_of(k)})
    for key in both:
        conflict, new = MergeConflict("changed"), changed[key][1]
        revision = new.revision if new else conflicts.revision_behind(now, key, conflict)
        raise conflicts.by(now.connection, revision, key, conflict)


def _check_node(ours: Tree, then: Tree, old: Stored, new: Stored | None) -> None:
    """Check a node whose document others have changed.

    It is a conflict if the transaction wrote inside the node and the node was removed or replaced,
    or if it wrote chunks and the array has shrunk.
    """
    key, now = old.key, then.at(trees.NOW)
    folder = bounds_of(keys.parent_of(key))
    if not (staged := ours.connection.rows(_STAGED_INSIDE, **ours.parameters, **folder)):
        return
    if new is None or new.identity != old.identity:
        raise conflicts.blame(now, key, MergeConflict("deleted, moved or replaced"))
    if old.kind == "array" and not all(keys.is_metadata_key(row[0]) for row in staged):
        shapes = (
            nodes.outline(keys.name_of(key), "array", d.content, None).shape or []
            for d in (old.document(then), new.document(now))
        )
        if any(map(int.__gt__, *shapes, strict=False)):
            raise conflicts.blame(now, key, MergeConflict("resized"))


def rebased(draft: Draft, ours: Tree, then: Tree, rows: dict[str, Stored]) -> dict[str, Change]:
    """Merge each staged document that others have changed too, and return the merged changes."""
    present, changes = writer.look(draft, rows), {}
    old = stored_keys.find(then, {*rows, *present})
    for key, theirs in present.items():
        is_new = theirs.revision != draft.revision and not changed_keys.is_same(
            old.get(key), theirs
        )
        if is_new and key not in rows and theirs.kind:
            # Someone created a node of another kind or format where this transaction creates one.
            own = (rows.get(other) for other in nodes.document_keys(keys.parent_of(key)))
            if any(row and row.kind and row.key not in old for row in own):
                raise conflicts.blame(draft.tree, key, MergeConflict("created"))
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
                raise _blame(draft.tree, theirs, conflict) from None
            changes[key] = Change(key, merged, identity=theirs.identity, provenance=mine.provenance)
    return changes


def _blame(now: Tree, theirs: Stored, conflict: MergeConflict) -> ConflictError:
    if conflict.verb == "changed" and conflict.attribute is None:
        return conflicts.by(now.connection, theirs.revision, keys.parent_of(theirs.key), conflict)
    return conflicts.blame(now, theirs.key, conflict)
