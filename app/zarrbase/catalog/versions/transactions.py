"""Begins, commits and aborts transactions.

A transaction reads one revision plus its own writes, and publishes those writes atomically.
"""

import secrets
from dataclasses import dataclass, replace
from itertools import batched

import sqlalchemy as sa

from zarrbase.catalog.auth.access import ADMIN, WRITE
from zarrbase.catalog.db.database import Connection, Database, bounds_of
from zarrbase.catalog.db.schema import past_entries, staged_entries, stagings, transactions
from zarrbase.catalog.db.schema import revisions as log
from zarrbase.catalog.read import branches, listings, retention, scopes, stored_keys, trees
from zarrbase.catalog.read.trees import AS_OF, TRANSACTION, Sources, Tree
from zarrbase.catalog.versions import rebase
from zarrbase.catalog.write import copy_rows, idempotency, revisions, stage, writer
from zarrbase.catalog.write.changes import Change
from zarrbase.catalog.write.drafts import THIS_REVISION, Draft
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.catalog.write.stage import CLEARED, IS_STAGED
from zarrbase.errors import ExpiredError, UnavailableError
from zarrbase.formats import keys

# For a folder this small, the client gets all the keys, and can tell locally that one is absent.
_MOST_KEYS = 2000
_STAGED = (trees.STAGED,)


@dataclass(frozen=True, slots=True)
class NewTransaction:
    """A transaction that has begun.

    `keys` lists all the keys under its path in the revision `base`, or is null if there are too
    many or the transaction was resumed.
    """

    transaction: str
    base: int
    keys: list[str] | None


_BEGIN = transactions.insert().values(
    {
        name: sa.bindparam(name)
        for name in ("id", "path", "base", "author_id", "message", "resume", "branch")
    }
    | {"began": sa.func.clock_timestamp(), "ended": sa.false()}
)
_TO_RESUME = sa.select(transactions.c.id, transactions.c.base).where(
    ~transactions.c.ended,
    *(transactions.c[name] == sa.bindparam(name) for name in ("path", "author_id", "resume")),
    sa.func.coalesce(transactions.c.branch, 0) == sa.bindparam("line"),
)
_IS_TRANSACTION = transactions.c.id == TRANSACTION
_OWNER = sa.select(transactions.c.path, transactions.c.author_id).where(_IS_TRANSACTION)
_END = transactions.update().where(_IS_TRANSACTION).values(ended=sa.true())
_FORGET = [
    *(t.delete().where(t.c.transaction_id == TRANSACTION) for t in (staged_entries, stagings)),
    transactions.delete().where(_IS_TRANSACTION),
]
_CLEARED = sa.select(staged_entries.c.key).where(IS_STAGED, staged_entries.c.kind == CLEARED)
# The keys that were deleted or given bytes, and those of them that hold a document now.
_PLAIN = sa.select(staged_entries.c.key).where(IS_STAGED, staged_entries.c.text.is_(None))
_NOTE_AMENDED = (
    past_entries.update()
    .where(past_entries.c.key.in_(_PLAIN.where(staged_entries.c.amended_in.is_not(None))))
    .where(past_entries.c.replaced_by == THIS_REVISION)
    .values(
        amended_in=sa.select(staged_entries.c.amended_in)
        .where(IS_STAGED, staged_entries.c.key == past_entries.c.key)
        .scalar_subquery()
    )
)


def _is_overwritten(table: sa.Table) -> trees.Condition:
    return table.c.key.in_(_PLAIN)


def _lost_documents(sources: Sources) -> sa.ClauseElement:
    def is_document(table: sa.Table) -> trees.Condition:
        return (table.c.key == staged_entries.c.key) & table.c.text.is_not(None)

    probes = (s.select(["size"], is_document).scalar_subquery().is_not(None) for s in sources)
    return _PLAIN.where(sa.or_(*probes))


_CONCURRENT_WRITE = {
    line: sa.select(log.c.id)
    .where(log.c.id > AS_OF, log.c.id < THIS_REVISION, scopes.OVERLAPS, line.made)
    .limit(1)
    for line in (trees.MAIN, trees.BRANCH)
}


def begin(
    database: Database, origin: Origin, path: str, resume: str | None = None
) -> NewTransaction:
    """Begin a transaction, or resume the user's open one with the same `path` and `resume`."""
    path, transaction = keys.clean_path(path), secrets.token_hex(16)
    origin.author.rights.require(WRITE, path)
    given = {"author_id": origin.author.id, "message": revisions.check_message(origin.message)}
    given["resume"] = revisions.check_message(resume)
    with database.read() as connection:
        branch = scopes.branch_of(connection, origin.scope, path)
        asked = {"path": path, "line": branch or 0, **given}
        for earlier, base in connection.rows(_TO_RESUME, **asked) if resume else ():
            return NewTransaction(earlier, base, None)

    def work(connection: Connection) -> tuple[str, int]:
        # gc moves the retention cutoff while no one writes, and keeps what open transactions read.
        if latest < connection.value(retention.CUTOFF):
            raise UnavailableError("gc ran while the transaction was starting; try again")
        if branch is not None:
            branches.find(connection, branch, path)
        connection.run(_BEGIN, id=transaction, path=path, base=latest, branch=branch, **given)
        return transaction, latest

    latest = scopes.pin(database, origin.scope, path)
    lock = stage.lock_key_of(f" {origin.idempotency_key or transaction}")
    name, base = idempotency.once(database, origin, lock, ("begin", path), tuple[str, int], work)
    with database.read() as connection:
        page = listings.keys_in(trees.of(connection, branch, base), path, "", _MOST_KEYS)
    return NewTransaction(name, base, None if page.next else [item.key for item in page.items])


def abort(database: Database, origin: Origin) -> int | None:
    """End the origin's transaction, if it is open. Returns its revision if it has committed.

    It may be another user's, in a folder that the origin administers.
    """
    rights = origin.author.rights
    with database.write([stage.lock_key_of(str(origin.transaction))]) as connection:
        for path, author in connection.rows(_OWNER, transaction=origin.transaction):
            rights.require(WRITE if author == origin.author.id else ADMIN, path)
            connection.run(_END, transaction=origin.transaction)
        return revisions.made_before(connection, Origin(origin.author, origin.transaction), None)


def commit(database: Database, origin: Origin) -> int:
    """Publish the origin's transaction. It is safe to repeat. Raises ConflictError."""
    transaction = str(origin.transaction)
    once = Origin(origin.author, transaction)
    with database.read() as connection:
        try:
            found = scopes.find_transaction(connection, origin.scope)
        except ExpiredError:
            if (earlier := revisions.made_before(connection, once, None)) is None:
                raise
            return earlier
    path, known = found.path, {"transaction": transaction}

    def work(draft: Draft) -> None:
        connection, then = draft.connection, found.base_tree(draft.connection)
        folders = connection.later(_CLEARED, **known)
        concurrent = connection.later(
            _CONCURRENT_WRITE[then.line], **then.parameters, **bounds_of(path)
        )
        lost = draft.tree.later(_lost_documents, **known)
        scopes.open_transaction(connection, origin.scope, path)
        ours = Tree(connection, _STAGED, known)
        cleared = {key.removesuffix("/") for (key,) in folders.rows}
        overwritten = [key for (key,) in lost.rows if cleared.isdisjoint(keys.ancestors_of(key))]
        if needs_rebase := bool(concurrent.rows):
            rebase.check(ours, then, path, cleared)
        for folder in sorted(cleared):  # Outer ones first, so that the trash lists only those.
            writer.clear(draft, folder)
        for some in batched(overwritten, stored_keys.SLICE, strict=False):
            writer.look_and_apply(draft, [Change(key, None) for key in some])
        draft.remove(_is_overwritten, **known)
        if found.branch is None:
            connection.run(_NOTE_AMENDED, **known)
        for names in stored_keys.document_keys(ours, bounds_of(path)):
            rows = stored_keys.find(ours, names)
            changes = {key: copy_rows.change_for(row, ours, key) for key, row in rows.items()}
            if needs_rebase:
                changes |= rebase.rebased(draft, ours, then, rows)
            writer.look_and_apply(draft, list(changes.values()))
        copy_rows.copy_bytes(draft, ours, path, path, bounds_of(path))
        for statement in _FORGET:
            connection.run(statement, **known)

    once, plan = replace(once, message=found.message), Plan.of_folder("transaction", path)
    plan = replace(plan, branch=found.branch)
    return revisions.commit(database, once, plan, None, work, [stage.lock_key_of(transaction)])
