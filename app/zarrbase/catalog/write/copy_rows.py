"""Copies rows from any tree into the present, without touching the bytes of chunks."""

from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog.read import stored_keys, trees
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.read.trees import Sources, Tree
from zarrbase.catalog.write import writer
from zarrbase.catalog.write.changes import Change
from zarrbase.catalog.write.drafts import LOCATION, Draft
from zarrbase.formats import keys


def _bytes_inside(sources: Sources) -> sa.Select[*tuple[Any, ...]]:
    found = trees.rows_of(
        sources, ["key", *LOCATION], lambda t: trees.is_inside(t) & t.c.text.is_(None)
    )
    rest = sa.func.substr(found.c.key, sa.bindparam("start", type_=sa.Integer), type_=sa.Text)
    key = sa.bindparam("prefix", type_=sa.Text) + rest
    return sa.select(key.label("key"), *found.c[*LOCATION])


def _long_keys(sources: Sources) -> sa.ClauseElement:
    def is_long(table: sa.Table) -> trees.Condition:
        return trees.is_inside(table) & (sa.func.length(table.c.key) > sa.bindparam("characters"))

    return sa.select(trees.rows_of(sources, ["key"], is_long))


def copy_folder(draft: Draft, tree: Tree, source: str, target: str, bounds: dict[str, str]) -> None:
    """Copy each key within `bounds` from `source` to `target`. The new keys must be unused."""
    skip, prefix = len(keys.prefix_of(source)), keys.prefix_of(target)
    if (growth := len(prefix.encode()) - len(keys.prefix_of(source).encode())) > 0:
        characters = (limits.KEY_BYTES - growth) // 4
        for (key,) in tree.run(_long_keys, characters=characters, **bounds).fetchall():
            keys.check_key(prefix + key[skip:])
    for some in stored_keys.document_keys(tree, bounds):
        changes = [
            change_for(r, tree, prefix + k[skip:]) for k, r in stored_keys.find(tree, some).items()
        ]
        writer.look_and_apply(draft, changes)
    copy_bytes(draft, tree, source, target, bounds)


def change_for(row: Stored, tree: Tree, key: str) -> Change:
    """Return the change that puts a document of `tree` at `key`, keeping its node's identity."""
    document = replace(row.document(tree), key=key) if key != row.key else row.document(tree)
    return Change(key, document, identity=row.identity, provenance=row.provenance)


def copy_bytes(draft: Draft, tree: Tree, source: str, target: str, bounds: dict[str, str]) -> None:
    """Copy the rows that are not documents within `bounds` from `source` to `target`."""
    start, prefix = len(keys.prefix_of(source)) + 1, keys.prefix_of(target)
    draft.insert(tree, _bytes_inside, start=start, prefix=prefix, **bounds)


def delete_documents(draft: Draft, tree: Tree, bounds: dict[str, str]) -> None:
    """Delete the present values at the keys of the documents within `bounds` in `tree`."""
    for some in stored_keys.document_keys(tree, bounds):
        writer.look_and_apply(draft, [Change(key, None) for key in some])
