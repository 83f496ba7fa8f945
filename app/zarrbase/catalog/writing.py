"""Setting and deleting keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from zarrbase.blobs.packing import Location
from zarrbase.catalog.database import Among, Connection, Database, as_list
from zarrbase.catalog.revisions import Draft, Origin, claim_of, commit
from zarrbase.catalog.rows import Row, row_of
from zarrbase.catalog.schema import entries
from zarrbase.errors import PreconditionError
from zarrbase.formats import documents, keys
from zarrbase.formats.batch import View
from zarrbase.formats.documents import Document
from zarrbase.formats.ranges import Precondition
from zarrbase.formats.rewriting import carry_types

_IS_LISTED = Among(entries.c.key, sa.bindparam("keys"))
_PRESENT = sa.select(
    entries.c.key, entries.c.checksum, entries.c.consolidated, entries.c.types.is_not(None)
).where(_IS_LISTED)
_TYPED = sa.select(entries.c.key, entries.c.text, entries.c.types).where(_IS_LISTED)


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
        return not (self.only_if_absent or self.precondition or isinstance(self.value, Document))


@dataclass(slots=True)
class _Present:
    """A key's value as a revision goes on. `document` is loaded only where it matters."""

    checksum: int
    consolidated: bool
    document: Document | None = None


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
    looked_at = {change.key for change in changes if not change.is_blind}
    state = _load_present(draft.connection, changes, looked_at) if looked_at else {}
    before = state.keys() | ({change.key for change in changes} - looked_at)
    after: dict[str, Row | None] = {}
    for index, change in enumerate(changes):
        present = state.get(change.key)
        if change.precondition is not None:
            _check(change.key, change.precondition, present)
        if present and change.only_if_absent:
            continue
        document = change.value if isinstance(change.value, Document) else None
        if present and present.document and document and change.plain_view:
            document = carry_types(present.document, document, change.plain_view == "plain")
            rows[index] = row_of(change.key, document)
        row = after[change.key] = rows[index]
        if row is None:
            state.pop(change.key, None)
            continue
        # A group that was consolidated stays so, since its writer was never shown the members.
        if present and present.consolidated and row.get("kind") == "group":
            row["consolidated"] = True
        typed = document if document and document.types else None
        state[change.key] = _Present(row["checksum"], row.get("consolidated", False), typed)
    draft.archive(after.keys() & before)
    draft.put([row for row in after.values() if row is not None])
    draft.delete([key for key, row in after.items() if row is None and key in before])


def _load_present(
    connection: Connection, changes: Sequence[Change], wanted: set[str]
) -> dict[str, _Present]:
    found = connection.rows(_PRESENT, keys=as_list(wanted))
    state = {key: _Present(checksum, bool(flag)) for key, checksum, flag, _ in found}
    rewritten = {c.key for c in changes if c.plain_view and not c.only_if_absent}
    if typed := [key for key, *_, has_types in found if has_types and key in rewritten]:
        for key, text, types in connection.rows(_TYPED, keys=as_list(typed)):
            state[key].document = documents.from_stored(key, text, types)
    return state


def delete_folder(database: Database, origin: Origin, path: str) -> int:
    """Delete every key under `path`, and return the revision."""
    path = keys.clean_path(path)
    return commit(database, origin, [path], path, lambda draft: draft.delete_folder(path))


def _check(key: str, precondition: Precondition, present: _Present | None) -> None:
    etag = None if present is None else etag_of(present.checksum)
    if precondition.fails_match(etag) or precondition.fails_none_match(etag):
        state = "does not exist" if etag is None else f"exists with the ETag {etag}"
        raise PreconditionError(f"{key} {state}, which the request's condition rules out")
