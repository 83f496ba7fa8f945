"""Purges a folder or a key: permanently erases its values, its history and its bytes."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog import lifecycle
from zarrbase.catalog.auth.access import ADMIN
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Connection, Spread, as_list, is_under
from zarrbase.catalog.db.schema import (
    ALWAYS,
    branch_bases,
    branch_entries,
    dead_ranges,
    entries,
    past_entries,
    staged_entries,
    tags,
)
from zarrbase.catalog.db.schema import revisions as log
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.maintenance import compaction, expiry, path_history
from zarrbase.catalog.maintenance.path_history import Residence
from zarrbase.catalog.read import trees
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.rules import quotas
from zarrbase.catalog.versions import branches, moves
from zarrbase.catalog.write import revisions, search_index
from zarrbase.catalog.write.dead_ranges import note_dead_ranges
from zarrbase.catalog.write.drafts import Draft
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.errors import ConflictError, CorruptionError, InvalidError, NoNodeError
from zarrbase.formats import keys
from zarrbase.formats.wire.reports import Purged, Tag

_PATIENCE_SECONDS = 60
_FOLDER = sa.bindparam("folder", type_=sa.Text)
_SINCE, _UNTIL = (sa.bindparam(name, type_=sa.BigInteger) for name in ("from_", "to"))


def _during(revision: sa.Column[int]) -> trees.Condition:
    return sa.and_(revision > _SINCE, revision <= _UNTIL)


def _is_within(path: sa.Column[str]) -> trees.Condition:
    return (path == _FOLDER) | is_under(path)


_IS_SPARED = Spread(tags.c.path + "\n" + tags.c.name, sa.bindparam("spared"))
_base, _own = branch_bases.c, branch_entries.c
_SHOWS_THE_DATA = (_base.revision >= _SINCE) & (_base.revision < _UNTIL)
_BRANCHES_WITHIN = sa.select(schema.branches.c.id).where(
    _is_within(schema.branches.c.path),
    schema.branches.c.id.in_(sa.select(_base.branch).where(_SHOWS_THE_DATA, _base.until == ALWAYS)),
)
# A branch's row belongs to the data that its base had at that path when the row was written.
_written = sa.case((_own.inherited, _own.replaced_by), else_=_own.revision)
_IS_OF_THE_DATA = ((_SINCE == 0) & (_UNTIL == ALWAYS)) | sa.exists().where(
    _base.branch == _own.branch, _base.since <= _written, _base.until > _written, _SHOWS_THE_DATA
)
_ROWS = {
    entries: _is_within(entries.c.key) & (_UNTIL == ALWAYS),
    past_entries: sa.and_(
        _is_within(past_entries.c.key),
        _during(past_entries.c.replaced_by),
        ~expiry.is_pinned(tags, _IS_SPARED),
    ),
    branch_entries: _is_within(_own.key) & _IS_OF_THE_DATA,
}
_SIZES = [sa.select(sa.func.count(), sa.func.sum(t.c.size)).where(c) for t, c in _ROWS.items()]
_BLANK = dict.fromkeys(("message", "action", "path", "source", "branch_name")) | {
    "first_key": "",
    "last_key": "",
}
_ERASE = [
    *(note_dead_ranges(table, condition) for table, condition in _ROWS.items()),
    *(table.delete().where(condition) for table, condition in _ROWS.items()),
    schema.deletions.delete().where(
        _is_within(schema.deletions.c.path), _during(schema.deletions.c.revision)
    ),
    tags.delete().where(
        _is_within(tags.c.path), tags.c.revision >= _SINCE, tags.c.revision < _UNTIL, ~_IS_SPARED
    ),
    schema.thinnings.delete().where(
        _is_within(schema.thinnings.c.path), _during(schema.thinnings.c.until)
    ),
    schema.receipts.delete().where(_is_within(schema.receipts.c.path)),
    # Key names and messages can be as sensitive as the values, so blank them too.
    log.update()
    .where(log.c.first_key >= sa.bindparam("low"), log.c.last_key <= sa.bindparam("high"))
    .where(_during(log.c.id), sa.func.coalesce(log.c.action, "") != "purge")
    .values(_BLANK),
    log.update().where(log.c.id == _UNTIL).values(message=None),
]
_ON_BRANCHES = sa.select(_own.key, _own.branch).where(
    _ROWS[branch_entries], _own.replaced_by == ALWAYS
)
_TAGS = sa.select(*tags.c["path", "name", "revision"])
_NOTE_ERASURE = schema.erasures.insert().values(path=_FOLDER, since=_SINCE, until=_UNTIL)
_STAGED = sa.select(staged_entries.c.transaction_id).where(_is_within(staged_entries.c.key))
_END_TRANSACTIONS = (
    schema.transactions.update()
    .where(_is_within(schema.transactions.c.path) | schema.transactions.c.id.in_(_STAGED))
    .values(ended=sa.true())
)
_BLOBS = sa.select(dead_ranges.c.blob).where(
    dead_ranges.c.last_key >= _FOLDER, dead_ranges.c.first_key < sa.bindparam("high")
)


@dataclass(frozen=True, slots=True)
class _Site:
    """A residence to erase, with the tags that keep its data, and the tags to spare.

    A spared tag keeps only other data at the same path.
    """

    period: Residence
    kept_by: list[Tag]
    spared: list[Tag]

    @property
    def parameters(self) -> dict[str, Any]:
        period, spared = self.period, as_list([f"{tag.path}\n{tag.name}" for tag in self.spared])
        return {
            "folder": period.path,
            "from_": period.since,
            "to": period.until,
            "spared": spared,
            **period.bounds,
        }


def purge(catalog: Catalog, origin: Origin, path: str, with_tags: bool, dry_run: bool) -> Purged:
    """Permanently erase `path` and its history.

    It is safe to repeat. Raises ConflictError if a tag keeps any of the data, unless `with_tags`.
    """
    origin.author.rights.require(ADMIN, "")  # A purge reaches moves and copies in any folder.
    database = catalog.database
    if not (path := keys.clean_path(path)) or keys.is_metadata_key(path):
        raise InvalidError(f"give the path of a node or a folder to purge, not {path!r}")
    if dry_run:
        with database.read() as connection:
            return _survey(connection, path)[0]
    with database.maintenance(_PATIENCE_SECONDS):
        lifecycle.check_ownership(catalog)
        with database.read() as connection:
            earlier = revisions.made_before(connection, origin, ("purge", path))
            if earlier is not None and not connection.rows(
                _BLOBS, **_Site(Residence(path), [], []).parameters
            ):
                return Purged(earlier, 0, 0, [], [], [])
            seen = _moves_and_tags(connection)
            found, sites = _survey(connection, path)

        def work(draft: Draft) -> None:
            # The survey ran without blocking writers, so repeat it if a move or a tag has changed.
            is_current = _moves_and_tags(draft.connection) == seen
            _erase(
                draft, path, sites if is_current else _survey(draft.connection, path)[1], with_tags
            )

        plan = Plan(keys=[path], folders=[path], action="purge", path=path)
        revision = revisions.commit(database, origin, plan, ("purge", path), work, [""])
        _reclaim(catalog, path, sites)
    return replace(found, revision=revision)


def _moves_and_tags(connection: Connection) -> tuple[list[Any], list[Any]]:
    return sorted(connection.rows(path_history.MOVES)), sorted(connection.rows(_TAGS))


def _survey(connection: Connection, path: str) -> tuple[Purged, list[_Site]]:
    if array := moves.array_above(Tree(connection), path):
        raise InvalidError(f"{path} is a part of the array {array}; purge that as a whole")
    periods = path_history.residences_of(connection, path)
    sites = [_Site(period, *path_history.tags_of(connection, path, period)) for period in periods]
    sizes = [connection.rows(s, **site.parameters)[0] for site in sites for s in _SIZES]
    versions, size = (sum(int(n or 0) for n in column) for column in zip(*sizes, strict=True))
    if not (versions or any(connection.rows(s, **sites[0].parameters) for s in (_BLOBS, _STAGED))):
        raise NoNodeError(f"there is nothing at {path!r}, now or in the history")
    kept_by = list(dict.fromkeys(tag for site in sites for tag in site.kept_by))
    former = sorted({period.path for period in periods if not keys.is_within(period.path, path)})
    erased = {(k, b) for site in sites for k, b in connection.rows(_ON_BRANCHES, **site.parameters)}
    copies = path_history.survivors(connection, path, erased)
    return Purged(None, versions, size, kept_by, former, copies), sites


def _erase(draft: Draft, path: str, sites: list[_Site], with_tags: bool) -> None:
    kept_by = dict.fromkeys(
        f"{t.name!r} on {t.path or '/'}" for site in sites for t in site.kept_by
    )
    if kept_by and not with_tags:
        raise ConflictError(
            f"{path} is kept by the tag {', '.join(list(kept_by)[:10])}; to erase it all the same, "
            "pass tags=True, or --tags"
        )
    connection = draft.connection
    for site in sites:
        for statement in _ERASE:
            connection.run(statement, **site.parameters)
        for (branch,) in connection.rows(_BRANCHES_WITHIN, **site.parameters):
            branches.drop(connection, branch)
        # Record the erasure, so that a reader of these revisions gets an error, not fill values.
        spared, period = sorted(tag.revision for tag in site.spared), site.period
        for before, until in pairwise(
            [period.since - 1, *spared, min(period.until, draft.revision)]
        ):
            connection.run(_NOTE_ERASURE, folder=period.path, from_=before + 1, to=until)
    connection.run(_END_TRANSACTIONS, **sites[0].parameters)
    search_index.drop_folder(draft, path)
    quotas.recount(connection, quotas.around(draft.validation.rules, path))


def _reclaim(catalog: Catalog, path: str, sites: list[_Site]) -> None:
    expiry.drop_ended_transactions(catalog.database)
    with catalog.database.read() as connection:
        blobs = {row[0] for site in sites for row in connection.rows(_BLOBS, **site.parameters)}
    problems = compaction.reclaim(catalog, sorted(blobs))
    catalog.database.scrub()
    if left := [problem for blob, problem in problems.items() if blob in blobs]:
        raise CorruptionError(
            f"{path} is gone from the catalog, but some of its bytes share a blob that cannot be "
            f"rewritten: {left[0]}. Fix that, then purge again."
        )
