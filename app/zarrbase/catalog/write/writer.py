"""Setting and deleting keys, as a revision or within a transaction."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, chain, groupby

from zarrbase.blobs.packer import Location
from zarrbase.catalog.db.database import ConstraintError, Database
from zarrbase.catalog.read import guards, stored_keys
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.write import revisions, search_index, stage
from zarrbase.catalog.write.changes import Change, Outcome, Target
from zarrbase.catalog.write.revisions import Draft, Origin, Plan
from zarrbase.catalog.write.rows import Row, row_of
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes

_NODES_AT_ONCE = 32  # Postgres stores these while the next are worked out.


@dataclass(frozen=True, slots=True)
class Clearing:
    """Deletes a folder, in its turn among the changes of a transaction."""

    path: str


@dataclass(frozen=True, slots=True)
class Published:
    """A revision, unless it is in a transaction, and the checksum of what each change stored.

    `joined` has the identity of each node that an edit set out to create, and found there.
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
    """Do `work` as a revision and return its number, or else within the origin's transaction."""
    if origin.transaction is None:
        return revisions.commit(database, origin, plan, fingerprint, work)
    stage.stage(database, origin, plan, fingerprint, work)
    return None


def publish(database: Database, origin: Origin, steps: Sequence[Change | Clearing]) -> Published:
    """Make the changes in order, all or none. Their bytes must be durable already.

    Raises ConflictError.
    """
    changes = [step for step in steps if isinstance(step, Change)]
    folders = [step.path for step in steps if isinstance(step, Clearing)]
    if folders and origin.transaction is None:
        raise InvalidError("a batch can clear a folder only within a transaction")
    # Rows take time to make, so they are made before any lock is held.
    rows = [row_of(c.key, c.value, origin.transaction is not None) for c in changes]
    fingerprint = [
        (c.key, r and (r["checksum"], r.get("types"))) for c, r in zip(changes, rows, strict=True)
    ]
    blobs = {change.value.blob for change in changes if isinstance(change.value, Location)}
    guarded = [change.guard for change in changes if change.guard]
    plan = Plan([c.key for c in changes], folders, blobs, call=guarded[0].call if guarded else None)
    plan = replace(plan, consults={guard.node for guard in guarded})
    joined, revision = dict[str, int](), None
    attempt = partial(write, database, origin, fingerprint=(fingerprint, folders))
    is_usual = origin.transaction is None and all(change.is_plain for change in changes)
    if is_usual and guarded and (node := guards.sufficient_document(database, guarded)):
        # Its array is checked along with its revision, and looked at only if that fails.
        written = dict(zip(plan.keys, rows, strict=True))
        with suppress(ConstraintError):
            revision = attempt(
                replace(plan, node=node), work=lambda t: _store(t, written, set(written))
            )
    if revision is None:
        revision = attempt(plan, work=lambda target: joined.update(_take(target, steps, rows)))
    return Published(revision, [row["checksum"] if row else None for row in rows], joined)


def _take(
    target: Target, steps: Sequence[Change | Clearing], rows: list[Row | None]
) -> dict[str, int]:
    """As `apply`, with a look first. `rows` are those of the changes among the steps."""
    start, joined = 0, dict[str, int]()
    for _, group in groupby(steps, type):
        some = list(group)
        if changes := [step for step in some if isinstance(step, Change)]:
            # Plain chunks need no look at what is there, so their revision is one round trip.
            wanted = {c.key for c in changes if not c.is_blind} | {
                c.guard.node for c in changes if c.guard
            }
            run = slice(start, start := start + len(changes))
            joined |= apply(target, look(target, wanted), changes, own := rows[run])
            rows[run] = own
        for path in (step.path for step in some if isinstance(step, Clearing)):
            clear(target, path)
    return joined


def _store(target: Target, written: dict[str, Row | None], replaced: set[str]) -> None:
    """`replaced` are the keys that may have a row."""
    target.archive(replaced)
    target.put([row for row in written.values() if row is not None])
    target.delete([key for key in replaced if written[key] is None])


def delete_folder(database: Database, origin: Origin, path: str) -> int | None:
    """Delete every key under `path`, and return the revision."""
    path = keys.clean_path(path)
    return write(database, origin, Plan.of_folder("delete", path), path, lambda t: clear(t, path))


def clear(target: Target, path: str) -> None:
    target.delete_folder(path)
    if isinstance(target, Draft):
        search_index.drop_folder(target, path)


def look(target: Target, wanted: Iterable[str]) -> dict[str, Stored]:
    """The rows of keys, and of all the documents of any node that one of them belongs to."""
    names = set(wanted)
    for path in {keys.parent_of(key) for key in names if keys.is_metadata_key(key)}:
        names.update(nodes.document_keys(path))
    return stored_keys.find(target.tree, names) if names else {}


def look_and_apply(target: Target, changes: Sequence[Change]) -> None:
    """For changes to different keys."""
    before, by_node = look(target, (c.key for c in changes)), dict[str, list[Change]]()
    for change in changes:
        by_node.setdefault(keys.parent_of(change.key), []).append(change)
    for nodes_changes in batched(by_node.values(), _NODES_AT_ONCE, strict=False):
        some = list(chain(*nodes_changes))
        apply(target, before, some, [row_of(change.key, change.value) for change in some])


def apply(
    target: Target, before: Mapping[str, Stored], changes: Sequence[Change], rows: list[Row | None]
) -> dict[str, int]:
    """Make changes, whose rows are given, within a write that has claimed their keys.

    `before` comes from a `look` at those keys, or at least at those whose changes are not blind.
    Returns the nodes that were joined, as in Published.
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
    edits = [outcome.edit_of(path) for path in paths] if isinstance(target, Draft) else []
    # A transaction notes the delete of an absent chunk too, or its commit would miss a rival.
    replaced = {key for key in written if key in before} | {c.key for c in changes if c.is_plain}
    _store(target, written, replaced)
    if isinstance(target, Draft):
        search_index.update(target, edits)
    return outcome.joined
