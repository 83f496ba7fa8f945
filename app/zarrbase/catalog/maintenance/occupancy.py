"""Distinguishes the datasets that have occupied one path at different times."""

from collections.abc import Iterator
from itertools import pairwise

import sqlalchemy as sa

from zarrbase.catalog.db.database import Among, Connection, as_list, bounds_of
from zarrbase.catalog.db.schema import deletions, past_entries, revisions
from zarrbase.catalog.read import trees
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes

_past = past_entries.c
_SINCE, _UNTIL = (sa.bindparam(name, type_=sa.BigInteger) for name in ("since", "until"))
_NODES = sa.select(*_past["key", "identity", "revision", "replaced_by"]).where(
    trees.is_document_inside(past_entries),
    _past.kind.is_not(None),
    _past.replaced_by > _SINCE,
    _past.replaced_by <= _UNTIL,
)
_DELETIONS = sa.select(deletions.c.revision).where(Among(deletions.c.path, sa.bindparam("paths")))
_RESTORES = sa.select(*revisions.c["id", "as_of", "path"]).where(
    sa.or_(*(revisions.c.action == action for action in ("restore", "revert", "merge"))),
    revisions.c.source.is_(None),
    revisions.c.id > _SINCE,
    trees.MAIN.made,
)
_A_SURVIVOR = (
    sa.select(_past.key)
    .where(trees.is_inside(past_entries), _past.revision < trees.AS_OF)
    .where(_past.replaced_by > trees.AS_OF)
    .limit(1)
)


def spans_of_last(
    connection: Connection, path: str, since: int, until: int
) -> Iterator[tuple[int, int]]:
    """Yield the revision spans in which `path` held the data that the revision `until` moved away.

    The search goes back as far as `since`. One dataset ends and the next begins at a revision that
    no key under `path` survived. An earlier span counts as the same data only if a restore, a
    revert or a merge brought it back.
    """
    bounds, own_keys = bounds_of(path), nodes.document_keys(path)
    rows = connection.rows(_NODES, since=since, until=until, **bounds)
    rows = [row for row in rows if row[0] in own_keys] or rows
    came, went = ({(row[1], row[n]) for row in rows} for n in (2, 3))
    restores = {
        number: as_of
        for number, as_of, target in connection.rows(_RESTORES, since=since)
        if keys.overlap(target, path)
    }
    turns = {revision for _, revision in came ^ went} | restores.keys()
    turns.update(n for (n,) in connection.rows(_DELETIONS, paths=as_list(keys.lineage_of(path))))
    ends = (n for n in sorted(turns) if since < n < until)
    cuts = [n for n in ends if not connection.rows(_A_SURVIVOR, as_of=n, **bounds)]
    wanted = until - 1
    for first, last in reversed(list(pairwise([since, *cuts, until]))):
        if first <= wanted < last:
            yield first, last
            wanted = restores.get(first, -1)
