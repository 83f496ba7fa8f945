"""Traces a folder's data for a purge: its former paths, the tags that keep it, and its copies."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog.db.database import Connection, bounds_of
from zarrbase.catalog.db.schema import (
    ALWAYS,
    branch_entries,
    branches,
    entries,
    past_entries,
    revisions,
)
from zarrbase.catalog.maintenance import occupancy
from zarrbase.catalog.read import listings, trees
from zarrbase.catalog.read.trees import Source, Sources
from zarrbase.catalog.versions import tags
from zarrbase.formats import keys
from zarrbase.formats.wire.reports import Tag

_MOST_SURVIVORS = 100

MOVES = sa.select(*revisions.c["id", "source", "path"]).where(revisions.c.action == "move")


@dataclass(frozen=True, slots=True)
class Residence:
    """A period in which the data was at `path`: the revisions [`since`, `until`)."""

    path: str
    since: int = 0
    until: int = ALWAYS

    @property
    def bounds(self) -> dict[str, str]:
        return bounds_of(self.path)


def _is_the_same(table: sa.Table) -> trees.Condition:
    """Build the condition that a row is the same data as some row of a folder, past or present.

    That means the same node identity or the same bytes. `own_low` and `own_high` bound the folder.
    """

    def inside(other: sa.Table) -> trees.Condition:
        return (other.c.key >= sa.bindparam("own_low")) & (other.c.key < sa.bindparam("own_high"))

    def own() -> sa.Subquery:
        twins: Any = (Source(entries.alias()), Source(past_entries.alias()))  # type: ignore[arg-type]
        return trees.rows_of(twins, ["identity", "blob", "blob_offset"], inside)

    identities, places = sa.select(own().c.identity), sa.select(_place(own()))
    return table.c.identity.in_(identities) | _place(table).in_(places)


def _place(rows: Any) -> sa.ColumnElement[str]:
    place: sa.ColumnElement[str] = rows.c.blob + " " + sa.cast(rows.c.blob_offset, sa.Text)
    return place


def _the_same(sources: Sources) -> sa.ClauseElement:
    found = trees.rows_of(sources, ["key"], lambda t: trees.is_inside(t) & _is_the_same(t))
    return sa.select(found).limit(1)


_SURVIVORS = sa.select(entries.c.key).where(_is_the_same(entries)).order_by(entries.c.key)
_ON_BRANCHES = sa.select(*branch_entries.c["key", "branch"], branches.c.name).where(
    branches.c.id == branch_entries.c.branch,
    branch_entries.c.replaced_by == ALWAYS,
    _is_the_same(branch_entries),
)


def residences_of(connection: Connection, path: str) -> list[Residence]:
    """Return the residence at `path`, and the earlier ones of data that was moved there."""
    moves = connection.rows(MOVES)
    arrivals = sorted((target + "/", number, source) for number, source, target in moves)
    departures = defaultdict[str, list[tuple[int, str]]](list)
    for number, source, target in moves:
        departures[source].append((number, target))

    def into(period: Residence) -> Iterator[tuple[int, str, str]]:
        for low, high in [
            *((f"{p}/", f"{p}/\0") for p in keys.ancestors_of(period.path)),
            period.bounds.values(),
        ]:
            for target, number, source in arrivals[
                bisect_left(arrivals, (low,)) : bisect_left(arrivals, (high,))
            ]:
                if period.since <= number < period.until:
                    here = max(target[:-1], period.path, key=len)
                    yield number, here, source + here[len(target) - 1 :]

    def leaving(place: str) -> list[tuple[int, str]]:
        return [each for above in keys.lineage_of(place) for each in departures.get(above, ())]

    found, waiting = {Residence(path): None}, [Residence(path)]
    while waiting:
        period = waiting.pop()
        for number, here, before in into(period):
            later = min(
                (move for move in leaving(here) if number < move[0] < period.until), default=None
            )
            # Skip data that only passed through: it lives on elsewhere, with its earlier history.
            if later is None or keys.is_within(later[1], period.path):
                since = max((n for n, _ in leaving(before) if n < number), default=0)
                for span in occupancy.spans_of_last(connection, before, since, number):
                    if (earlier := Residence(before, *span)) not in found:
                        found[earlier] = None
                        waiting.append(earlier)
    return list(found)


def tags_of(connection: Connection, path: str, period: Residence) -> tuple[list[Tag], list[Tag]]:
    """Return the tags that keep the data during a residence, and those that keep other data."""
    ours, others = list[Tag](), list[Tag]()
    for tag in tags.around(connection, period.path):
        then, shared = trees.past(connection, tag.revision), max(tag.path, period.path, key=len)
        if period.since <= tag.revision < period.until and not listings.is_empty(then, shared):
            is_ours = period.until == ALWAYS or then.rows(
                _the_same, **_own(path), **bounds_of(shared)
            )
            (ours if is_ours else others).append(tag)
    return ours, others


def survivors(connection: Connection, path: str, erased: Collection[tuple[str, int]]) -> list[str]:
    """Return the topmost other folders that now have the nodes or bytes of `path`.

    They got them by a copy, a move or a merge. A folder on a branch is given as in a URL, such as
    `clim/@branch=fix`. The keys on branches that are `erased` do not count.
    """
    found = {"": {keys.parent_of(key) for (key,) in connection.run(_SURVIVORS, **_own(path))}}
    for key, branch, name in connection.rows(_ON_BRANCHES, **_own(path)):
        if (key, branch) not in erased:
            found.setdefault(f"@branch={name}", set()).add(keys.parent_of(key))
    return sorted(
        keys.join(folder, line)
        for line, folders in found.items()
        for folder in folders
        if not keys.is_within(folder, path) and folders.isdisjoint(keys.ancestors_of(folder))
    )[:_MOST_SURVIVORS]


def _own(path: str) -> dict[str, str]:
    return {f"own_{name}": bound for name, bound in bounds_of(path).items()}
