"""Checks the guards of chunk writes.

A guard rejects a chunk that would overwrite changes its writer has not seen, or that lies outside
its array.
"""

import threading
from collections.abc import Callable, Sequence

from cachetools import LRUCache

from zarrbase.catalog.db.database import Database
from zarrbase.catalog.read import conflicts
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.read.trees import Tree
from zarrbase.formats import keys
from zarrbase.formats.wire import guards
from zarrbase.formats.wire.batch import Guard
from zarrbase.formats.wire.guards import ArrayState

# Caches the checksum and the state of each array's document, by branch. An entry is used only while
# the database still has that checksum and identity.
_arrays = LRUCache[tuple[Database, int | None, str], tuple[int, ArrayState]](10_000)
_lock = threading.Lock()


def check(tree: Tree, key: str, guard: Guard, at: Callable[[str], Stored | None]) -> None:
    """Raise ConflictError if `guard` fails. `at` looks up the rows of the chunk and its array."""
    node, present, path = at(guard.node), at(key), keys.parent_of(guard.node)
    array = state_of(tree, node) if node and node.is_document else None
    if conflict := guards.conflict_with(guard, array):
        if tree.is_present:
            raise conflicts.blame(tree, guard.node, conflict)
        raise conflict.error(path)
    if guards.is_stale(guard, array, present.checksum if present else None):
        author, _ = conflicts.author_of(tree.connection, present.revision if present else None)
        raise guards.stale_chunk(key, path, author)


def known_state(tree: Tree, key: str, identity: int | None, checksum: int) -> ArrayState | None:
    with _lock:
        seen, array = _arrays.get((tree.connection.database, tree.branch, key), (None, None))
    return array if array and (seen, array.identity) == (checksum, identity) else None


def state_of(tree: Tree, node: Stored) -> ArrayState:
    if (array := known_state(tree, node.key, node.identity, node.checksum)) is None:
        array = ArrayState.of(node.identity, node.document(tree).content)
        with _lock:
            _arrays[tree.connection.database, tree.branch, node.key] = node.checksum, array
    return array


def sufficient_document(
    database: Database, branch: int | None, given: Sequence[Guard]
) -> tuple[str, int, int] | None:
    """Return the key, identity and checksum of a cached document that satisfies all the guards.

    While that document is unchanged, the guards hold whatever the chunks contain. Returns None if
    no such document is cached.
    """
    node = given[0].node
    with _lock:
        checksum, array = _arrays.get((database, branch, node), (None, None))
    if checksum is None or array is None or array.identity is None:
        return None
    for guard in given:
        if (
            guard.node != node
            or guards.conflict_with(guard, array)
            or guards.depends_on_chunk(guard, array)
        ):
            return None
    return node, array.identity, checksum
