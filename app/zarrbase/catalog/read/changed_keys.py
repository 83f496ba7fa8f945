"""Finds the keys that differ between two trees, at a cost that follows the size of the change."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import batched

import sqlalchemy as sa

from zarrbase.catalog.db.database import AmongRows, Connection, bounds_of, is_under
from zarrbase.catalog.db.schema import branch_entries, by_revision, entries, past_entries, revisions
from zarrbase.catalog.read import retention, scopes, stored_keys, trees
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.read.trees import BRANCH, MAIN, Line, Source, Sources, Tree

type Pair = tuple[Stored | None, Stored | None]  # A key's row in the old tree and in the new one.

# These bound the revisions (`first`, `last`].
FIRST, LAST = (sa.bindparam(name, type_=sa.BigInteger) for name in ("first", "last"))
_FEW_REVISIONS = 1000
_KEYS_AT_ONCE = 10_000


@dataclass(frozen=True, slots=True)
class Touched:
    """The rows under a folder that the revisions (`first`, `last`] removed, and those they added.

    `old` and `new` leave out the rows that both came and went within those revisions.
    """

    removed: Sources
    added: Sources
    old: Sources
    new: Sources


@cache
def touched(line: Line, by_index: bool = True) -> Touched:
    """Build the sources, which use the indexes by revision or else scan the folder.

    Adding nothing to a column keeps the database from using an index for it.
    """
    chosen = sa.select(revisions.c.id).where(
        revisions.c.id > FIRST, revisions.c.id <= LAST, scopes.OVERLAPS
    )

    def during(source: Source, name: str) -> Source:
        table = source.table
        if not by_index:
            return source.where(is_under(table.c.key), table.c[name].between(FIRST + 1, LAST))
        is_chosen = AmongRows(table.c[name], chosen.scalar_subquery())
        return source.where(is_chosen, by_revision(table), is_under(table.c.key + ""))

    removed = during(line.removed, "replaced_by")
    added = tuple(during(source, "revision") for source in line.added)
    old = removed.where(removed.table.c.revision + 0 <= FIRST)
    new = (s if s.table is entries else s.where(s.table.c.replaced_by + 0 > LAST) for s in added)
    return Touched((removed,), added, (old,), tuple(new))


def _rows(sources: Sources) -> sa.ClauseElement:
    return stored_keys.select(sources, trees.is_any)


def _count(_: Sources) -> sa.ClauseElement:
    every = trees.rows_of((Source(entries), Source(past_entries)), ["key"], trees.is_inside)
    some = sa.select(every).limit(sa.bindparam("most")).subquery()
    return sa.select(sa.func.count()).select_from(some)


def _own_keys(*conditions: trees.Condition) -> sa.Select[str]:
    own = branch_entries.c
    is_inside = own.branch == trees.BRANCH_ID, ~own.inherited, is_under(own.key + "")
    return sa.select(own.key).where(*is_inside, by_revision(branch_entries), *conditions)


_OWN_AT = _own_keys(branch_entries.c.replaced_by > LAST, branch_entries.c.revision + 0 <= LAST)
_OWN_BETWEEN = sa.union_all(
    *(_own_keys(c > FIRST, c <= LAST) for c in branch_entries.c["revision", "replaced_by"])
)


def between(old: Tree, new: Tree, path: str, with_rewrites: bool = False) -> dict[str, Pair]:
    """Return the rows of each key under `path` whose value differs between two trees.

    Each tree is a version of the main line or of one branch. `with_rewrites` adds the keys that
    were written again with the same value.
    """
    if old.line is new.line is MAIN:
        pairs = _on_main_line(old.connection, old.revision, new.revision, path)
    else:
        names = {*_own_keys_between(old, new, path)}
        names.update(_on_main_line(old.connection, base_of(old), base_of(new), path))
        before, after = rows_in(old, names), rows_in(new, names)
        pairs = {key: (before.get(key), after.get(key)) for key in names}
    return {
        key: (a, b)
        for key, (a, b) in sorted(pairs.items())
        if not is_same(a, b) or (with_rewrites and a and b and a.revision != b.revision)
    }


def is_same(one: Stored | None, other: Stored | None) -> bool:
    """Whether two rows hold the same value. For a node, they must have the same identity too."""
    if one is None or other is None:
        return one is other
    return (one.checksum, one.size, one.identity) == (other.checksum, other.size, other.identity)


def rows_in(tree: Tree, wanted: Collection[str]) -> dict[str, Stored]:
    """Look up any number of keys."""
    found: dict[str, Stored] = {}
    for some in batched(wanted, _KEYS_AT_ONCE, strict=False):
        found |= stored_keys.find(tree, some)
    return found


def base_of(tree: Tree) -> int:
    """Return the revision of the main line that a tree shows, or that a branch is based on."""
    if tree.line is MAIN:
        return tree.revision
    return int(tree.connection.value(_BASE, **tree.parameters) or 0)


_BASE = sa.select(trees.BASE)


def _on_main_line(connection: Connection, old: int, new: int, path: str) -> dict[str, Pair]:
    if old == new:
        return {}
    first, last = sorted((old, new))
    sides = touched(MAIN, _is_index_better(connection, first, last, path))
    asked = {"first": first, "last": last, **bounds_of(path)}
    before, after = (
        {row[0]: Stored(*row) for row in Tree(connection, sources).run(_rows, **asked)}
        for sources in ((sides.old, sides.new) if old < new else (sides.new, sides.old))
    )
    return {key: (before.get(key), after.get(key)) for key in before.keys() | after.keys()}


def _is_index_better(connection: Connection, first: int, last: int, path: str) -> bool:
    """Whether to go through the revisions (`first`, `last`], rather than the folder's rows."""
    if first < connection.value(retention.CUTOFF):
        return False  # gc may have dropped some of those revisions.
    if last == trees.NOW:
        last = connection.value(scopes.LATEST)
    if (count := last - first) <= _FEW_REVISIONS:
        return True
    return bool(Tree(connection).rows(_count, most=count, **bounds_of(path))[0][0] == count)


def _own_keys_between(old: Tree, new: Tree, path: str) -> Iterator[str]:
    """Yield the keys under `path` whose rows in the branch's own table may differ."""
    branch = old if old.line is BRANCH else new
    first, last = sorted(tree.revision if tree.branch else branch.revision for tree in (old, new))
    statement = _OWN_BETWEEN if old.line is new.line else _OWN_AT
    asked = {"branch_id": branch.branch, "first": first, "last": last, **bounds_of(path)}
    return (key for (key,) in branch.connection.rows(statement, **asked))
