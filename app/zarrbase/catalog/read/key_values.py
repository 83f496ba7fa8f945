"""Looks up the values of keys, and renders documents for each view."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.blobs import reader as blobs
from zarrbase.blobs.packer import Location
from zarrbase.blobs.reader import Part
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Database, Row, Spread, as_list, bounds_of
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read import (
    guards,
    linked_files,
    overwrites,
    plain_folders,
    retention,
    stored_keys,
    trees,
)
from zarrbase.catalog.read.scopes import Scope, open_tree
from zarrbase.catalog.read.trees import Source, Sources, Tree
from zarrbase.errors import CorruptionError, UnavailableError
from zarrbase.formats import keys
from zarrbase.formats.metadata import consolidated, documents, portable
from zarrbase.formats.wire.batch import STRICT_VIEWS, Array, Gone, View
from zarrbase.values import jsontext

_LOCATION = ("key", "blob", "blob_offset", "size", "checksum")
_OUTLINE = (*_LOCATION, "kind", "consolidated", "provenance", "revision", "identity")
_IDENTITY, _CHECKSUM = map(_OUTLINE.index, ("identity", "checksum"))
_ANYWHERE = sa.select(
    trees.rows_of(tuple(map(Source, schema.VALUE_TABLES)), _LOCATION, trees.is_listed)
)


def _values(sources: Sources) -> sa.ClauseElement:
    """Select the rows of `keys`, leaving out the text of nodes that are also in `unread`."""
    row = trees.rows_of(sources, [*_OUTLINE, "text", "types"], trees.is_listed).c
    is_unread = row.kind.is_not(None) & Spread(row.key, sa.bindparam("unread"))
    texts = (sa.case((is_unread, sa.null()), else_=row[n]).label(n) for n in ("text", "types"))
    return sa.select(*(row[name] for name in _OUTLINE), *texts)


def _members(sources: Sources) -> sa.ClauseElement:
    """Select the documents under a path in one snapshot, or none if they exceed the limits."""
    most_documents = 2 * consolidated.MOST_NODES  # A v2 node has two.
    found = trees.first_of(
        sources, ["key", "kind", "size"], trees.is_document_inside, most_documents + 1
    )
    is_small = sa.select(
        sa.and_(
            sa.func.count() <= most_documents,
            sa.func.count(found.c.kind) <= consolidated.MOST_NODES,
            sa.func.sum(found.c.size) <= consolidated.MOST_BYTES,
        )
    ).scalar_subquery()
    # Use an empty range: with a filter, SQLite would scan the documents just to discard them.
    high = sa.case((is_small, sa.bindparam("high")), else_="")
    members = trees.rows_of(
        sources,
        ["key", "kind", "text", "types", "checksum", "identity"],
        lambda t: sa.and_(t.c.key >= sa.bindparam("low"), t.c.key < high, t.c.text.is_not(None)),
    )
    return sa.select(members).order_by(members.c.key)


@dataclass(frozen=True, slots=True)
class Value:
    """A document's bytes, or the location of any other value."""

    key: str
    checksum: int
    content: bytes | Location
    revision: int
    # True if `content` embeds the documents of other keys, which `checksum` does not cover.
    consolidated: bool = False
    facts: dict[str, Any] | None = None  # Extra details for this view; see `batch.Found`.

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.size

    def part(self, positions: range) -> Part | bytes:
        if isinstance(self.content, bytes):
            return self.content[positions.start : positions.stop]
        return Part(self.key, self.content, positions)


def find(database: Database, scope: Scope, wanted: Collection[str], view: View) -> dict[str, Value]:
    """The values of those keys that exist. docs/reference/store-spec.md describes the views."""
    return find_within(database, scope, wanted, view, ())[0]


def find_within(
    database: Database, scope: Scope, wanted: Collection[str], view: View, arrays: Collection[Array]
) -> tuple[dict[str, Value], list[Gone]]:
    """Return the values as `find` does, and which `arrays` were removed, replaced or resized.

    Both come from the same snapshot.
    """
    names = {keys.check_key(key) for key in wanted}
    unread = {documents.check_document_key(array.node) for array in arrays} - names
    # A .zmetadata is generated on demand, not stored. One exists wherever a .zgroup does.
    makers = {
        keys.join(keys.parent_of(key), keys.ZGROUP): key
        for key in names
        if view in ("snapshot", *STRICT_VIEWS) and keys.name_of(key) == keys.ZMETADATA
    }
    if not (every := names | unread):
        return {}, []
    with open_tree(database, scope, keys.common_folder(every), every) as tree:
        rows = tree.proven_rows(
            _values, keys=as_list(every | makers.keys()), unread=as_list(unread)
        )
        values, size = dict[str, Value](), 0
        for row in (row for row in rows if row[0] not in unread):
            values[row[0]] = value = _value(tree, view, *row)
            if value.consolidated:
                check_documents(size := size + value.size)
        for key in [makers[group] for group in makers.keys() & values.keys()]:
            if key not in values and (made := _zmetadata(tree, key, view)):
                values[key] = made
                check_documents(size := size + made.size)
        if view == "shared":
            values |= _as_groups(tree, names - values.keys())
        nodes = {row[0]: row for row in rows} if arrays else {}
        checked = (_check_array(tree, scope, array, nodes.get(array.node)) for array in set(arrays))
        return values, [gone for gone in checked if gone]


def _as_groups(tree: Tree, absent: set[str]) -> dict[str, Value]:
    """Return the values of those absent keys that make a plain folder appear as a group."""
    found: dict[str, Value] = {}
    for key in absent:
        path, name = keys.parent_of(key), keys.name_of(key)
        group = keys.join(path, keys.ZGROUP if name == keys.ZMETADATA else name)
        if (
            keys.name_of(group) in consolidated.GROUPS
            and plain_folders.group_key(tree, path) == group
        ):
            text = consolidated.GROUPS[keys.name_of(group)]
            if name == keys.ZMETADATA:
                value = _zmetadata(tree, key, "shared")
            else:
                members = _inline(tree, key, "shared", False)[0] if name == keys.ZARR_JSON else None
                data = _encode(consolidated.attach(text, members) if members else text, "shared")
                value = Value(key, 0, data, 0, True)
            found |= {key: value} if value else {}
    return found


def _check_array(tree: Tree, scope: Scope, array: Array, row: Row | None) -> Gone | None:
    """Return what happened to `array`, or None if it is still as the reader expects."""
    identity = row and row[_IDENTITY]
    if row is None or identity != array.identity:
        return overwrites.describe_gone(tree, scope.user.rights, array, identity is not None)
    if array.reach is None and array.grid is None:
        return None
    state = guards.known_state(tree, array.node, array.identity, row[_CHECKSUM])
    if state is None and (node := stored_keys.find(tree, [array.node]).get(array.node)):
        state = guards.state_of(tree, node)
    return None if state is None or state.fits(array) else Gone(array, False, None, True)


def _zmetadata(tree: Tree, key: str, view: View) -> Value | None:
    members = _members_of(tree, keys.parent_of(key), view)
    if (text := consolidated.zmetadata(members)) is None:
        return None
    facts = {"members": consolidated.identities(members, 2)} if view == "snapshot" else None
    return Value(key, 0, _encode(text, view), 0, True, facts)


def check_documents(size: int) -> None:
    """Enforce the size limit on a reply's documents, which are held in memory and not streamed."""
    limits.check("the metadata in the reply", size, limits.METADATA_BYTES)


def read(catalog: Catalog, parts: Iterable[Part | bytes]) -> Iterator[list[memoryview]]:
    """Yield the bytes of `parts` in rounds, following any that gc has moved since the lookup."""

    def locate(lost: list[Part]) -> list[Location]:
        places: dict[tuple[str, int, int], list[Location]] = {}
        with catalog.database.read() as connection:
            rows = connection.rows(_ANYWHERE, keys=as_list({part.key for part in lost}))
        for key, blob, offset, size, checksum in rows:
            if blob is not None:
                at = Location(blob, offset, size, checksum)
                places.setdefault((key, size, checksum), []).append(at)
        found = []
        for part in lost:
            known = places.get((part.key, part.location.size, part.location.checksum))
            if not known:
                raise UnavailableError(f"{part.key} was erased while it was being read")
            found.append(part.location if part.location in known else known[0])
        return found

    return blobs.read(catalog.storage, parts, locate, partial(linked_files.read, catalog))


def _value(
    tree: Tree, view: View, key: str, blob: str, offset: int, size: int, checksum: int, *rest: Any
) -> Value:
    kind, was_consolidated, provenance, revision, identity, text, types = rest
    if text is None:
        at = Location(blob, offset, size, checksum)
        return Value(
            key, checksum, at, revision, False, {"checksum": checksum} if view == "live" else None
        )
    text = _shown(key, text, types, checksum, view)
    is_group = kind == "group" and keys.name_of(key) == keys.ZARR_JSON
    members, below = _inline(tree, key, view, was_consolidated) if is_group else (None, [])
    data = _encode(consolidated.attach(text, members) if members else text, view)
    facts = {
        "live": {"revision": revision, "identity": identity},
        "snapshot": {"revision": revision, "identity": identity}
        | ({"members": consolidated.identities(below, 3)} if below else {}),
        "stored": {"provenance": provenance, "was_consolidated": bool(was_consolidated)},
    }
    return Value(
        key, checksum, data, revision, members not in (None, consolidated.UNLISTED), facts.get(view)
    )


def _inline(
    tree: Tree, key: str, view: View, was_consolidated: bool
) -> tuple[str | None, list[consolidated.Member]]:
    """Return a v3 group's `consolidated_metadata` for this view, and the members that it lists."""
    if view in ("snapshot", "shared") or (view == "plain" and was_consolidated):
        members = _members_of(tree, keys.parent_of(key), view)
        if text := consolidated.inline(members):
            return text, members
    is_unlisted = view == "snapshot" or (view == "live" and was_consolidated)
    return consolidated.UNLISTED if is_unlisted else None, []


def _members_of(tree: Tree, path: str, view: View) -> list[consolidated.Member]:
    skip = len(keys.prefix_of(path))
    if tree.sources is trees.PAST and retention.thinned(
        tree.connection, tree.parameters["as_of"], path
    ):
        return []  # The client then reads node by node, and only the thinned arrays fail.
    try:
        found = [
            consolidated.Member(key[skip:], kind, _shown(key, text, types, checksum, view), node)
            for key, kind, text, types, checksum, node in tree.rows(_members, **bounds_of(path))
        ]
        return consolidated.with_plain_folders(found) if view == "shared" else found
    except CorruptionError:
        return []  # The client then reads node by node, and the undamaged nodes still open.


def _shown(key: str, text: str, types: str | None, checksum: int, view: View) -> str:
    stored_keys.verified(key, text, types, checksum)
    return portable.with_readable_fill(key, text) if view in STRICT_VIEWS else text


def _encode(text: str, view: View) -> bytes:
    return (jsontext.strict(text) if view in STRICT_VIEWS else text).encode()
