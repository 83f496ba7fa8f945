"""Finding the values of keys."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from zarrbase.blobs.packing import Location
from zarrbase.blobs.reading import Part
from zarrbase.catalog.database import Among, Connection, Database, as_list, bounds_of, is_under
from zarrbase.catalog.schema import IS_DOCUMENT, entries
from zarrbase.formats import consolidated, keys
from zarrbase.formats.batch import View
from zarrbase.values import jsontext

_VALUES = sa.select(
    entries.c.key,
    entries.c.blob,
    entries.c.blob_offset,
    entries.c.size,
    entries.c.checksum,
    entries.c.kind,
    entries.c.consolidated,
    entries.c.text,
).where(Among(entries.c.key, sa.bindparam("keys")))


def _members() -> sa.Select[str, str, str]:
    """The documents under a path in one snapshot, or none if there are too many."""
    most_documents = 2 * consolidated.MOST_NODES  # A v2 node has two.
    found = (
        sa.select(entries.c.key, entries.c.kind, entries.c.size)
        .where(is_under(entries.c.key), IS_DOCUMENT)
        .order_by(entries.c.key)
        .limit(most_documents + 1)
        .subquery()
    )
    is_small = sa.select(
        sa.and_(
            sa.func.count() <= most_documents,
            sa.func.count(found.c.kind) <= consolidated.MOST_NODES,
            sa.func.sum(found.c.size) <= consolidated.MOST_BYTES,
        )
    ).scalar_subquery()
    # An empty range, where a filter would make SQLite scan the documents to discard each.
    high = sa.case((is_small, sa.bindparam("high")), else_="")
    return (
        sa.select(entries.c.key, entries.c.kind, entries.c.text)
        .where(entries.c.key >= sa.bindparam("low"), entries.c.key < high, IS_DOCUMENT)
        .order_by(entries.c.key)
    )


_MEMBERS = _members()


@dataclass(frozen=True, slots=True)
class Value:
    """A document's bytes, or the location of any other value."""

    key: str
    checksum: int
    content: bytes | Location
    # `content` includes the documents of other keys, which `checksum` does not cover.
    consolidated: bool = False

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.size

    def part(self, positions: range) -> Part | bytes:
        if isinstance(self.content, bytes):
            return self.content[positions.start : positions.stop]
        return Part(self.key, self.content, positions)


def find(database: Database, wanted: Collection[str], view: View) -> dict[str, Value]:
    """The values of those keys that exist. docs/store-spec.md describes the views."""
    names = {keys.check_key(key) for key in wanted}
    # A .zmetadata is made, not stored, and stands wherever a .zgroup does.
    makers = {
        keys.join(keys.parent_of(key), keys.ZGROUP): key
        for key in names
        if view in ("snapshot", "plain") and keys.name_of(key) == keys.ZMETADATA
    }
    values: dict[str, Value] = {}
    with database.read() as connection:
        rows = connection.rows(_VALUES, keys=as_list(names | makers.keys()))
        for key, blob, offset, size, checksum, kind, was_consolidated, text in rows:
            if text is None:
                values[key] = Value(key, checksum, Location(blob, offset, size, checksum))
                continue
            is_group = kind == "group" and keys.name_of(key) == keys.ZARR_JSON
            members = _inline(connection, key, view, was_consolidated) if is_group else None
            data = _encode(consolidated.attach(text, members) if members else text, view)
            values[key] = Value(key, checksum, data, members not in (None, consolidated.UNLISTED))
        for key in [makers[group] for group in makers.keys() & values.keys()]:
            text = consolidated.zmetadata(_members_of(connection, keys.parent_of(key)))
            if text is not None and key not in values:
                values[key] = Value(key, 0, _encode(text, view), consolidated=True)
    return values


def _inline(connection: Connection, key: str, view: View, was_consolidated: bool) -> str | None:
    """What a v3 group shows as its `consolidated_metadata` in this view."""
    if view == "snapshot" or (view == "plain" and was_consolidated):
        members = consolidated.inline(_members_of(connection, keys.parent_of(key)))
        return members or (consolidated.UNLISTED if view == "snapshot" else None)
    return consolidated.UNLISTED if view == "live" and was_consolidated else None


def _members_of(connection: Connection, path: str) -> list[consolidated.Member]:
    skip = len(keys.prefix_of(path))
    rows = connection.rows(_MEMBERS, **bounds_of(path))
    return [consolidated.Member(key[skip:], kind, text) for key, kind, text in rows]


def _encode(text: str, view: View) -> bytes:
    return (jsontext.strict(text) if view == "plain" else text).encode()
