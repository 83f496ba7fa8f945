"""Setting and deleting keys."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from zarrbase.blobs.packing import Location
from zarrbase.catalog import stored
from zarrbase.catalog.database import Database
from zarrbase.catalog.revisions import Draft, Origin, claim_of, commit
from zarrbase.catalog.rows import Row, row_of
from zarrbase.catalog.search import indexing
from zarrbase.catalog.stored import Stored
from zarrbase.errors import PreconditionError
from zarrbase.formats import keys, nodes
from zarrbase.formats.batch import View
from zarrbase.formats.documents import Document
from zarrbase.formats.ranges import Precondition
from zarrbase.formats.rewriting import carry_types


@dataclass(frozen=True, slots=True)
class Change:
    """A key's new value, or None to delete it."""

    key: str
    value: Location | Document | None
    only_if_absent: bool = False
    precondition: Precondition | None = None
    # Set for a writer that knows nothing of types: how it was shown the document that it rewrites.
    plain_view: View | None = None

    @property
    def is_blind(self) -> bool:
        """Whether the outcome is the same whatever the key holds."""
        return not (self.only_if_absent or self.precondition or keys.is_metadata_key(self.key))


@dataclass(frozen=True, slots=True)
class Published:
    """A revision, and the checksum of what each of its changes stored."""

    revision: int
    checksums: list[int | None]


def etag_of(checksum: int) -> str:
    return f'"{checksum % (1 << 64):016x}"'


def publish(database: Database, origin: Origin, changes: Sequence[Change]) -> Published:
    """Make the changes in order, all or none. Their bytes must be durable already.

    Raises PreconditionError.
    """
    # Rows take time to make, so they are made before any lock is held.
    rows = [row_of(change.key, change.value) for change in changes]
    fingerprint = [
        (c.key, r and (r["checksum"], r.get("types"))) for c, r in zip(changes, rows, strict=True)
    ]
    claims = {claim_of(change.key) for change in changes}
    revision = commit(database, origin, claims, fingerprint, lambda d: _apply(d, changes, rows))
    return Published(revision, [row["checksum"] if row else None for row in rows])


def _apply(draft: Draft, changes: Sequence[Change], rows: list[Row | None]) -> None:
    # Plain chunks need no look at what is there, which makes their revision one round trip.
    wanted = {change.key for change in changes if not change.is_blind}
    for path in {keys.parent_of(key) for key in wanted if keys.is_metadata_key(key)}:
        wanted.update(nodes.document_keys(path))
    before = stored.find(draft.connection, wanted) if wanted else {}
    state = dict(before)
    written: dict[str, Row | None] = {}
    for index, change in enumerate(changes):
        present = state.get(change.key)
        if change.precondition is not None:
            _check(change.key, change.precondition, present)
        if present and change.only_if_absent:
            continue
        document = change.value if isinstance(change.value, Document) else None
        if present and present.is_document and document and change.plain_view:
            old = present.document(draft.connection)
            if old.types:
                document = carry_types(old, document, change.plain_view == "plain")
                rows[index] = row_of(change.key, document)
        written[change.key] = rows[index]
        succeed(state, change.key, rows[index], document)
    unseen = written.keys() - wanted
    store(draft, before, state, written, unseen)


def succeed(state: dict[str, Stored], key: str, row: Row | None, document: Document | None) -> None:
    """Bring `state` up to date with a key's new row."""
    present = state.pop(key, None)
    if row is not None:
        # A group that was consolidated stays so, since its writer was never shown the members.
        if present and present.consolidated and row.get("kind") == "group":
            row["consolidated"] = True
        kind, flag = row.get("kind"), row.get("consolidated")
        state[key] = Stored(
            key, 0, row["checksum"], kind, flag, bool(document), None, None, document
        )


def store(
    draft: Draft,
    before: Mapping[str, Stored],
    after: Mapping[str, Stored],
    written: Mapping[str, Row | None],
    unseen: Set[str] = frozenset(),
) -> None:
    """Write rows, and index their nodes. `unseen` keys may have rows that `before` lacks."""
    paths = dict.fromkeys(keys.parent_of(key) for key in written if keys.is_metadata_key(key))
    edits = [indexing.Edit(p, _node(draft, p, before), _node(draft, p, after)) for p in paths]
    replaced = (written.keys() & before.keys()) | unseen
    draft.archive(replaced)
    draft.put([row for row in written.values() if row is not None])
    draft.delete([key for key in replaced if written[key] is None])
    indexing.update(draft, edits)


def _node(draft: Draft, path: str, state: Mapping[str, Stored]) -> indexing.Node | None:
    rows = {key: state[key] for key in nodes.document_keys(path) if key in state}
    if not rows or not (found := nodes.sources(path, {key: row.kind for key, row in rows.items()})):
        return None
    structure, holder = rows[found[0]], rows.get(found[1])
    attributes = holder.document(draft.connection) if holder and holder.is_document else None
    return indexing.Node(structure.document(draft.connection), attributes)


def delete_folder(database: Database, origin: Origin, path: str) -> int:
    """Delete every key under `path`, and return the revision."""
    path = keys.clean_path(path)

    def apply(draft: Draft) -> None:
        draft.delete_folder(path)
        indexing.drop_folder(draft, path)

    return commit(database, origin, [path], path, apply)


def _check(key: str, precondition: Precondition, present: Stored | None) -> None:
    etag = None if present is None else etag_of(present.checksum)
    if precondition.fails_match(etag) or precondition.fails_none_match(etag):
        state = "does not exist" if etag is None else f"exists with the ETag {etag}"
        raise PreconditionError(f"{key} {state}, which the request's condition rules out")
