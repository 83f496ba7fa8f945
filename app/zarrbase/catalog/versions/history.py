"""Lists who changed what under a path, and when, by deriving it from the rows that are kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import batched
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog import large_documents
from zarrbase.catalog.auth.access import Rights
from zarrbase.catalog.db.database import Connection, Database, bounds_of, time_of
from zarrbase.catalog.db.schema import entries, past_entries, revisions, users
from zarrbase.catalog.read import listings, retention, scopes, stored_keys, trees
from zarrbase.catalog.read.listings import Page
from zarrbase.catalog.read.spans import merge_spans
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.versions import moves
from zarrbase.errors import CorruptionError
from zarrbase.formats import keys
from zarrbase.formats.metadata import differences, documents
from zarrbase.formats.metadata.differences import DocumentVersion
from zarrbase.values import jsontext

_MOST_DOCUMENTS, _MOST_CHANGES = 200, 1000  # The most that one revision's event shows.
_MOST_REVISIONS = 100_000  # The most that are examined for one page.
_MOST_SCANS = 200
_PAUSE = timedelta(minutes=1)


@dataclass(frozen=True, slots=True)
class _Revision:
    id: int
    time: datetime
    author: str
    message: str | None
    action: str | None
    path: str | None
    source: str | None
    as_of: int | None
    first_key: str
    last_key: str
    call: int | None


@dataclass(frozen=True, slots=True)
class _Tally:
    """Totals of the changes to some keys.

    `replaced` is the latest revision whose rows were replaced.
    """

    written: int
    deleted: int
    bytes: int
    replaced: int
    first_key: str
    last_key: str

    def __add__(self, other: _Tally) -> _Tally:
        return _Tally(
            self.written + other.written,
            self.deleted + other.deleted,
            self.bytes + other.bytes,
            max(self.replaced, other.replaced),
            min(self.first_key, other.first_key),
            max(self.last_key, other.last_key),
        )


@dataclass(frozen=True, slots=True)
class _Run:
    """One revision, or several that only wrote chunks."""

    last: _Revision
    first: _Revision
    chunks: _Tally | None
    documents: _Tally | None

    def follows(self, earlier: _Run) -> bool:
        """Whether both only wrote chunks, for one author and with no pause between."""
        one, other = self.first, earlier.last
        return (
            not (self.documents or earlier.documents or one.action or other.action)
            and (one.author, one.message) == (other.author, other.message)
            and one.time - other.time < _PAUSE
        )


_REVISIONS = (
    sa.select(revisions.c.id, revisions.c.time, users.c.name)
    .add_columns(*revisions.c["message", "action", "path", "source", "as_of"])
    .add_columns(revisions.c.first_key, revisions.c.last_key, revisions.c.call)
    .join_from(revisions, users, users.c.id == revisions.c.author_id)
    .where(revisions.c.id < sa.bindparam("before"), scopes.OVERLAPS)
    .where(revisions.c.id > retention.CUTOFF.scalar_subquery())
    .order_by(revisions.c.id.desc())
    .limit(sa.bindparam("limit"))
)
# The columns with the revision that added a row, and the column with the one that removed it.
_ADDED, _REMOVED = (entries.c.revision, past_entries.c.revision), past_entries.c.replaced_by
_number = sa.bindparam("revision", type_=sa.BigInteger)


def _tallies() -> sa.Select[*tuple[Any, ...]]:
    zero, one = (sa.literal_column(digit, sa.Integer) for digit in "01")

    first, last = (sa.bindparam(name, type_=sa.BigInteger) for name in ("first", "last"))

    def touches(when: sa.Column[int]) -> sa.Select[*tuple[Any, ...]]:
        row, came = when.table.c, when is not _REMOVED
        return sa.select(
            row.key,
            when.label("number"),
            sa.case((row.text.is_(None), zero), else_=one).label("is_document"),
            (one if came else zero).label("came"),
            (row.size if came else zero).label("size"),
            (zero if came else row.revision).label("replaced"),
        ).where(trees.is_inside(when.table), when.between(first, last))

    touch = trees.union(map(touches, (*_ADDED, _REMOVED))).c
    most = (sa.func.max(touch[name]).label(name) for name in ("came", "size", "replaced"))
    each = touch["number", "is_document", "key"]
    key = sa.select(*each, *most).group_by(*each).subquery().c
    return sa.select(
        key.number,
        key.is_document,
        *map(sa.func.sum, (key.came, one - key.came)),
        sa.cast(sa.func.sum(key.size), sa.BigInteger),
        *(sa.func.max(key.replaced), sa.func.min(key.key), sa.func.max(key.key)),
    ).group_by(key.number, key.is_document)


def _versions(*columns: sa.Column[int]) -> sa.Select[*tuple[Any, ...]]:
    later = {past_entries.c.revision: (_number < _REMOVED,)}  # The index can test this.
    sources = (trees.Source(c.table, (c == _number, *later.get(c, ()))) for c in columns)
    names = ["key", "text", "checksum", "types", "identity"]
    found = trees.first_of(tuple(sources), names, trees.is_document_inside, _MOST_DOCUMENTS)
    return sa.select(found)


def _of_one_key(table: sa.Table, *conditions: trees.Condition) -> sa.Select[*tuple[Any, ...]]:
    """Select one key's first matching document row, without scanning its other versions."""
    rows = sa.select(*table.c["key", "text", "checksum", "types", "identity", "revision"])
    rows = rows.where(table.c.key == sa.bindparam("low"), *conditions)
    found = rows.order_by(*table.primary_key).limit(1).subquery()
    return sa.select(found).where(found.c.text.is_not(None))


_TALLIES, _OF_MANY = _tallies(), (_versions(_REMOVED), _versions(*_ADDED))
_later = trees.union([_of_one_key(entries), _of_one_key(past_entries, _number < _REMOVED)])
_OF_ONE = (
    _of_one_key(past_entries, _number == _REMOVED),
    sa.select(_later).where(_later.c.revision == _number),
)


def list_events(database: Database, rights: Rights, path: str, after: str, limit: int) -> Page[str]:
    """List the events at and under `path`, the latest first, each as JSON text."""
    rights.require_member("the history")
    path, events, size = keys.clean_path(path), list[str](), 0
    roots = rights.roots(path)
    with database.read() as connection:
        for run in _runs(connection, rights, roots, path, listings.revision_in(after), limit):
            if isinstance(run, int):
                return Page(events, str(run))
            if len(events) == limit or size > listings.PAGE_BYTES:
                return Page(events, str(run.last.id + 1))
            if event := _event(connection, rights, roots, run):
                events.append(jsontext.strict(jsontext.dumps(event)))
                size += len(events[-1])
    return Page(events, None)


def _runs(
    connection: Connection, rights: Rights, roots: list[str], path: str, before: int, limit: int
) -> Iterator[_Run | int]:
    """Yield the runs before the revision `before`, the latest first.

    If the work limit for one page is reached, the last item is the revision number to resume from.
    """
    window, seen, stretch = limit + 1, 0, list[_Run]()
    while seen < _MOST_REVISIONS:
        rows = connection.rows(_REVISIONS, before=before, limit=window, **bounds_of(path))
        found = [_Revision(number, time_of(time), *rest) for number, time, *rest in rows]
        tallies: dict[tuple[int, int], _Tally] = {}
        for root in roots:
            for rank, tally in _tally(connection, root, found).items():
                tallies[rank] = tallies[rank] + tally if rank in tallies else tally
        for one in found:
            run = _Run(one, one, tallies.get((one.id, 0)), tallies.get((one.id, 1)))
            is_purge = one.action == "purge"
            if run.chunks or run.documents or (is_purge and rights.sees(one.path or "")):
                if stretch and not stretch[-1].follows(run):
                    yield from _joined(stretch)
                    stretch = []
                stretch.append(run)
        if len(found) < window:
            yield from _joined(stretch)
            return
        before, seen, window = found[-1].id, seen + window, min(window * 16, _MOST_REVISIONS)
    yield from _joined(stretch)
    yield before


def _joined(stretch: list[_Run]) -> Iterator[_Run]:
    """Merge consecutive chunk writes into runs.

    A write that overwrites chunks of the run before it stays separate, so that it can be undone
    alone.
    """
    calls = _merged(
        stretch[::-1], lambda a, b, _: a.last.call == b.first.call and bool(a.last.call)
    )
    return reversed(_merged(calls, lambda run, _, chunks: chunks.replaced < run.first.id))


def _merged(runs: list[_Run], belong: Callable[[_Run, _Run, _Tally], bool]) -> list[_Run]:
    merged: list[_Run] = []
    for run in runs:
        chunks = merged[-1].chunks if merged else None
        if chunks and run.chunks and belong(merged[-1], run, run.chunks):
            merged[-1] = replace(merged[-1], last=run.last, chunks=chunks + run.chunks)
        else:
            merged.append(run)
    return merged


def _tally(
    connection: Connection, path: str, found: list[_Revision]
) -> dict[tuple[int, int], _Tally]:
    """Tally the changes under `path` by (revision, is_document).

    Only the key ranges that the revisions span are scanned.
    """
    low, high = bounds_of(path).values()
    ends = [(r.first_key, r.last_key) for r in found]
    # An attribute edit records the v3 key before it knows the node's format, so scan .zattrs too.
    edited = {a for a, b in ends if a == b and keys.name_of(a) == keys.ZARR_JSON}
    ends += [(key, key) for key in (keys.join(keys.parent_of(a), keys.ZATTRS) for a in edited)]
    cut = ((max(a, low), min(b + "\x01", high)) for a, b in ends)
    spans = merge_spans((a, b) for a, b in cut if a < b)
    return {
        (number, is_document): _Tally(*rest)
        for some in batched(spans, len(spans) // _MOST_SCANS + 1, strict=False)
        for number, is_document, *rest in connection.rows(
            _TALLIES, low=some[0][0], high=some[-1][1], first=found[-1].id, last=found[0].id
        )
    }


def _event(
    connection: Connection, rights: Rights, roots: list[str], run: _Run
) -> dict[str, Any] | None:
    last, chunks = run.last, run.chunks
    changes, has_more = (
        _changes(connection, roots, last, run.documents) if run.documents else ([], False)
    )
    if not (changes or has_more or chunks or last.action):
        return None
    counts, ends = None, {"path": last.path, "source": last.source}
    if chunks:
        folder = keys.common_folder([chunks.first_key, chunks.last_key])
        array = moves.array_above(Tree(connection), keys.join(folder, keys.ZARR_JSON))
        counts = {"path": (array or folder).strip("/")}
        counts |= {name: getattr(chunks, name) for name in ("written", "deleted", "bytes")}
    return {
        "revision": last.id,
        "before": _before(connection, roots, run.first.id),
        "time": last.time.isoformat(),
        "action": last.action or "write",
        **{name: getattr(last, name) for name in ("author", "message", "as_of")},
        # The caller may not be allowed to see the other end of a move or a copy.
        **{
            name: path if path is None or rights.sees(path) else None for name, path in ends.items()
        },
        "changes": changes,
        "has_more": has_more,
        "chunks": counts,
    }


def _before(connection: Connection, roots: list[str], revision: int) -> int:
    """Return the revision just before `revision`, or before the thinned gap that it ends."""
    gaps = (gap for root in roots for gap in retention.thinned(connection, revision - 1, root))
    return min((since for _, since, until in gaps if until == revision), default=revision) - 1


def _changes(
    connection: Connection, roots: list[str], revision: _Revision, tally: _Tally
) -> tuple[list[dict[str, Any]], bool]:
    large_documents.check(tally.bytes // max(tally.written, 1))
    old, new, damaged = dict[str, DocumentVersion](), dict[str, DocumentVersion](), set[str]()
    statements = _OF_ONE if tally.first_key == tally.last_key else _OF_MANY
    for bounds in map(bounds_of, roots):
        low = max(tally.first_key, bounds["low"])
        high = min(tally.last_key + "\x01", bounds["high"])
        for found, statement in zip((old, new), statements, strict=True) if low < high else ():
            rows = connection.rows(statement, revision=revision.id, low=low, high=high)
            for key, text, checksum, types, identity, *_ in rows:
                try:
                    stored_keys.verified(key, text, types, checksum)
                    found[key] = DocumentVersion(documents.from_stored(key, text, types), identity)
                except CorruptionError:
                    damaged.add(key)  # Carry on: users need the history to find a good version.
    shown = sorted((old.keys() | new.keys()) - damaged)[:_MOST_DOCUMENTS]
    pairs = {key: (old.get(key), new.get(key)) for key in shown}
    changes = list(differences.between(pairs, revision.action not in ("move", "copy")))
    has_more = tally.written + tally.deleted > len(shown) or len(changes) > _MOST_CHANGES
    return changes[:_MOST_CHANGES], has_more
