"""Loads the documents of nodes, in either Zarr format."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from zarrbase import limits
from zarrbase.catalog.read import stored_keys
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.read.trees import Tree
from zarrbase.errors import CorruptionError
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes
from zarrbase.formats.metadata.documents import Document
from zarrbase.query.index_rows import room_in
from zarrbase.values import jsontext
from zarrbase.values.typed import Attributes


@dataclass(frozen=True, slots=True)
class NodeDocuments:
    """A node's structure document and attributes document.

    In v3 they are the same document. In v2 the attributes document may be absent.
    """

    structure: Document
    attrs_doc: Document | None

    @property
    def attributes(self) -> Attributes:
        return self.attrs_doc.attributes if self.attrs_doc else Attributes({})

    @property
    def room(self) -> int | None:
        is_long = self.attrs_doc and len(self.attrs_doc.text) > 2 * limits.INDEXED_NODE_ITEMS
        return room_in(self.attributes.plain) if is_long else None

    @property
    def outline_key(self) -> tuple[str, str, str, str]:
        """Everything that the node's outline depends on, for use as a cache key."""
        name = keys.name_of(self.structure.key)
        dims = self.attributes.plain.get(nodes.V2_DIMENSIONS) if name == keys.ZARRAY else None
        spelled = "null" if dims is None else jsontext.dumps(dims)
        return name, str(self.structure.kind), self.structure.structure_text, spelled


def rows_of(tree: Tree, paths: Collection[str]) -> dict[str, Stored]:
    return stored_keys.find(tree, [key for path in paths for key in nodes.document_keys(path)])


def of(
    tree: Tree, paths: Collection[str], rows: Mapping[str, Stored] | None = None
) -> Iterator[tuple[str, NodeDocuments, int]]:
    """Yield each of the paths that is a node, with its documents and their latest revision.

    `rows` is the result of `rows_of`, if the caller has it.
    """
    rows = rows_of(tree, paths) if rows is None else rows
    kinds = {key: row.kind for key, row in rows.items()}
    for path in paths:
        if found := nodes.sources(path, kinds):
            own = [rows[key] for key in found if key in rows and rows[key].is_document]
            try:
                documents = [row.document(tree) for row in own]
            except CorruptionError, MemoryError:
                continue  # The other nodes can still be found.
            node = NodeDocuments(documents[0], next(iter(documents[1:]), None))
            yield path, node, max(row.revision for row in own)
