"""Setting and deleting keys, as a revision or within a transaction."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain, groupby

from zarrbase.blobs.packing import Location
from zarrbase.catalog import conflicts, revisions, staging, stored
from zarrbase.catalog.database import Database
from zarrbase.catalog.revisions import Draft, Origin, Plan
from zarrbase.catalog.rows import Row, row_of
from zarrbase.catalog.search import indexing
from zarrbase.catalog.staging import Stage
from zarrbase.catalog.stored import Stored
from zarrbase.errors import InvalidError, PreconditionError
from zarrbase.formats import keys, merging, nodes
from zarrbase.formats.batch import View
from zarrbase.formats.checksums import etag_of
from zarrbase.formats.documents import Document
from zarrbase.formats.merging import Clash, Edit
from zarrbase.formats.ranges import Precondition
from zarrbase.formats.rewriting import carry_types

type Target = Draft | Stage

_NODES_AT_ONCE = 32  # Postgres stores these while the next are worked out.


@dataclass(frozen=True, slots=True)
class Change:
    """A key's new value, or None to delete it."""

    key: str
    value: Location | Document | None
    only_if_absent: bool = False
    precondition: Precondition | None = None
    # Set for a writer that knows nothing of types: how it was shown the document that it rewrites.
    plain_view: View | None = None
    edit: Edit | None = None
    typed: Collection[str] = ()  # The attributes whose types an edit's writer knows.
    identity: int | None = None  # Set for a node that comes from elsewhere in the catalog.
    provenance: str | None = None  # If None, a document keeps the one that it has.

    @property
    def is_blind(self) -> bool:
        """Whether the outcome is the same whatever the key holds."""
        return not (self.only_if_absent or self.precondition or keys.is_metadata_key(self.key))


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
    staging.stage(database, origin, plan, fingerprint, work)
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
    joined: dict[str, int] = {}

    def work(target: Target) -> None:
        start = 0
        for is_change, some in groupby(steps, lambda step: isinstance(step, Change)):
            if is_change:
                run = slice(start, start := start + len(list(some)))
                # Plain chunks need no look at what is there, so their revision is one round trip.
                before = look(target, (c.key for c in changes[run] if not c.is_blind))
                joined.update(apply(target, before, changes[run], own := rows[run]))
                rows[run] = own
            for path in (step.path for step in some if isinstance(step, Clearing)):
                clear(target, path)

    plan = Plan([change.key for change in changes], folders, blobs)
    revision = write(database, origin, plan, (fingerprint, folders), work)
    return Published(revision, [row["checksum"] if row else None for row in rows], joined)


def delete_folder(database: Database, origin: Origin, path: str) -> int | None:
    """Delete every key under `path`, and return the revision."""
    path = keys.clean_path(path)
    return write(database, origin, Plan.of_folder("delete", path), path, lambda t: clear(t, path))


def clear(target: Target, path: str) -> None:
    target.delete_folder(path)
    if isinstance(target, Draft):
        indexing.drop_folder(target, path)


def look(target: Target, wanted: Iterable[str]) -> dict[str, Stored]:
    """The rows of keys, and of all the documents of any node that one of them belongs to."""
    names = set(wanted)
    for path in {keys.parent_of(key) for key in names if keys.is_metadata_key(key)}:
        names.update(nodes.document_keys(path))
    return stored.find(target.tree, names) if names else {}


def look_and_apply(target: Target, changes: Sequence[Change]) -> None:
    """For changes to different keys."""
    before, by_node = look(target, (c.key for c in changes)), dict[str, list[Change]]()
    for change in changes:
        by_node.setdefault(keys.parent_of(change.key), []).append(change)
    for nodes_changes in batched(by_node.values(), _NODES_AT_ONCE):
        some = list(chain(*nodes_changes))
        apply(target, before, some, [row_of(change.key, change.value) for change in some])


def apply(
    target: Target, before: Mapping[str, Stored], changes: Sequence[Change], rows: list[Row | None]
) -> dict[str, int]:
    """Make changes, whose rows are given, within a write that has claimed their keys.

    `before` comes from a `look` at those keys, or at least at those whose changes are not blind.
    Returns the nodes that were joined, as in Published.
    """
    outcome = _Outcome(target, before)
    for index, change in enumerate(changes):
        rows[index] = outcome.add(change, rows[index])
    written = outcome.written
    touched = (key for key, row in written.items() if row is not None or key in before)
    paths = dict.fromkeys(
        keys.parent_of(key) for key in touched if keys.name_of(key) in keys.DOCUMENT_NAMES
    )
    # The old documents are loaded here, before their rows are replaced.
    edits = [outcome.edit_of(path) for path in paths] if isinstance(target, Draft) else []
    replaced = {key for key in written if key in before} | {c.key for c in changes if c.is_blind}
    target.archive(replaced)
    target.put([row for row in written.values() if row is not None])
    target.delete([key for key in replaced if written[key] is None])
    if isinstance(target, Draft):
        indexing.update(target, edits)
    return outcome.joined


class _Outcome:
    """What a run of changes comes to, worked out before anything is written."""

    def __init__(self, target: Target, before: Mapping[str, Stored]) -> None:
        self._target, self._before = target, before
        self._state: dict[str, Stored | None] = {}
        self.written: dict[str, Row | None] = {}
        self.joined: dict[str, int] = {}

    def add(self, change: Change, row: Row | None) -> Row | None:
        """Take a change and its row. Returns the row as it will be stored."""
        present = self._at(change.key)
        if change.precondition is not None:
            _check(change.key, change.precondition, present)
        if present and change.only_if_absent:
            return row
        document = change.value if isinstance(change.value, Document) else None
        if document and row:
            old = self._document(present)
            new = self._merged(change, change.edit, old, document)
            if change.edit and old and _is_same(old, new):
                return row
            row = row if new is document else row_of(change.key, document := new)
            if row and (source := change.provenance or (present and present.provenance)):
                row["provenance"] = source
            if row and new.kind:
                row["identity"] = _identity(change, present, old, new)
                # A group that was consolidated stays so, since its writer never saw the members.
                row["consolidated"] |= bool(new.kind == "group" and old and old.consolidated)
        self.written[change.key] = row
        self._state[change.key] = Stored.of(row, document) if row else None
        return row

    def edit_of(self, path: str) -> indexing.Edit:
        own = nodes.document_keys(path)
        old = {key: self._before[key] for key in own if key in self._before}
        new = {key: row for key in own if (row := self._at(key))}
        return indexing.Edit(path, self._node(path, old), self._node(path, new))

    def _merged(
        self, change: Change, edit: Edit | None, old: Document | None, new: Document
    ) -> Document:
        if edit is None:
            is_plain = old and old.types and change.plain_view
            return carry_types(old, new, change.plain_view == "plain") if old and is_plain else new
        path, at_fault = keys.parent_of(change.key), change.key
        makers = [change.key]
        if keys.name_of(change.key) == keys.ZATTRS:
            makers = [keys.join(path, name) for name in (keys.ZARRAY, keys.ZGROUP)]
        node = next((row for key in makers if (row := self._at(key)) and row.kind), None)
        try:
            if edit.creates and (node is None or node.identity == edit.identity):
                return new
            if node is None or not (edit.creates or node.identity == edit.identity):
                at_fault = node.key if node else change.key
                raise Clash("replaced" if node else "deleted or moved")
            merged = merging.merge(old, new, edit, change.typed)
        except Clash as clash:
            if isinstance(self._target, Stage):
                raise clash.error(path, "another handle in this transaction") from None
            raise conflicts.blame(self._target.connection, at_fault, clash) from None
        if edit.creates and node.identity is not None:
            self.joined[path] = node.identity
        return merged

    def _at(self, key: str) -> Stored | None:
        return self._state.get(key, self._before.get(key))

    def _document(self, row: Stored | None) -> Document | None:
        return row.document(self._target.tree) if row and row.is_document else None

    def _node(self, path: str, rows: Mapping[str, Stored]) -> indexing.Node | None:
        found = rows and nodes.sources(path, {key: row.kind for key, row in rows.items()})
        if not found:
            return None
        structure = rows[found[0]].document(self._target.tree)
        return indexing.Node(structure, self._document(rows.get(found[1])))


def _is_same(old: Document, new: Document) -> bool:
    is_as_consolidated = old.consolidated or not new.consolidated
    return is_as_consolidated and old.types == new.types and old.compact == new.compact


def _identity(change: Change, present: Stored | None, old: Document | None, new: Document) -> int:
    if change.identity is not None:
        return change.identity
    is_kept = old and old.kind and (change.edit or merging.has_same_layout(old, new))
    if is_kept and present and present.identity is not None:
        return present.identity
    return change.edit.identity if change.edit else merging.new_identity()


def _check(key: str, precondition: Precondition, present: Stored | None) -> None:
    etag = None if present is None else etag_of(present.checksum)
    if precondition.fails_match(etag) or precondition.fails_none_match(etag):
        state = "does not exist" if etag is None else f"exists with the ETag {etag}"
        raise PreconditionError(f"{key} {state}, which the request's condition rules out")
