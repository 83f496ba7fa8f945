"""Updates the search index within the writing transaction, for changed attributes only."""

import json
import threading
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from itertools import batched
from math import prod
from typing import Any

import sqlalchemy as sa
from cachetools import LRUCache, cached

from zarrbase import limits
from zarrbase.catalog.db.database import (
    Among,
    Connection,
    Row,
    Spread,
    as_list,
    bounds_of,
    is_under,
)
from zarrbase.catalog.db.schema import BY_VALUE, index_rows, node_summaries
from zarrbase.catalog.read.node_documents import NodeDocuments
from zarrbase.catalog.read.stored_keys import SLICE
from zarrbase.catalog.rules.validity import Validation
from zarrbase.catalog.write.drafts import Draft
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.formats.metadata.rewrites import changed_names
from zarrbase.query import datasets, fields, schema_marks, terms
from zarrbase.query.index_rows import IndexRow, fits, index_rows_of
from zarrbase.values import jsontext

# Longer attributes are not copied to the node summary; a search that shows them reads the document.
_SUMMARY_BYTES = 16 << 10
NO_ATTRIBUTES = '"attributes":{},"types":{}'
# The `owner` values of index rows that do not come from an attribute.
_PLACE, _OUTLINE, _STAMP, _ROOT, DERIVED = "@place", "@outline", "@stamp", "@root", "@derived"
_MARKS = schema_marks.MARKS.key

_paths = sa.bindparam("paths", type_=sa.Text)
_owned = index_rows.c.path + "\x01" + index_rows.c.owner
_DROP_OWNED = index_rows.delete().where(
    Among(index_rows.c.path, _paths), Spread(_owned, sa.bindparam("owned"))
)
_DROP_INDEX_ROWS = index_rows.delete().where(Among(index_rows.c.path, _paths))
_DROP_RENEWED = _DROP_INDEX_ROWS.where(
    *(index_rows.c.owner != o for o in (_STAMP, DERIVED, _MARKS))
)
_DROP_MARKS = index_rows.delete().where(
    sa.text(BY_VALUE), index_rows.c.field == _MARKS, Among(index_rows.c.term, sa.bindparam("terms"))
)
_DROP_SUMMARIES = node_summaries.delete().where(Among(node_summaries.c.path, _paths))
# Summaries go first, for the sake of catalog/derived/rows.py.
_DROP_UNDER = [
    table.delete().where(is_under(table.c.path)) for table in (node_summaries, index_rows)
]


@dataclass(frozen=True, slots=True)
class NodeChange:
    path: str
    old: NodeDocuments | None
    new: NodeDocuments | None
    was_damaged: bool = False  # The old document is unreadable, so drop all the node's rows.


@dataclass(slots=True)
class _Work:
    """The rows that a slice of edits drops and adds."""

    gone: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    owned: list[str] = field(default_factory=list)
    index_rows: list[Row] = field(default_factory=list)
    node_summaries: list[Row] = field(default_factory=list)


def update(draft: Draft, edits: Iterable[NodeChange]) -> None:
    """Index nodes that were created, changed or deleted. The write must hold their lock keys."""
    connection = draft.connection
    for some in batched(edits, SLICE, strict=False):
        stamp, work = _stamp(draft.author.name, draft.time), _Work()
        for edit in some:
            _plan(work, edit, stamp, draft.validation)
        _drop(draft, work.gone)
        if work.kept:
            connection.run(_DROP_OWNED, paths=as_list(work.kept), owned=as_list(work.owned))
        connection.database.insert_texts(connection, node_summaries, work.node_summaries)
        connection.database.insert_texts(connection, index_rows, work.index_rows)


def rows_of(
    path: str, node: NodeDocuments, made: tuple[str, str] | None, validation: Validation | None
) -> tuple[Row, list[Row]]:
    """Return a node's summary, with all its attributes, and its index rows.

    `made` is the author and the time of its last edit, if they are still on record.
    """
    stamp: _Part = _stamp(*made) if made else ('"modified":null,"author":null', [])
    _plan(work := _Work(), NodeChange(path, None, node), stamp, validation)
    [summary] = work.node_summaries
    return (*summary[:-1], _copy(node.attrs_doc, limits.METADATA_BYTES)), work.index_rows


def renew(connection: Connection, found: Mapping[str, NodeDocuments]) -> None:
    """Index nodes again, as this release would. The write must hold their lock keys."""
    work = _Work()
    for path, node in found.items():
        _plan(work, NodeChange(path, None, node), ("", []), None)
    connection.run(_DROP_RENEWED, paths=as_list(found))
    connection.database.insert_texts(connection, index_rows, work.index_rows)


def add_marks(connection: Connection, marks: Mapping[str, IndexRow]) -> None:
    rows = [(path, *row, _MARKS) for path, row in marks.items()]
    connection.database.insert_texts(connection, index_rows, rows)


def drop_marks(connection: Connection, folder: str) -> None:
    """Remove the rows that say which nodes pass the schema of a folder."""
    connection.run(_DROP_MARKS, terms=as_list(schema_marks.marked([folder], [False, True]).terms))


def outline_of(node: NodeDocuments) -> nodes.Outline:
    document, dims = node.structure, node.attributes.plain.get(nodes.V2_DIMENSIONS)
    return nodes.outline(keys.name_of(document.key), str(document.kind), document.content, dims)


def drop_folder(draft: Draft, path: str) -> None:
    """Remove the node at `path`, and all nodes under it, from the index."""
    for statement in _DROP_UNDER:
        draft.connection.run(statement, **bounds_of(path))
    _drop(draft, [path])


def _drop(draft: Draft, paths: list[str]) -> None:
    for statement in (_DROP_SUMMARIES, _DROP_INDEX_ROWS) if paths else ():
        draft.connection.run(statement, paths=as_list(paths))


type _Part = tuple[str, list[IndexRow]]  # JSON members of a node summary, and their index rows.


def _plan(work: _Work, edit: NodeChange, stamp: _Part, validation: Validation | None) -> None:
    path, old, new = edit.path, edit.old, edit.new
    if edit.was_damaged or (old and not new):
        work.gone.append(path)
    marks = []
    if validation and validation.rules.schemas:
        marks = validation.marks(path, *(node.attributes if node else None for node in (old, new)))
    if new is None:
        return
    outline, attributes = _outline(*new.outline_key), new.attributes
    added: dict[str, list[IndexRow]] = {_STAMP: stamp[1]} | ({_MARKS: marks} if marks else {})
    if old is None:
        added[_PLACE] = _place(path)
    if old is None or old.outline_key != new.outline_key:
        has_dimensions = any(row[0] == "@dims" and row[1] < terms.UNSORTED for row in outline[1])
        added[_OUTLINE] = outline[1] + datasets.member_rows(path, has_dimensions)
    added[_ROOT] = datasets.root_rows(new.structure.kind, attributes.plain)
    changed = list(changed_names(old.attributes, attributes)) if old else list(attributes.plain)
    if (room := new.room) != (old.room if old else room):
        changed = list({*changed, *attributes.plain})
    chosen = attributes.only(changed) if old else attributes
    for name, value in (chosen.values() if chosen.types else chosen.plain).items():
        owner = fields.key_of("", name)
        is_in = fits(attributes.plain[name], room)
        added[owner] = index_rows_of(owner, value) if is_in else [(owner, terms.LARGE, "", None)]
    if old is not None:
        work.kept.append(path)
        owners = added.keys() | {fields.key_of("", name) for name in changed}
        work.owned += [f"{path}\x01{owner}" for owner in owners]
    work.index_rows += [(path, *row, owner) for owner, found in added.items() for row in found]
    attrs_doc = new.attrs_doc.key if new.attrs_doc else None
    work.node_summaries.append(
        (path, new.structure.key, attrs_doc, f"{outline[0]},{stamp[0]}", _copy(new.attrs_doc))
    )


def _place(path: str) -> list[IndexRow]:
    found = index_rows_of("@path", path, words=False)
    found += index_rows_of("@name", keys.name_of(path), words=False)
    return found + [(fields.WORDS.key, word, "@name", None) for word in terms.words_of(path)]


# Most arrays share their structure with many others.
@cached(LRUCache(1 << 20, lambda part: part[2]), lock=threading.Lock())
def _outline(name: str, kind: str, structure: str, dims: str) -> tuple[str, list[IndexRow], int]:
    """Return the summary members and index rows of a node's structure, and a size for the cache."""
    content = json.loads(structure)
    parts: dict[str, Any] = asdict(nodes.outline(name, kind, content, json.loads(dims)))
    searched = parts | {
        "chunks": None,
        "ndim": None if parts["shape"] is None else len(parts["shape"]),
    }
    # A crafted shape could make a number with millions of digits.
    if (shape := parts["shape"]) is not None and sum(n.bit_length() for n in shape) < 1000:
        item = nodes.item_bytes(content)
        searched |= {"size": prod(shape), "nbytes": item and item * prod(shape)}
    found = [
        row
        for part, value in searched.items()
        if value is not None
        for row in index_rows_of(f"@{part}", value, words=False)
    ]
    return jsontext.for_sql(jsontext.dumps(parts))[1:-1], found, len(structure) + len(dims)


def _stamp(author: str, time: str) -> _Part:
    modified = terms.instant_text(terms.of_text(time)[0])
    found = index_rows_of("@modified", modified) + index_rows_of("@author", author, words=False)
    return jsontext.dumps({"modified": modified, "author": author})[1:-1], found


def _copy(source: Document | None, most: int = _SUMMARY_BYTES) -> str | None:
    if source is None:
        return NO_ATTRIBUTES
    if len(source.text) > most:
        return None
    return f'"attributes":{jsontext.strict(source.attributes_text)},"types":{source.types_text}'
