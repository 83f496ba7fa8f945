"""Setting and deleting keys."""

from collections.abc import Iterable, Mapping, Sequence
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

    def write(draft: Draft) -> None:
        # Plain chunks need no look at what is there, which makes their revision one round trip.
        apply(draft, look(draft, (c.key for c in changes if not c.is_blind)), changes, rows)

    revision = commit(database, origin, claims, fingerprint, write)
    return Published(revision, [row["checksum"] if row else None for row in rows])


def look(draft: Draft, wanted: Iterable[str]) -> dict[str, Stored]:
    """The rows of keys, and of all the documents of any node that one of them belongs to."""
    names = set(wanted)
    for path in {keys.parent_of(key) for key in names if keys.is_metadata_key(key)}:
        names.update(nodes.document_keys(path))
    return stored.find(draft.connection, names) if names else {}


def apply(
    draft: Draft, before: Mapping[str, Stored], changes: Sequence[Change], rows: list[Row | None]
) -> None:
    """Make changes, whose rows are given, within a revision that has claimed their keys.

    `before` comes from a `look` at those keys, or at least at those whose changes are not blind.
    """
    state: dict[str, Stored | None] = {}
    written: dict[str, Row | None] = {}
    for index, change in enumerate(changes):
        present = state.get(change.key, before.get(change.key))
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
        state[change.key] = _succeeding(present, rows[index], document)
    touched = (key for key, row in written.items() if row is not None or key in before)
    paths = dict.fromkeys(
        keys.parent_of(key) for key in touched if keys.name_of(key) in keys.DOCUMENT_NAMES
    )
    # The old documents are loaded here, before their rows are replaced.
    edits = [_edit(draft, path, before, state) for path in paths]
    replaced = {key for key in written if key in before} | {c.key for c in changes if c.is_blind}
    draft.archive(replaced)
    draft.put([row for row in written.values() if row is not None])
    draft.delete([key for key in replaced if written[key] is None])
    indexing.update(draft, edits)


def _succeeding(
    present: Stored | None, row: Row | None, document: Document | None
) -> Stored | None:
    if row is None:
        return None
    # A group that was consolidated stays so, since its writer was never shown the members.
    if present and present.consolidated and row.get("kind") == "group":
        row["consolidated"] = True
    kind, flag = row.get("kind"), row.get("consolidated")
    return Stored(row["key"], 0, row["checksum"], kind, flag, bool(document), None, None, document)


def _edit(
    draft: Draft, path: str, before: Mapping[str, Stored], state: Mapping[str, Stored | None]
) -> indexing.Edit:
    own = nodes.document_keys(path)
    old = {key: before[key] for key in own if key in before}
    new = {key: row for key in own if (row := state.get(key, old.get(key)))}
    return indexing.Edit(path, _node(draft, path, old), _node(draft, path, new))


def _node(draft: Draft, path: str, rows: Mapping[str, Stored]) -> indexing.Node | None:
    if not rows or not (found := nodes.sources(path, {key: row.kind for key, row in rows.items()})):
        return None
    structure, holder = rows[found[0]], rows.get(found[1])
    attributes = holder.document(draft.connection) if holder and holder.is_document else None
    return indexing.Node(structure.document(draft.connection), attributes)


def delete_folder(database: Database, origin: Origin, path: str) -> int:
    """Delete every key under `path`, and return the revision."""
    path = keys.clean_path(path)

    def delete(draft: Draft) -> None:
        draft.delete_folder(path)
        indexing.drop_folder(draft, path)

    return commit(database, origin, [path], path, delete)


def _check(key: str, precondition: Precondition, present: Stored | None) -> None:
    etag = None if present is None else etag_of(present.checksum)
    if precondition.fails_match(etag) or precondition.fails_none_match(etag):
        state = "does not exist" if etag is None else f"exists with the ETag {etag}"
        raise PreconditionError(f"{key} {state}, which the request's condition rules out")
