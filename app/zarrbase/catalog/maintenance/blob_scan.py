"""Scans the values that rows refer to, in the order of their blobs and offsets."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import sqlalchemy as sa

from zarrbase.blobs.packer import Location
from zarrbase.blobs.reader import Part
from zarrbase.catalog.db import schema
from zarrbase.catalog.read import trees

_PLACE = ("blob", "blob_offset", "size", "checksum")


@dataclass(frozen=True, slots=True)
class RowRef:
    """Identifies a row by its table and primary key.

    The last three fields are None where the table has no such column.
    """

    table: sa.Table
    key: str
    revision: int
    replaced_by: int | None
    transaction_id: str | None
    branch: int | None


@dataclass(frozen=True, slots=True)
class Value:
    """A value's location in a blob, and the rows that refer to it."""

    location: Location
    refs: list[RowRef]

    @property
    def part(self) -> Part:
        return Part(self.refs[0].key, self.location, range(self.location.size))


def value_tables(snapshot: sa.Connection) -> list[sa.Table]:
    """Return the tables that hold values. A backup by an earlier release lacks the newer ones."""
    found = sa.inspect(snapshot).get_table_names()
    return [table for table in schema.VALUE_TABLES if table.name in found]


def values(
    snapshot: sa.Connection, where: trees.Filter = lambda _: sa.true(), own_blobs: bool = True
) -> Iterator[Value]:
    """Yield the values in the chunk storage, or else those in linked files."""
    is_there = schema.is_own_blob if own_blobs else schema.is_linked

    def rows(number: int, table: sa.Table) -> sa.Select[*tuple[object, ...]]:
        extra = (
            schema.past_entries.c.replaced_by,
            schema.staged_entries.c.transaction_id,
            schema.branch_entries.c.branch,
        )
        own = (table.c.get(c.name, sa.cast(sa.null(), c.type).label(c.name)) for c in extra)
        home = sa.literal_column(str(number), sa.Integer).label("home")
        chosen = sa.select(*table.c[*_PLACE, "key", "revision"], *own, home)
        return chosen.where(is_there(table), where(table))

    tables = value_tables(snapshot)
    found = trees.union(rows(*numbered) for numbered in enumerate(tables))
    ordered = snapshot.execute(sa.select(found).order_by(*found.c[_PLACE]))
    for place, same in groupby(ordered, lambda row: row[:4]):
        refs = [RowRef(tables[row[-1]], *row[4:-1]) for row in same]
        yield Value(Location(*place), refs)


def by_blob(found: Iterator[Value]) -> Iterator[tuple[str, Iterator[Value]]]:
    return groupby(found, lambda value: value.location.blob)
