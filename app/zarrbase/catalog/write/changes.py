"""Defines a change to a key, and computes the result of applying changes to the stored rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from zarrbase.blobs.packer import Location
from zarrbase.catalog.read import conflicts, guards, node_documents
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.write import search_index
from zarrbase.catalog.write.drafts import Draft
from zarrbase.catalog.write.rows import Row, row_of
from zarrbase.catalog.write.stage import Stage
from zarrbase.errors import CorruptionError, PreconditionError
from zarrbase.formats import keys
from zarrbase.formats.checksums import etag_of
from zarrbase.formats.metadata import merges, nodes, portable
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.merges import Edit, MergeConflict
from zarrbase.formats.metadata.rewrites import carry_types
from zarrbase.formats.wire.batch import Guard, View
from zarrbase.formats.wire.ranges import Precondition

type Target = Draft | Stage

_OTHER_V2_KIND = {keys.ZARRAY: keys.ZGROUP, keys.ZGROUP: keys.ZARRAY}


@dataclass(frozen=True, slots=True)
class Change:
    """A key's new value, or None to delete it."""

    key: str
    value: Location | Document | None
    only_if_absent: bool = False
    precondition: Precondition | None = None
    # Set if the writer knows nothing of attribute types: the view in which it read the document.
    plain_view: View | None = None
    edit: Edit | None = None
    guard: Guard | None = None
    typed: Collection[str] = ()  # The attributes whose types an edit's writer knows.
    identity: int | None = None  # Set for a node that is moved, copied, restored or committed.
    provenance: str | None = None  # If None, the document keeps its existing provenance.
    is_annotation: bool = False  # One of many edits of attributes, which no chunks will follow.

    @property
    def is_plain(self) -> bool:
        """Whether this sets or deletes non-metadata bytes, with no condition but its guard."""
        return not (self.only_if_absent or self.precondition or keys.is_metadata_key(self.key))

    @property
    def is_blind(self) -> bool:
        """Whether this can be applied without reading the key's current row."""
        return self.is_plain and not (self.guard and self.guard.needs_checksum)


class Outcome:
    """The result of a series of changes, computed before anything is written."""

    def __init__(self, target: Target, before: Mapping[str, Stored]) -> None:
        self._target, self._before = target, before
        self._state: dict[str, Stored | None] = {}
        self.written: dict[str, Row | None] = {}
        self.joined: dict[str, int] = {}

    def add(self, change: Change, row: Row | None) -> Row | None:
        """Apply a change and its row, and return the row as it will be stored."""
        present = self._at(change.key)
        if change.guard is not None:
            guards.check(self._target.tree, change.key, change.guard, self._at)
        if change.precondition is not None:
            _check(change.key, change.precondition, present)
        if present and change.only_if_absent:
            return row
        document = change.value if isinstance(change.value, Document) else None
        if document and row:
            try:
                old = self._document(present)
            except CorruptionError:
                if change.edit:
                    raise
                old = None  # Overwriting a damaged document is how it is repaired.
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
                if old and present and present.identity == row["identity"] and _is_resize(old, new):
                    self._note_amended(row, keys.parent_of(change.key))
        if row and change.guard and change.guard.seen is not None:
            self._note_amended(row, keys.parent_of(change.guard.node))
        self.written[change.key] = row
        self._state[change.key] = new_row = Stored.of(row, document) if row else None
        if new_row and new_row.kind == "array" and not change.is_annotation:
            guards.state_of(self._target.tree, new_row)  # Cache it, as chunk writes tend to follow.
        return row

    def edit_of(self, path: str) -> search_index.NodeChange:
        own = nodes.document_keys(path)
        old = {key: self._before[key] for key in own if key in self._before}
        new = {key: row for key in own if (row := self._at(key))}
        node = self._node(path, new)
        try:
            return search_index.NodeChange(path, self._node(path, old), node)
        except CorruptionError:
            return search_index.NodeChange(path, None, node, was_damaged=True)

    def _note_amended(self, row: Row, array: str) -> None:
        """Mark a row as a partial write, unless this write already replaced the whole value.

        maintenance/partial_writes.py uses the mark.
        """
        if row["key"] not in self.written or "amended_in" in (self.written[row["key"]] or ()):
            row["amended_in"] = array

    def _merged(
        self, change: Change, edit: Edit | None, old: Document | None, new: Document
    ) -> Document:
        if edit is None:
            if old and change.plain_view == "plain":
                new = portable.with_own_fill(old, new)
            is_plain = old and old.types and change.plain_view
            return carry_types(old, new, change.plain_view == "plain") if old and is_plain else new
        path, at_fault = keys.parent_of(change.key), change.key
        node_keys = [change.key]
        if keys.name_of(change.key) == keys.ZATTRS:
            node_keys = [keys.join(path, name) for name in (keys.ZARRAY, keys.ZGROUP)]
        node = next((row for key in node_keys if (row := self._at(key)) and row.kind), None)
        try:
            other = keys.join(path, _OTHER_V2_KIND.get(keys.name_of(change.key), change.key))
            if edit.creates and keys.name_of(change.key) in _OTHER_V2_KIND and self._at(other):
                at_fault = other
                raise MergeConflict("created")
            if edit.creates and (node is None or node.identity == edit.identity):
                return new
            if node is None or not (edit.creates or node.identity == edit.identity):
                at_fault = node.key if node else change.key
                raise MergeConflict("replaced" if node else "deleted or moved")
            merged = merges.merge(old, new, edit, change.typed)
        except MergeConflict as conflict:
            if isinstance(self._target, Stage):
                raise conflict.error(path, "another handle in this transaction") from None
            raise conflicts.blame(self._target.tree, at_fault, conflict) from None
        if edit.creates and node.identity is not None:
            self.joined[path] = node.identity
        return merged

    def _at(self, key: str) -> Stored | None:
        return self._state.get(key, self._before.get(key))

    def _document(self, row: Stored | None) -> Document | None:
        return row.document(self._target.tree) if row and row.is_document else None

    def _node(self, path: str, rows: Mapping[str, Stored]) -> node_documents.NodeDocuments | None:
        found = rows and nodes.sources(path, {key: row.kind for key, row in rows.items()})
        if not found:
            return None
        structure = rows[found[0]].document(self._target.tree)
        return node_documents.NodeDocuments(structure, self._document(rows.get(found[1])))


def _is_same(old: Document, new: Document) -> bool:
    is_as_consolidated = old.consolidated or not new.consolidated
    return is_as_consolidated and old.types == new.types and old.compact == new.compact


def _is_resize(old: Document, new: Document) -> bool:
    return old.content.get("shape") != new.content.get("shape") and (
        (old.attributes_text, old.types) == (new.attributes_text, new.types)
    )


def _identity(change: Change, present: Stored | None, old: Document | None, new: Document) -> int:
    if change.identity is not None:
        return change.identity
    is_kept = old and old.kind and (change.edit or merges.has_same_layout(old, new))
    if is_kept and present and present.identity is not None:
        return present.identity
    return change.edit.identity if change.edit else merges.new_identity()


def _check(key: str, precondition: Precondition, present: Stored | None) -> None:
    etag = None if present is None else etag_of(present.checksum)
    if precondition.fails_match(etag) or precondition.fails_none_match(etag):
        state = "does not exist" if etag is None else f"exists with the ETag {etag}"
        raise PreconditionError(f"{key} {state}, which the request's condition rules out")
