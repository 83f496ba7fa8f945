"""Groups revisions into runs, so that each event of the history is one thing that a person did."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cache
from itertools import batched
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog import large_documents
from zarrbase.catalog.auth.access import Rights
from zarrbase.catalog.db.database import bounds_of, time_of
from zarrbase.catalog.db.schema import revisions, users
from zarrbase.catalog.read import changed_keys, retention, scopes, stored_keys, trees
from zarrbase.catalog.read.changed_keys import FIRST, LAST
from zarrbase.catalog.read.spans import merge_spans
from zarrbase.catalog.read.trees import Line, Source, Sources, Tree
from zarrbase.errors import CorruptionError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents
from zarrbase.formats.metadata.differences import DocumentVersion
from zarrbase.formats.metadata.regions import Grid

# Each document's old and new version, by key.
type Edits = dict[str, tuple[DocumentVersion | None, DocumentVersion | None]]

MOST_DOCUMENTS = 200  # The most that are loaded for one revision.
_MOST_REVISIONS = 100_000  # The most that are examined for one page.
_MOST_SCANS = 200
_PAUSE = timedelta(minutes=1)


@dataclass(frozen=True, slots=True)
class Revision:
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
    branch_name: str | None


@dataclass(frozen=True, slots=True)
class Tally:
    """Totals of the changes to some keys.

    `replaced` is the latest revision whose rows were replaced. `samples` are the first and the
    last key whose value changed, or None where a revision only wrote the same values again.
    """

    written: int
    deleted: int
    bytes: int
    replaced: int
    first_key: str
    last_key: str
    samples: tuple[str | None, ...] = ()

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.written + other.written,
            self.deleted + other.deleted,
            self.bytes + other.bytes,
            max(self.replaced, other.replaced),
            min(self.first_key, other.first_key),
            max(self.last_key, other.last_key),
            (*self.samples[:1], *other.samples[-1:]),
        )


@dataclass(frozen=True, slots=True)
class Run:
    """One revision, or several that belong together.

    `edits` has each of them that changed documents, with its tally.
    """

    last: Revision
    first: Revision
    chunks: Tally | None
    edits: tuple[tuple[Revision, Tally], ...]

    @property
    def call(self) -> int | None:
        return self.edits[0][0].call if self.edits else self.last.call

    def follows(self, earlier: Run) -> bool:
        """Whether both are plain writes by one author, with no pause between."""
        one, other = self.first, earlier.last
        return (
            not (one.action or other.action)
            and (one.author, one.message) == (other.author, other.message)
            and one.time - other.time < _PAUSE
        )

    def then(self, later: Run) -> Run:
        both = self.chunks and later.chunks and self.chunks + later.chunks
        return Run(
            later.last, self.first, both or self.chunks or later.chunks, self.edits + later.edits
        )


@cache
def _revisions(line: Line) -> sa.ClauseElement:
    return (
        sa.select(revisions.c.id, revisions.c.time, users.c.name)
        .add_columns(*revisions.c["message", "action", "path", "source", "as_of"])
        .add_columns(*revisions.c["first_key", "last_key", "call", "branch_name"])
        .join_from(revisions, users, users.c.id == revisions.c.author_id)
        .where(revisions.c.id < sa.bindparam("before"), scopes.OVERLAPS, line.made)
        .where(revisions.c.id > retention.CUTOFF.scalar_subquery())
        .order_by(revisions.c.id.desc())
        .limit(sa.bindparam("limit"))
    )


@cache
def _tallies(line: Line) -> sa.ClauseElement:
    zero, one = (sa.literal_column(digit, sa.Integer) for digit in "01")

    def touches(source: Source, came: bool) -> sa.Select[*tuple[Any, ...]]:
        row = source.table.c
        when = row.revision if came else row.replaced_by
        return sa.select(
            row.key,
            row.checksum,
            when.label("number"),
            sa.case((row.text.is_(None), zero), else_=one).label("is_document"),
            (one if came else zero).label("came"),
            (row.size if came else zero).label("size"),
            (zero if came else row.revision).label("replaced"),
        ).where(*source.conditions, trees.is_inside(source.table), when.between(FIRST, LAST))

    touch = trees.union([*(touches(s, True) for s in line.added), touches(line.removed, False)]).c
    most = (sa.func.max(touch[name]).label(name) for name in ("came", "size", "replaced"))
    each = touch["number", "is_document", "key"]
    differs = (sa.func.count() == one) | (sa.func.min(touch.checksum) < sa.func.max(touch.checksum))
    changed = sa.case((differs, touch.key)).label("changed")
    key = sa.select(*each, *most, changed).group_by(*each).subquery().c
    return sa.select(
        key.number,
        key.is_document,
        *map(sa.func.sum, (key.came, one - key.came)),
        sa.cast(sa.func.sum(key.size), sa.BigInteger),
        *(sa.func.max(key.replaced), sa.func.min(key.key), sa.func.max(key.key)),
        *(sa.func.min(key.changed), sa.func.max(key.changed)),
    ).group_by(key.number, key.is_document)


def _documents(sources: Sources) -> sa.ClauseElement:
    names = ["key", "text", "checksum", "types", "identity"]
    # Neither clause can use an index, which leaves the indexes by revision.
    found = trees.rows_of(sources, names, lambda table: table.c.blob.is_(None))
    return sa.select(found).order_by(found.c.key + "").limit(MOST_DOCUMENTS)


@dataclass(frozen=True, slots=True)
class Reader:
    """Reads the runs under `path` on the line of `tree`, as far as they touch `roots`."""

    tree: Tree
    rights: Rights
    path: str
    roots: list[str]
    _edits: dict[int, Edits] = field(default_factory=dict)

    def runs(self, before: int, limit: int) -> Iterator[Run | int]:
        """Yield the runs before the revision `before`, the latest first.

        If the work limit for one page is reached, the last item is the revision to resume from.
        """
        # A stretch is cut wherever nothing earlier can join it. `edited` counts its revisions up to
        # the earliest that changed documents.
        stretch, edited = list[Run](), 0
        for one in self._each(before, limit):
            if isinstance(one, int):
                yield from self._joined(stretch)
                yield one
                return
            if stretch and not stretch[-1].follows(one):
                yield from self._joined(stretch)
                stretch, edited = [], 0
            if one.edits and edited and stretch[edited - 1].call != one.call:
                yield from self._joined(stretch[:edited])
                del stretch[:edited]
            stretch.append(one)
            edited = len(stretch) if one.edits else edited
            if one.edits and one.call is None:
                yield from self._joined(stretch)
                stretch, edited = [], 0
        yield from self._joined(stretch)

    def edits_of(self, run: Run) -> Edits:
        """Return the documents that a run changed, as they were before it and after it."""
        found: Edits = {}
        for revision, tally in run.edits:
            for key, (old, new) in self._loaded(revision, tally).items():
                found[key] = found.get(key, (old,))[0], new
        return found

    def _each(self, before: int, limit: int) -> Iterator[Run | int]:
        """Yield a run for each revision that shows in the history, the latest first."""
        window, seen, tree = limit + 1, 0, self.tree
        while seen < _MOST_REVISIONS:
            asked = {"before": before, "limit": window, **tree.parameters, **bounds_of(self.path)}
            rows = tree.connection.rows(_revisions(tree.line), **asked)
            found = [Revision(number, time_of(time), *rest) for number, time, *rest in rows]
            tallies: dict[tuple[int, int], Tally] = {}
            for root in self.roots:
                for rank, tally in _tally(tree, root, found).items():
                    tallies[rank] = tallies[rank] + tally if rank in tallies else tally
            for one in found:
                chunks, edited = tallies.get((one.id, 0)), tallies.get((one.id, 1))
                if one.action in ("purge", "schema") or (
                    tree.branch and one.action in ("branch", "merge", "update")
                ):
                    yield from [Run(one, one, None, ())] if self.rights.sees(one.path or "") else []
                elif chunks or edited:
                    yield Run(one, one, chunks, ((one, edited),) if edited else ())
            if len(found) < window:
                return
            before, seen, window = found[-1].id, seen + window, min(window * 16, _MOST_REVISIONS)
        yield before

    def _joined(self, stretch: list[Run]) -> Iterator[Run]:
        """Merge consecutive plain writes, given the latest first, into runs."""
        calls = _merged(stretch[::-1], _is_one_call)
        return reversed(_merged(calls, self._belongs))

    def _belongs(self, run: Run, later: Run) -> bool:
        """Whether a write continues a run.

        Chunks that overwrite the run's own stay separate, so that they can be undone alone. After a
        change of documents, chunks belong to it only if they fill the cells that it added.
        """
        if later.edits or later.chunks is None:
            return bool(run.edits) and _is_one_call(run, later)
        if later.chunks.replaced >= run.first.id:
            return False
        samples = filter(None, later.chunks.samples)
        return not run.edits or all(self._is_added(run, key) for key in samples)

    def _is_added(self, run: Run, key: str) -> bool:
        """Whether the chunk at `key` has cells that the run appended, or xarray created."""
        wanted = [keys.join(p, name) for p in keys.ancestors_of(key) for name in _ARRAY_NAMES]
        for revision, tally in reversed(run.edits):
            edits = self._loaded(revision, tally)
            for name in (name for name in wanted if name in edits):
                old, new = edits[name]
                if new and new.document.kind == "array" and _adds(revision, old, new, key):
                    return True
        return False

    def _loaded(self, revision: Revision, tally: Tally) -> Edits:
        if revision.id not in self._edits:
            large_documents.check(tally.bytes // max(tally.written, 1))
            self._edits[revision.id] = _load_edits(self.tree, self.roots, revision.id)
        return self._edits[revision.id]


_ARRAY_NAMES = keys.ZARR_JSON, keys.ZARRAY


def _is_one_call(run: Run, later: Run) -> bool:
    return run.call is not None and run.call == later.call


def _merged(runs: list[Run], belongs: Callable[[Run, Run], bool]) -> list[Run]:
    merged: list[Run] = []
    for run in runs:
        if merged and belongs(merged[-1], run):
            merged[-1] = merged[-1].then(run)
        else:
            merged.append(run)
    return merged


def _adds(revision: Revision, old: DocumentVersion | None, new: DocumentVersion, key: str) -> bool:
    if old is None or old.identity != new.identity:
        # xarray goes on to fill its arrays. Any other creation has the node's identity as its call.
        return revision.call not in (None, new.identity)
    before, after = (Grid.of(v.document, keys.parent_of(v.document.key)) for v in (old, new))
    if not (before and after and (cells := after.cells_of(key))):
        return False
    ends = zip(cells, before.shape, after.shape, strict=False)
    return any(was < min(stop, now) for (_, stop), was, now in ends)


def _tally(tree: Tree, path: str, found: list[Revision]) -> dict[tuple[int, int], Tally]:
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
    asked = {"first": found[-1].id, "last": found[0].id, **tree.parameters} if found else {}
    return {
        (number, is_document): Tally(*rest[:6], tuple(rest[6:]))  # type: ignore[call-arg]
        for some in batched(spans, len(spans) // _MOST_SCANS + 1, strict=False)
        for number, is_document, *rest in tree.connection.rows(
            _tallies(tree.line), low=some[0][0], high=some[-1][1], **asked
        )
    }


def _load_edits(tree: Tree, roots: list[str], revision: int) -> Edits:
    old, new, damaged = dict[str, DocumentVersion](), dict[str, DocumentVersion](), set[str]()
    touched = changed_keys.touched(tree.line)
    for root in roots:
        asked = {"first": revision - 1, "last": revision, **bounds_of(root)}
        for found, sources in ((old, touched.removed), (new, touched.added)):
            rows = replace(tree, sources=sources).rows(_documents, **asked)
            for key, text, checksum, types, identity in rows:
                try:
                    stored_keys.verified(key, text, types, checksum)
                    found[key] = DocumentVersion(documents.from_stored(key, text, types), identity)
                except CorruptionError:
                    damaged.add(key)  # Carry on: users need the history to find a good version.
    shown = sorted((old.keys() | new.keys()) - damaged)[:MOST_DOCUMENTS]
    return {key: (old.get(key), new.get(key)) for key in shown}
