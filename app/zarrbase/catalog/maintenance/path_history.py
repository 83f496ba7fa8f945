"""Where a folder's data has been, which tags keep it, and where else it is now."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog.db.database import Connection, bounds_of
from zarrbase.catalog.db.schema import entries, past_entries, revisions
from zarrbase.catalog.maintenance import occupancy
from zarrbase.catalog.read import listings, trees
from zarrbase.catalog.read.trees import Source, Sources
from zarrbase.catalog.versions import tags
from zarrbase.formats import keys
from zarrbase.formats.wire.reports import Tag

ALWAYS = 1 << 62
_MOST_SURVIVORS = 100

MOVES = sa.select(*revisions.c["id", "source", "path"]).where(revisions.c.action == "move")


@dataclass(frozen=True, slots=True)
class Residence:
    """The data was at `path` from one revision, until another took it away."""

    path: str
    since: int = 0
    until: int = ALWAYS

    @property
    def bounds(self) -> dict[str, str]:
        return bounds_of(self.path)


def _is_the_same(table: sa.Table) -> trees.Condition:
    """A row is a node, or has bytes, that has been in the folder from `own_low` to `own_high`."""

    def own(name: str) -> sa.Select[*tuple[Any, ...]]:
        def inside(other: sa.Table) -> trees.Condition:
            return (other.c.key >= sa.bindparam("own_low")) & (
                other.c.key < sa.bindparam("own_high")
            )

        twins: Any = (Source(entries.alias()), Source(past_entries.alias()))  # type: ignore[arg-type]
        found = trees.rows_of(twins, ["identity", "blob", "blob_offset"], inside)
        return sa.select(found.c.identity if name == "identity" else _place(found))

    return table.c.identity.in_(own("identity")) | _place(table).in_(own("place"))


def _place(rows: Any) -> sa.ColumnElement[str]:
    place: sa.ColumnElement[str] = rows.c.blob + " " + sa.cast(rows.c.blob_offset, sa.Text)
    return place


def _the_same(sources: Sources) -> sa.ClauseElement:
    found = trees.rows_of(sources, ["key"], lambda t: trees.is_inside(t) & _is_the_same(t))
    return sa.select(found).limit(1)


_SURVIVORS = sa.select(entries.c.key).where(_is_the_same(entries)).order_by(entries.c.key)


def residences_of(connection: Connection, path: str) -> list[Residence]:
    """`path` itself, and where what lies there was before it was moved there."""
    moves = connection.rows(MOVES)
    arrivals = sorted((target + "/", number, source) for number, source, target in moves)
    departures = defaultdict[str, list[tuple[int, str]]](list)
    for number, source, target in moves:
        departures[source].append((number, target))

    def into(stay: Residence) -> Iterator[tuple[int, str, str]]:
        for low, high in [
            *((f"{p}/", f"{p}/\0") for p in keys.ancestors_of(stay.path)),
            stay.bounds.values(),
        ]:
            for target, number, source in arrivals[
                bisect_left(arrivals, (low,)) : bisect_left(arrivals, (high,))
            ]:
                if stay.since <= number < stay.until:
                    here = max(target[:-1], stay.path, key=len)
                    yield number, here, source + here[len(target) - 1 :]

    def leaving(place: str) -> list[tuple[int, str]]:
        return [each for above in keys.lineage_of(place) for each in departures.get(above, ())]

    found, waiting = {Residence(path): None}, [Residence(path)]
    while waiting:
        stay = waiting.pop()
        for number, here, before in into(stay):
            later = min(
                (move for move in leaving(here) if number < move[0] < stay.until), default=None
            )
            # What only passed through is alive elsewhere, and so is its earlier history.
            if later is None or keys.is_within(later[1], stay.path):
                since = max((n for n, _ in leaving(before) if n < number), default=0)
                for span in occupancy.spans_of_last(connection, before, since, number):
                    if (earlier := Residence(before, *span)) not in found:
                        found[earlier] = None
                        waiting.append(earlier)
    return list(found)


def tags_of(connection: Connection, path: str, stay: Residence) -> tuple[list[Tag], list[Tag]]:
    """The tags that keep the data during a stay, and those that keep only other data there."""
    ours, others = list[Tag](), list[Tag]()
    for tag in tags.around(connection, stay.path):
        then, shared = trees.past(connection, tag.revision), max(tag.path, stay.path, key=len)
        if stay.since <= tag.revision < stay.until and not listings.is_empty(then, shared):
            is_ours = stay.until == ALWAYS or then.rows(
                _the_same, **_own(path), **bounds_of(shared)
            )
            (ours if is_ours else others).append(tag)
    return ours, others


def survivors(connection: Connection, path: str) -> list[str]:
    """The topmost folders elsewhere that have its nodes or its bytes now, by a copy or a move."""
    found = {keys.parent_of(key) for (key,) in connection.run(_SURVIVORS, **_own(path))}
    outside = {folder for folder in found if not keys.is_within(folder, path)}
    return sorted(f for f in outside if outside.isdisjoint(keys.ancestors_of(f)))[:_MOST_SURVIVORS]


def _own(path: str) -> dict[str, str]:
    return {f"own_{name}": bound for name, bound in bounds_of(path).items()}
