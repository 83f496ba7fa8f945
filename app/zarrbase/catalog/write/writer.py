"""Sets and deletes keys, as a revision or within a transaction."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, chain, groupby

from zarrbase.blobs.packer import Location
from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.db.database import ConstraintError, Database
from zarrbase.catalog.read import branches, guards, stored_keys
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.write import revisions, search_index, stage
from zarrbase.catalog.write.changes import Change, Outcome, Target
from zarrbase.catalog.write.drafts import BranchDraft, Draft
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.catalog.write.rows import Row, row_of
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes

_NODES_AT_ONCE = 32  # Postgres stores this many nodes while the next ones are prepared.


@dataclass(frozen=True, slots=True)
class Clearing:
    """A step that deletes a folder, in order with the other changes of a transaction."""

    path: str


@dataclass(frozen=True, slots=True)
class Published:
    """The result of a write: its revision (None in a transaction), and each change's checksum.

    `joined` maps the path of each node that an edit meant to create, but found already there, to
    that node's identity.
    """

    revision: int | None
    checksums: list[int | None]
    joined: dict[str, int] = field(default_factory=dict)


def write(
    database: Database,
    origin: Origin,
    plan: Plan,
    fingerprint: object,
    work: Callable[[Target], None],
) -> int | None:
    """Run `work` as a revision and return its number.

    In a transaction, stage the work and return None.
    """
    if origin.transaction is None:
        plan = _on_branch(database, origin, plan)
        fingerprint = fingerprint if plan.branch is None else (plan.branch, fingerprint)
        return revisions.commit(database, origin, plan, fingerprint, work)
    stage.stage(database, origin, plan, fingerprint, work)
    return None


def _on_branch(database: Database, origin: Origin, plan: Plan) -> Plan:
    """Direct a plan to the branch that the origin names, if it names one."""
    if origin.branch is None or origin.transaction is not None or plan.branch is not None:
        return plan
    if not origin.branch.isdigit():  # Looking up a name must tell nothing of a hidden folder.
        origin.author.rights.require(READ, plan.folder)
    return replace(plan, branch=branches.id_of(database, origin.branch, plan.folder))


def publish(database: Database, origin: Origin, steps: Sequence[Change | Clearing]) -> Published:
    """Apply the changes in order, atomically.

    Their bytes must already be durable. Raises ConflictError.
    """
    changes = [step for step in steps if isinstance(step, Change)]
    folders = [step.path for step in steps if isinstance(step, Clearing)]
    if folders and origin.transaction is None:
        raise InvalidError("a batch can clear a folder only within a transaction")
    # Rows take time to make, so they are made before any lock is held.
    is_aside = origin.transaction is not None or origin.branch is not None
    rows = [row_of(c.key, c.value, is_aside) for c in changes]
    fingerprint = [
        (c.key, r and (r["checksum"], r.get("types"))) for c, r in zip(changes, rows, strict=True)
    ]
    blobs = {change.value.blob for change in changes if isinstance(change.value, Location)}
    guarded = [change.guard for change in changes if change.guard]
    call = next((each.call for c in changes if (each := c.edit or c.guard)), None)
    plan = Plan([c.key for c in changes], folders, blobs, call=call)
    plan = _on_branch(database, origin, replace(plan, consults={guard.node for guard in guarded}))
    joined, revision = dict[str, int](), None
    attempt = partial(write, database, origin, fingerprint=(fingerprint, folders))
    is_usual = origin.transaction is None and all(change.is_plain for change in changes)
    if (
        is_usual
        and guarded
        and (node := guards.sufficient_document(database, plan.branch, guarded))
    ):
        # Fast path: the revision's own statement checks that the array's document is unchanged. The
        # document is read only if that fails.
        written = dict(zip(plan.keys, rows, strict=True))
        with suppress(ConstraintError):
            revision = attempt(
                replace(plan, node=node), work=lambda t: _store(t, written, set(written))
            )
    if revision is None:
        revision = attempt(plan, work=lambda target: joined.update(_run_steps(target, steps, rows)))
    return Published(revision, [row["checksum"] if row else None for row in rows], joined)


def _run_steps(
    target: Target, steps: Sequence[Change | Clearing], rows: list[Row | None]
) -> dict[str, int]:
    """Look up the rows that the steps need, and apply the steps in order.

    `rows` has one entry for each Change among the steps. Returns the joined nodes, as `apply` does.
    """
    start, joined = 0, dict[str, int]()
    for _, group in groupby(steps, type):
        some = list(group)
        if changes := [step for step in some if isinstance(step, Change)]:
            # Plain chunks need no lookup of their rows, so their revision is one round trip.
            wanted = {c.key for c in changes if not c.is_blind} | {
                c.guard.node for c in changes if c.guard
            }
            run = slice(start, start := start + len(changes))
            joined |= apply(target, look(target, wanted), changes, own := rows[run])
            rows[run] = own
        for path in (step.path for step in some if isinstance(step, Clearing)):
            clear(target, path)
    return joined


def write_chunks(target: Target, changes: Sequence[Change]) -> None:
    """Set or delete keys that are not metadata, whatever they hold now."""
    written = {change.key: row_of(change.key, change.value) for change in changes}
    _store(target, written, set(written))


def _store(target: Target, written: dict[str, Row | None], replaced: set[str]) -> None:
    """Archive, put and delete rows. `replaced` lists the keys that may already have a row."""
    target.archive(replaced)
    target.put([row for row in written.values() if row is not None])
    target.delete([key for key in replaced if written[key] is None])


def delete_folder(database: Database, origin: Origin, path: str) -> int | None:
    """Delete every key under `path`, and return the revision."""
    path = keys.clean_path(path)
    return write(database, origin, Plan.of_folder("delete", path), path, lambda t: clear(t, path))


def clear(target: Target, path: str) -> None:
    target.delete_folder(path)
    if type(target) is Draft:
        search_index.drop_folder(target, path)


def look(target: Target, wanted: Iterable[str]) -> dict[str, Stored]:
    """Return the rows of the keys. For a metadata key, include all the documents of its node."""
    names = set(wanted)
    for path in {keys.parent_of(key) for key in names if keys.is_metadata_key(key)}:
        names.update(nodes.document_keys(path))
    return stored_keys.find(target.tree, names) if names else {}


def look_and_apply(target: Target, changes: Sequence[Change]) -> None:
    """Look up the current rows and apply the changes, which must be to distinct keys."""
    before, by_node = look(target, (c.key for c in changes)), dict[str, list[Change]]()
    for change in changes:
        by_node.setdefault(keys.parent_of(change.key), []).append(change)
    for nodes_changes in batched(by_node.values(), _NODES_AT_ONCE, strict=False):
        some = list(chain(*nodes_changes))
        apply(target, before, some, [row_of(change.key, change.value) for change in some])


def apply(
    target: Target, before: Mapping[str, Stored], changes: Sequence[Change], rows: list[Row | None]
) -> dict[str, int]:
    """Apply changes and their rows, within a write that holds their lock keys.

    `before` is the result of `look` for those keys, or at least for those whose changes are not
    blind. Returns the joined nodes, as in `Published.joined`.
    """
    outcome = Outcome(target, before)
    for index, change in enumerate(changes):
        rows[index] = outcome.add(change, rows[index])
    written = outcome.written
    touched = (key for key, row in written.items() if row is not None or key in before)
    paths = dict.fromkeys(
        keys.parent_of(key) for key in touched if keys.name_of(key) in keys.DOCUMENT_NAMES
    )
    # The old documents are loaded here, before their rows are replaced.
    edits = [outcome.edit_of(path) for path in paths] if type(target) is Draft else []
    # A transaction records the delete of an absent chunk too. Otherwise its commit would miss a
    # conflict with someone who wrote that chunk.
    replaced = {key for key in written if key in before} | {c.key for c in changes if c.is_plain}
    if isinstance(target, BranchDraft):  # A key with no value may have a tombstone to archive.
        replaced.update(key for key, row in written.items() if row is not None)
    _store(target, written, replaced)
    if type(target) is Draft:  # Only the main line has a search index.
        search_index.update(target, edits)
    return outcome.joined
