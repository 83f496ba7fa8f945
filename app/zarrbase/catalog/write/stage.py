"""Stages the writes of a transaction in `staged_entries`, where no one else sees them."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog.auth.authentication import user_of_token
from zarrbase.catalog.db.database import Connection, Database, as_list, bounds_of
from zarrbase.catalog.db.schema import staged_entries, stagings
from zarrbase.catalog.read import scopes, trees
from zarrbase.catalog.read.trees import TRANSACTION, Tree
from zarrbase.catalog.rules import quotas, registry
from zarrbase.catalog.write import revisions
from zarrbase.catalog.write.dead_ranges import note_dead_ranges
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.formats import keys

CLEARED = "folder"  # The kind of the row that stands for a cleared folder.
IS_STAGED = staged_entries.c.transaction_id == TRANSACTION

_NO_VALUE = {"deleted": True, "size": 0, "checksum": 0}
_NOTE_KEYS = note_dead_ranges(staged_entries, trees.IS_STAGED_AND_LISTED)
_NOTE_FOLDER = note_dead_ranges(staged_entries, IS_STAGED, trees.is_inside(staged_entries))
_DROP_FOLDER = staged_entries.delete().where(IS_STAGED, trees.is_inside(staged_entries))
# The keys whose whole values the transaction has replaced. A later partial write does not make them
# count as amended.
_REPLACED = sa.select(staged_entries.c.key).where(
    trees.IS_STAGED_AND_LISTED, staged_entries.c.amended_in.is_(None)
)
_zero = sa.literal_column("0", sa.Integer)
_HIDE_FOLDER = {
    line: staged_entries.insert().from_select(
        ["transaction_id", "key", "deleted", "revision", "size", "checksum"],
        sa.select(
            TRANSACTION,
            trees.rows_of(line.past, ["key"], trees.is_inside).c.key,
            sa.true(),
            *(_zero.label(name) for name in "abc"),
        ),
    )
    for line in (trees.MAIN, trees.BRANCH)
}
_ADD_REQUEST = stagings.insert().values(
    transaction_id=TRANSACTION, request=sa.bindparam("request"), time=sa.func.clock_timestamp()
)
_HAS_REQUEST = sa.select(stagings.c.time).where(
    stagings.c.transaction_id == TRANSACTION, stagings.c.request == sa.bindparam("request")
)


@dataclass(frozen=True, slots=True)
class Stage:
    """The target of one request's writes within a transaction. It is the counterpart of Draft."""

    tree: Tree
    author_id: int

    @property
    def connection(self) -> Connection:
        return self.tree.connection

    def archive(self, replaced: Collection[str]) -> None:
        if replaced:
            self.connection.run(_NOTE_KEYS, keys=as_list(replaced), **self.tree.parameters)

    def put(self, rows: Sequence[dict[str, Any]]) -> None:
        own = {"transaction_id": self.tree.parameters["transaction"], "revision": 0}
        own["author_id"] = self.author_id
        staged = {row["key"]: {"deleted": False} | row | own for row in rows}
        if amended := [key for key, row in staged.items() if "amended_in" in row]:
            for (key,) in self.connection.rows(
                _REPLACED, keys=as_list(amended), **self.tree.parameters
            ):
                del staged[key]["amended_in"]
        if staged:
            self.connection.database.put_rows(self.connection, staged_entries, [*staged.values()])

    def delete(self, deleted: Collection[str]) -> None:
        self.put([{"key": key} | _NO_VALUE for key in deleted])

    def delete_folder(self, path: str) -> None:
        for statement in (_NOTE_FOLDER, _DROP_FOLDER, _HIDE_FOLDER[self.tree.line]):
            self.connection.run(statement, **self.tree.parameters, **bounds_of(path))
        self.put([{"key": keys.prefix_of(path), "kind": CLEARED} | _NO_VALUE])


def lock_key_of(transaction: str) -> str:
    """Return a transaction's lock key.

    No real key can lie in this folder, so the transaction's writers never wait for other writers.
    """
    return f"\x01{transaction}"


def stage(
    database: Database,
    origin: Origin,
    plan: Plan,
    fingerprint: object,
    apply: Callable[[Stage], None],
) -> None:
    """Run `apply` within the origin's transaction, unless this write has been made before."""
    transaction = str(origin.transaction)
    plan.check(user_of_token(database, origin.author.token_hash).rights)
    asked = {"transaction": transaction, "request": origin.request(fingerprint) or os.urandom(16)}
    lock_keys = {keys.join(lock_key_of(transaction), key) for key in plan.lock_keys}
    # The quotas may be out of date here. The commit checks the current ones.
    limited = plan.quotas_in(registry.cached(database))
    with database.write(lock_keys or [lock_key_of(transaction)]) as connection:
        if connection.value(_HAS_REQUEST, **asked) is None:
            folder = plan.folder if lock_keys else None
            base = scopes.open_transaction(connection, origin.scope, folder).base_tree(connection)
            revisions.check_blobs(connection, plan.blobs)
            connection.run(_ADD_REQUEST, **asked)
            tree = trees.pending(base, transaction)
            with quotas.pending(tree, limited, plan.keys, plan.folders):
                apply(Stage(tree, origin.author.id))
