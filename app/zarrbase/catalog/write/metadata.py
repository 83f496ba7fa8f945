"""Reads and writes metadata documents and their typed attributes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, chain, islice

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog import large_documents
from zarrbase.catalog.db.database import Database, as_list
from zarrbase.catalog.read import stored_keys, trees
from zarrbase.catalog.read.scopes import Scope, open_tree
from zarrbase.catalog.read.stored_keys import SLICE, Stored
from zarrbase.catalog.read.trees import Sources, Tree
from zarrbase.catalog.write import writer
from zarrbase.catalog.write.changes import Change, Target
from zarrbase.catalog.write.revisions import Origin, Plan, lock_key_of
from zarrbase.catalog.write.rows import Row, document_row
from zarrbase.errors import NoNodeError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents, nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.values.typed import Attributes


def _fetch_many(sources: Sources) -> sa.ClauseElement:
    found = trees.rows_of(sources, ["key", "text", "checksum", "types"], trees.is_listed)
    return sa.select(found).where(found.c.text.is_not(None))


@dataclass(frozen=True, slots=True)
class NodeRef:
    """Names an array or a group. If both formats exist and `zarr_format` is None, v3 is used."""

    path: str
    zarr_format: int | None = None


def store_documents(
    database: Database,
    origin: Origin,
    wanted: Collection[str],
    fingerprint: object,
    make: Callable[[str], Document],
) -> int | None:
    """Atomically replace each key's document with `make(key)`, and return the revision."""
    limits.check("the batch", len(wanted), limits.BATCH_KEYS, "keys")
    by_node: dict[str, list[str]] = {}
    for key in wanted:
        by_node.setdefault(lock_key_of(documents.check_document_key(key)), []).append(key)

    def prepared() -> Iterator[tuple[list[Change], list[Row | None]]]:
        for some in batched(by_node.values(), SLICE, strict=False):
            made = [make(key) for own in some for key in own]
            yield [Change(d.key, d) for d in made], list(map(document_row, made))

    # The first slice is prepared before any lock is held, and each later one while Postgres stores
    # the previous one.
    slices = prepared()
    first = list(islice(slices, 1))

    def apply(target: Target) -> None:
        before = writer.look(target, wanted)
        for changes, rows in chain(first, slices):
            writer.apply(target, before, changes, rows)

    return writer.write(database, origin, Plan(wanted), fingerprint, apply)


def load_text(database: Database, scope: Scope, key: str) -> tuple[str, str | None]:
    """The JSON texts of a document and of its types. Raises NotFoundError."""
    folder = keys.parent_of(documents.check_document_key(key))
    with open_tree(database, scope, folder, is_deep=False) as tree:
        _, _, text, types = stored_keys.fetch(tree, key)
    return text, types


def load_document(database: Database, scope: Scope, key: str) -> Document:
    """Return the document at `key`, which the caller must not modify. Raises NotFoundError."""
    folder = keys.parent_of(documents.check_document_key(key))
    with open_tree(database, scope, folder, is_deep=False) as tree:
        for row in stored_keys.find(tree, [key]).values():
            return row.document(tree)
    raise stored_keys.no_document(key)


def load_documents(database: Database, scope: Scope, wanted: Sequence[str]) -> list[Document]:
    """The documents at those of the keys that have one, in the order asked for."""
    limits.check("the batch", len(wanted), limits.BATCH_KEYS, "keys")
    names = dict.fromkeys(map(documents.check_document_key, wanted))
    if not names:
        return []
    with open_tree(database, scope, keys.common_folder(names), names) as tree:
        rows = tree.rows(_fetch_many, keys=as_list(names))
    found = {
        key: (stored_keys.verified(key, text, types, sum_), types)
        for key, text, sum_, types in rows
    }
    return [documents.from_stored(key, *found[key]) for key in names if key in found]


def load_attributes(database: Database, scope: Scope, node: NodeRef) -> Attributes:
    """Return a node's attributes, which the caller must not modify. Raises NotFoundError."""
    with open_tree(database, scope, keys.clean_path(node.path), is_deep=False) as tree:
        return _attrs_document(tree, node)[0].attributes


def change_attributes(
    database: Database,
    origin: Origin,
    node: NodeRef,
    fingerprint: object,
    change: Callable[[Attributes], Attributes],
) -> int | None:
    """Atomically apply `change` to a node's attributes, and return the revision."""

    def changed(old: Document) -> tuple[Document, Document, Row]:
        return old, (new := old.replacing(change(old.attributes))), document_row(new)

    # A large document is rewritten before any lock is held, and again only if it has changed.
    early, path = None, keys.clean_path(node.path)
    if large_documents.may_block() and origin.transaction is None:
        with suppress(ZarrbaseError):
            with open_tree(database, origin.scope, path, is_deep=False) as tree:
                seen = _attrs_document(tree, node)[0]
            early = changed(seen)

    def apply(target: Target) -> None:
        old, before = _attrs_document(target.tree, node)
        _, new, row = early if early and early[0] is old else changed(old)
        writer.apply(target, before, [Change(new.key, new)], [row])

    plan = Plan([keys.join(path, keys.ZARR_JSON)])  # Its lock covers v2 too.
    return writer.write(database, origin, plan, (node, fingerprint), apply)


def _attrs_document(tree: Tree, node: NodeRef) -> tuple[Document, dict[str, Stored]]:
    """Return the document with a node's attributes, and the node's rows.

    A v2 node with no .zattrs gets an empty document.
    """
    path = keys.clean_path(node.path)
    rows = stored_keys.find(tree, nodes.document_keys(path))
    found = nodes.sources(path, {key: row.kind for key, row in rows.items()}, node.zarr_format)
    if found is None:
        raise NoNodeError(f"there is no array or group at {path!r}{_why_not(rows)}")
    _, key = found
    return rows[key].document(tree) if key in rows else Document(key, "{}", {}), rows


def _why_not(rows: dict[str, Stored]) -> str:
    for key, row in rows.items():
        if not row.is_document:
            return f": {key} is not a valid JSON object"
        if keys.name_of(key) == keys.ZARR_JSON and not row.kind:
            return f': the node_type in {key} is not "array" or "group"'
    return ""
