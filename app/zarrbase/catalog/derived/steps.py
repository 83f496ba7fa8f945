"""Brings the derived index up to date, a step at a time.

A step follows the revisions as a watcher of the change feed does. It holds no lock that a writer
needs while it decodes. If a node changes meanwhile, a later revision says so, and the next step
corrects its rows.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass
from itertools import batched

from zarrbase.catalog.db.database import Database
from zarrbase.catalog.derived import progress, rows
from zarrbase.catalog.derived.progress import Progress
from zarrbase.catalog.read import node_documents
from zarrbase.catalog.read.stored_keys import SLICE
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.write import revisions, search_index
from zarrbase.errors import UnavailableError
from zarrbase.formats import keys

_LOCK_KEY = "\x01derived"  # No key can lie in this folder.
_SAVE_SECONDS = 10
_NODES_PER_LOCK = 32  # With more, Postgres would lock their common folder.


@dataclass(slots=True)
class Deriver:
    """One process's work on the derived index. Only one at a time takes a step."""

    database: Database
    derive: rows.Derive
    _saved: float = 0

    def step(self, known: Progress | None = None) -> Progress:
        """Do some work, unless another process is at it, and return the progress.

        `known` is the result of the last step.
        """
        with self.database.try_deriving() as is_held:
            with self.database.read() as connection:
                old, latest = progress.load(connection, known)
                if not is_held:
                    return old
                self.database.wait_for_writers(connection, "")
                changed, new = progress.changed_since(connection, old, latest)
                unvisited, new = progress.next_unvisited(connection, new)
            self._index_again(unvisited)
            has_written = self._derive({*changed, *unvisited})
            is_due = new != old and time.monotonic() > self._saved + _SAVE_SECONDS
            if has_written or is_due or new.next_path != old.next_path:
                with self.database.write([_LOCK_KEY]) as connection:
                    progress.save(connection, new)
                self._saved = time.monotonic()
        return new

    def retry(self) -> None:
        """Try the nodes whose storage did not answer, unless another process is at work."""
        with self.database.try_deriving() as is_held:
            with self.database.read() as connection:
                paths = rows.postponed(connection) if is_held else []
            self._derive(paths)

    def _derive(self, paths: Collection[str]) -> bool:
        """Renew the derived rows of nodes, and return whether any have changed."""
        has_written = False
        for some in batched(sorted(paths), SLICE, strict=False):
            found: rows.Derived = {}
            with self.database.read() as connection:
                for path, node, _ in node_documents.of(Tree(connection), some):
                    try:
                        found[path] = self.derive(path, node)
                    except UnavailableError:
                        found[path] = [rows.POSTPONED]
                found = rows.differing(connection, found)
            if found:
                with self.database.write([_LOCK_KEY]) as connection:
                    self.database.give_way(connection)
                    rows.store(connection, found)
                has_written = True
        return has_written

    def _index_again(self, paths: list[str]) -> None:
        """Give nodes the rows that a write would give them now, as after an upgrade."""
        for some in batched(paths, _NODES_PER_LOCK, strict=False):
            locked = [revisions.lock_key_of(keys.join(path, keys.ZARR_JSON)) for path in some]
            with self.database.write(locked) as connection:
                found = node_documents.of(Tree(connection), some)
                search_index.renew(connection, {path: node for path, node, _ in found})
