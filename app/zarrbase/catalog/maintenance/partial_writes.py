"""Thins runs of partial writes.

The caller holds the maintenance lock.

An instrument that fills a shard frame by frame stores the whole shard each time. Of such a run, gc
keeps only the first and last versions, and any that are pinned, as by a tag or a branch. The
version before a gap is extended across it, so that the history shows one change, and a row in
`thinnings` forbids reading the gap.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import attrgetter

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.catalog.db.database import Connection, Database, Row, bounds_of, time_of, time_text
from zarrbase.catalog.db.schema import (
    branch_bases,
    catalog,
    past_entries,
    revisions,
    thinnings,
    transactions,
)
from zarrbase.catalog.maintenance import expiry
from zarrbase.catalog.read import scopes, trees
from zarrbase.catalog.read.spans import merge_spans
from zarrbase.catalog.versions import tags
from zarrbase.catalog.write.dead_ranges import note_dead_ranges

_PAUSE = timedelta(minutes=limits.RUN_PAUSE_MINUTES)


@dataclass(frozen=True, slots=True)
class _Version:
    """A past value of a key.

    `span` holds the times when it was written and replaced. It is set only if the same author
    replaced it with a partial write, and with no long pause.
    """

    key: str
    revision: int
    replaced_by: int
    size: int
    blob: str | None
    is_amended: bool
    span: tuple[datetime, datetime] | None


@dataclass(slots=True)
class Thinned:
    """How many versions were dropped, their bytes, and the blobs that held those."""

    versions: int = 0
    bytes: int = 0
    blobs: set[str] = field(default_factory=set)


_past, _came, _went = past_entries.c, revisions.alias(), revisions.alias()
_FIRST, _LAST = (sa.bindparam(name, type_=sa.BigInteger) for name in ("first", "last"))
_ARRAY, _KEY = (sa.bindparam(name, type_=sa.Text) for name in ("array", "own_key"))
_IS_NEW = (
    _past.amended_in.is_not(None) & (_past.replaced_by > _FIRST) & (_past.replaced_by <= _LAST)
)
_WITH_REVISIONS = past_entries.outerjoin(_came, _came.c.id == _past.revision).outerjoin(
    _went, _went.c.id == _past.replaced_by
)
_PROGRESS = sa.select(sa.func.coalesce(catalog.c.thinned, 0))
_ADVANCE = catalog.update().values(thinned=_LAST)
_ANY = sa.select(_past.key).where(_IS_NEW).limit(1)
_ARRAYS = sa.select(_past.amended_in).where(_IS_NEW).distinct()
_KEYS = sa.select(_past.key).where(
    trees.is_inside(past_entries), _IS_NEW, _past.amended_in == _ARRAY
)
_VERSIONS = (
    sa.select(*_past["key", "revision", "replaced_by", "size", "blob", "amended_in"])
    .add_columns(_came.c.author_id == _went.c.author_id, _came.c.time, _went.c.time)
    .select_from(_WITH_REVISIONS)
    .where(_past.key.in_(_KEYS.correlate(None)), _past.replaced_by <= _LAST)
    .order_by(_past.key, _past.replaced_by)
)
# Overwrites, deletes and other people's edits, which someone may want to undo.
_OTHER_CHANGES = (
    sa.select(_past.replaced_by)
    .select_from(_WITH_REVISIONS)
    .where(trees.is_inside(past_entries), _past.replaced_by > _FIRST)
    .where(
        (_past.amended_in.is_(None) & _past.text.is_(None))
        | _came.c.author_id.is_distinct_from(_went.c.author_id)
    )
    .distinct()
)
_BASES = sa.union(
    sa.select(transactions.c.base).where(~transactions.c.ended),
    sa.select(branch_bases.c.revision).where(
        sa.func.substr(_ARRAY + "/", 1, sa.func.length(branch_bases.c.low)) == branch_bases.c.low
    ),
)
_THINNED_UNTIL = sa.select(sa.func.max(thinnings.c.until)).where(thinnings.c.path == _ARRAY)
_IN_GAP = (_past.key == _KEY) & (_past.replaced_by > _FIRST) & (_past.replaced_by <= _LAST)
_CLOSE_GAP = [
    note_dead_ranges(past_entries, _IN_GAP),
    past_entries.delete().where(_IN_GAP),
    past_entries.update()
    .where(_past.key == _KEY, _past.replaced_by == _FIRST)
    .values(replaced_by=_LAST),
]
_NOTE_GAP = thinnings.insert().values(path=_ARRAY, since=_FIRST, until=_LAST)


def has_work(connection: Connection) -> bool:
    return bool(connection.rows(_ANY, **_window(connection)))


def thin(database: Database, dry_run: bool) -> Thinned:
    """Thin the partial writes that have become old enough since the last time."""
    done = Thinned()
    with database.read() as connection:
        window = _window(connection)
        arrays = [path for (path,) in connection.rows(_ARRAYS, **window)]
    for array in arrays:
        with database.read() as connection:
            versions = _candidates(connection, array, window)
            if not versions:
                continue
            first = min(version.revision for version in versions)
            changes = connection.rows(_OTHER_CHANGES, first=first - 1, **bounds_of(array))
        pins = {revision - back for (revision,) in changes for back in (0, 1)}
        # With writers excluded, no tag, branch or transaction can appear before the drop.
        with database.read() if dry_run else expiry.alone(database) as connection:
            pins.update(tag.revision for tag in tags.around(connection, array))
            pins.update(base for (base,) in connection.rows(_BASES, array=array))
            dropped = _unpinned(versions, sorted(pins))
            if not dry_run:
                _drop(connection, array, dropped)
        done.versions += len(dropped)
        done.bytes += sum(version.size for version in dropped if version.blob)
        done.blobs.update(version.blob for version in dropped if version.blob)
    if not dry_run:
        with database.write([expiry.LOCK_KEY]) as connection:
            connection.run(_ADVANCE, last=max(window.values()))
    return done


def _window(connection: Connection) -> dict[str, int]:
    cutoff = datetime.now(UTC) - timedelta(minutes=limits.THINNING_MINUTES)
    last = connection.value(scopes.AT_TIME, time=time_text(cutoff))
    return {"first": connection.value(_PROGRESS), "last": last or 0}


def _candidates(connection: Connection, array: str, window: dict[str, int]) -> list[_Version]:
    """The versions in the middle of long runs, and of any run that has been thinned before."""
    rows = connection.run(_VERSIONS, array=array, **window, **bounds_of(array))
    versions = map(_version, rows)
    middle = [v for _, own in groupby(versions, attrgetter("key")) for v in _middle_of(own)]
    earlier = connection.value(_THINNED_UNTIL, array=array) or 0
    return [
        version
        for run in _runs(middle)
        if len({v.replaced_by for v in run}) + 2 >= limits.RUN_WRITES
        or min(v.revision for v in run) <= earlier
        for version in run
    ]


def _version(row: Row) -> _Version:
    key, revision, replaced_by, size, blob, array, is_one_author, came, went = row
    span = (time_of(came), time_of(went)) if is_one_author and array is not None else None
    is_brief = span is not None and span[1] - span[0] < _PAUSE
    return _Version(
        key, revision, replaced_by, size, blob, array is not None, span if is_brief else None
    )


def _middle_of(versions: Iterator[_Version]) -> Iterator[_Version]:
    """Yield the versions of one key that one partial write made and another soon replaced."""
    previous, amendments = None, 0
    for version in versions:
        is_made_so = previous and previous.is_amended and previous.replaced_by == version.revision
        previous, amendments = version, amendments + 1 if is_made_so else 0
        # A document's first resize stays too, with the first version of the appended chunk.
        if version.span and amendments > (version.blob is None):
            yield version


def _runs(versions: list[_Version]) -> list[list[_Version]]:
    runs: list[list[_Version]] = []
    end = datetime.min.replace(tzinfo=UTC)
    for (came, went), version in sorted(
        ((v.span, v) for v in versions if v.span), key=lambda p: p[0]
    ):
        if came - end >= _PAUSE:
            runs.append([])
        runs[-1].append(version)
        end = max(end, went)
    return runs


def _unpinned(versions: list[_Version], pins: list[int]) -> list[_Version]:
    return [
        v for v in versions if bisect_left(pins, v.revision) == bisect_left(pins, v.replaced_by)
    ]


def _drop(connection: Connection, array: str, versions: list[_Version]) -> None:
    by_key = attrgetter("key")
    for key, own in groupby(sorted(versions, key=by_key), by_key):
        for first, last in merge_spans((v.revision, v.replaced_by) for v in own):
            for statement in _CLOSE_GAP:
                connection.run(statement, own_key=key, first=first, last=last)
    for first, last in merge_spans((v.revision, v.replaced_by) for v in versions):
        connection.run(_NOTE_GAP, array=array, first=first, last=last)
