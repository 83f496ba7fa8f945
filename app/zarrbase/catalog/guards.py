"""Refusing a chunk that would undo what its writer has not seen."""

from collections.abc import Callable

from zarrbase.catalog import conflicts
from zarrbase.catalog.stored import Stored
from zarrbase.catalog.trees import PRESENT, Tree
from zarrbase.errors import ConflictError
from zarrbase.formats import keys
from zarrbase.formats.batch import Guard
from zarrbase.formats.merging import Clash


def check(tree: Tree, key: str, guard: Guard, at: Callable[[str], Stored | None]) -> None:
    """Raise ConflictError. `at` gives the rows of the key and of the guard's node."""
    node, present, path = at(guard.node), at(key), keys.parent_of(guard.node)
    if guard.identity is not None and (node is None or node.identity != guard.identity):
        clash = Clash("replaced" if node else "deleted or moved")
        is_public = tree.sources is PRESENT
        raise (
            conflicts.blame(tree.connection, guard.node, clash) if is_public else clash.error(path)
        )
    if guard.was_absent or guard.seen is not None:
        is_stale = (present.checksum if present else None) != guard.seen
    else:
        is_stale = bool(present and node and guard.ends and _has_grown(tree, node, guard.ends))
    if is_stale:
        author, _ = conflicts.author_of(tree.connection, present.revision if present else None)
        raise _undoing(author, key, path)


def _has_grown(tree: Tree, node: Stored, ends: list[int]) -> bool:
    shape = node.document(tree).content.get("shape") if node.is_document else None
    pairs = zip(ends, shape, strict=False) if isinstance(shape, list) else ()
    return any(end and isinstance(now, int) and now > end for end, now in pairs)


def _undoing(author: str | None, key: str, path: str) -> ConflictError:
    error = ConflictError(
        f"{author or 'another writer'} has written other cells of the chunk {key}, which this "
        "write would undo. That chunk was not stored; open the array again and repeat the write. "
        "To share chunks with other writers, as appends do, use a transaction."
    )
    error.path, error.field, error.author = path, key, author
    return error
