"""Erasing a folder for good: its keys, its history and its bytes."""

from collections.abc import Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from zarrbase.catalog import listing, opening, revisions, tags, trees
from zarrbase.catalog import schema as tables
from zarrbase.catalog.database import Among, Connection, as_list, bounds_of, is_under
from zarrbase.catalog.opening import Catalog
from zarrbase.catalog.revisions import Draft, Origin, Plan
from zarrbase.catalog.schema import deletions, entries, past_entries, remains, staged_entries
from zarrbase.catalog.schema import revisions as log
from zarrbase.catalog.search import indexing
from zarrbase.catalog.upkeep import expiry, reclaiming
from zarrbase.catalog.upkeep.remains import note_remains
from zarrbase.errors import ConflictError, CorruptionError, InvalidError, NoNodeError
from zarrbase.formats import keys
from zarrbase.formats.records import Purged, Tag

_PATIENCE_SECONDS = 60
_ALWAYS = 1 << 62


@dataclass(frozen=True, slots=True)
class _Stay:
    """The folder was at `path` after one revision, until another."""

    path: str
    since: int = 0
    until: int = _ALWAYS

    @property
    def parameters(self) -> dict[str, str | int]:
        place = {"folder": self.path, "paths": as_list(keys.lineage_of(self.path))}
        return {**bounds_of(self.path), **place, "since": self.since, "until": self.until}


def _during(revision: sa.Column[int]) -> trees.Condition:
    return sa.and_(revision > sa.bindparam("since"), revision <= sa.bindparam("until"))


def _is_above(path: sa.Column[str]) -> trees.Condition:
    return Among(path, sa.bindparam("paths"))


def _is_within(path: sa.Column[str]) -> trees.Condition:
    return (path == sa.bindparam("folder")) | is_under(path)


_ROWS = {
    entries: trees.is_inside(entries) & (sa.bindparam("until", type_=sa.BigInteger) == _ALWAYS),
    past_entries: trees.is_inside(past_entries) & _during(past_entries.c.replaced_by),
}
_SIZES = [sa.select(sa.func.count(), sa.func.sum(t.c.size)).where(c) for t, c in _ROWS.items()]
_ERASE = [
    *(note_remains(table, condition) for table, condition in _ROWS.items()),
    *(table.delete().where(condition) for table, condition in _ROWS.items()),
    deletions.delete().where(_is_within(deletions.c.path), _during(deletions.c.revision)),
    # The names of keys and the messages may tell as much as the values.
    log.update()
    .where(log.c.first_key >= sa.bindparam("low"), log.c.last_key <= sa.bindparam("high"))
    .where(_during(log.c.id), sa.func.coalesce(log.c.action, "") != "purge")
    .values(
        dict.fromkeys(("message", "action", "path", "source")) | {"first_key": "", "last_key": ""}
    ),
]
_ERASE.append(log.update().where(log.c.id == sa.bindparam("until")).values(message=None))
_staged = sa.select(staged_entries.c.transaction_id).where(trees.is_inside(staged_entries))
_END_TRANSACTIONS = (
    tables.transactions.update()
    .where(_is_within(tables.transactions.c.path) | tables.transactions.c.id.in_(_staged))
    .values(ended=sa.true())
)
_DROP_TAGS = tables.tags.delete().where(
    _is_within(tables.tags.c.path),
    tables.tags.c.revision >= sa.bindparam("since"),
    tables.tags.c.revision < sa.bindparam("until"),
)
_BLOBS = sa.select(remains.c.blob).where(
    remains.c.last_key >= sa.bindparam("low"), remains.c.first_key < sa.bindparam("high")
)
_MOVES_IN = sa.select(log.c.id, log.c.source, log.c.path).where(
    log.c.action == "move", _during(log.c.id), _is_above(log.c.path) | is_under(log.c.path)
)
_LAST_EMPTIED = [
    sa.select(sa.func.max(number)).where(*conditions, number < sa.bindparam("until"))
    for number, *conditions in (
        (log.c.id, log.c.action == "move", _is_above(log.c.source)),
        (deletions.c.revision, _is_above(deletions.c.path)),
    )
]
_COPIES = sa.select(log.c.path).where(
    log.c.action == "copy", _during(log.c.id), _is_above(log.c.source) | is_under(log.c.source)
)


def purge(catalog: Catalog, origin: Origin, path: str, with_tags: bool, dry_run: bool) -> Purged:
    """Raises ConflictError if a tag keeps any of it, unless `with_tags`. It is safe to repeat."""
    database = catalog.database
    if not (path := keys.clean_path(path)):
        raise InvalidError("the path is empty; the whole catalog cannot be purged")
    if dry_run:
        with database.read() as connection:
            return _survey(connection, path, None)[0]
    done: list[Purged] = []

    def work(draft: Draft) -> None:
        found, stays = _survey(draft.connection, path, draft.revision)
        if found.tags and not with_tags:
            names = ", ".join(f"{tag.name!r} on {tag.path or '/'}" for tag in found.tags[:10])
            raise ConflictError(
                f"{path} is kept by the tag {names}; to erase it all the same, pass tags=True, "
                "or --tags"
            )
        for stay in stays:
            for statement in (*_ERASE, _DROP_TAGS):
                draft.connection.run(statement, **stay.parameters)
        draft.connection.run(_END_TRANSACTIONS, **stays[0].parameters)
        indexing.drop_folder(draft, path)
        done.append(found)

    with database.upkeep(_PATIENCE_SECONDS):
        opening.check_storage(catalog)
        revision = revisions.commit(
            database, origin, Plan.of_folder("purge", path), ("purge", path), work, [""]
        )
        found = done[0] if done else Purged(revision, 0, 0, [], [], [])
        expiry.drop_ended_transactions(database)
        with database.read() as connection:
            places = [path, *found.former_paths]
            blobs = {row[0] for p in places for row in connection.rows(_BLOBS, **bounds_of(p))}
        problems = reclaiming.reclaim(catalog, sorted(blobs))
        database.scrub()
    if left := [problem for blob, problem in problems.items() if blob in blobs]:
        raise CorruptionError(
            f"{path} has gone from the catalog, but some of its bytes share a blob that cannot be "
            f"rewritten: {left[0]}. Deal with that, and purge again."
        )
    return found


def _survey(connection: Connection, path: str, revision: int | None) -> tuple[Purged, list[_Stay]]:
    stays = list(_stays(connection, _Stay(path)))
    sizes = [connection.rows(s, **stay.parameters)[0] for stay in stays for s in _SIZES]
    versions, size = (sum(int(n or 0) for n in column) for column in zip(*sizes, strict=True))
    own = stays[0].parameters
    if not (versions or connection.rows(_BLOBS, **own) or connection.rows(_staged, **own)):
        raise NoNodeError(f"there is nothing at {path!r}, now or in the history")
    kept = [tag for stay in stays for tag in _tags_that_keep(connection, stay)]
    copies = {row[0] for stay in stays for row in connection.rows(_COPIES, **stay.parameters)}
    former = {stay.path for stay in stays}
    outside = [
        sorted(p for p in paths if not keys.is_within(p, path)) for paths in (former, copies)
    ]
    return Purged(revision, versions, size, list(dict.fromkeys(kept)), *outside), stays


def _stays(connection: Connection, stay: _Stay) -> Iterator[_Stay]:
    """`stay`, and where its contents were before they were moved there."""
    waiting, seen = [stay], set()
    while waiting:
        if (stay := waiting.pop()) in seen:
            continue
        seen.add(stay)
        yield stay
        for revision, source, target in connection.rows(_MOVES_IN, **stay.parameters):
            before = (
                source + stay.path[len(target) :] if keys.is_within(stay.path, target) else source
            )
            if revision < stay.until:
                asked = _Stay(before, 0, revision).parameters
                since = max(connection.value(s, **asked) or 0 for s in _LAST_EMPTIED)
                waiting.append(_Stay(before, since, revision))


def _tags_that_keep(connection: Connection, stay: _Stay) -> Iterator[Tag]:
    for tag in tags.around(connection, stay.path):
        then, shared = trees.past(connection, tag.revision), max(tag.path, stay.path, key=len)
        if stay.since <= tag.revision < stay.until and not listing.is_empty(then, shared):
            yield tag
