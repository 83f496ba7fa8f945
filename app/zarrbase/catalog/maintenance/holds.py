"""Reports the data that tags, branches and open transactions keep from gc."""

from collections.abc import Iterator

import sqlalchemy as sa

from zarrbase.catalog.db.database import Connection, bounds_of
from zarrbase.catalog.db.schema import branch_bases, branch_entries, past_entries, tags
from zarrbase.catalog.maintenance import expiry
from zarrbase.catalog.read import trees
from zarrbase.catalog.versions import branches, open_transactions
from zarrbase.formats.wire.reports import Hold

_past = past_entries.c
_CUTOFF = sa.bindparam("new_cutoff", type_=sa.BigInteger)
_OLD = sa.select(sa.func.count(), sa.func.coalesce(sa.func.sum(_past.size), 0)).where(
    trees.is_inside(past_entries), _past.replaced_by <= _CUTOFF
)
_BY_TAGS = _OLD.where(expiry.is_pinned(tags, tags.c.path == sa.bindparam("folder")))
_BY_TRANSACTION = _OLD.where(*trees.REPLACED.conditions)
_BY_BRANCH = [
    _OLD.where(expiry.is_pinned(branch_bases, branch_bases.c.branch == trees.BRANCH_ID)),
    sa.select(sa.func.count(), sa.func.coalesce(sa.func.sum(branch_entries.c.size), 0)).where(
        trees.is_inside(branch_entries), *trees.BRANCH.added[0].conditions
    ),
]
_OLD_TAGS = (
    sa.select(tags.c.path, sa.func.min(tags.c.name), sa.func.count())
    .where(tags.c.revision < _CUTOFF)
    .group_by(tags.c.path)
)


def find(connection: Connection, cutoff: int) -> list[Hold]:
    """List the tags that keep expired values, the branches and the transactions, largest first."""
    kinds = _of_tags, _of_branches, _of_transactions
    found = [hold for kind in kinds for hold in kind(connection, cutoff)]
    return sorted(found, key=lambda hold: (-hold.bytes, hold.path))


def _of_tags(connection: Connection, cutoff: int) -> Iterator[Hold]:
    for path, name, count in connection.rows(_OLD_TAGS, new_cutoff=cutoff):
        [(versions, size)] = connection.rows(
            _BY_TAGS, folder=path, new_cutoff=cutoff, **bounds_of(path)
        )
        if versions:
            others = f" and {count - 1:,} more" if count > 1 else ""
            yield Hold("tag", path, name + others, versions, int(size))


def _of_branches(connection: Connection, cutoff: int) -> Iterator[Hold]:
    for branch in branches.around(connection, ""):
        asked = {"branch_id": branch.id, "new_cutoff": cutoff, **bounds_of(branch.path)}
        old, own = (connection.rows(statement, **asked)[0] for statement in _BY_BRANCH)
        if versions := old[0] + own[0]:
            yield Hold("branch", branch.path, branch.name, versions, int(old[1] + own[1]))


def _of_transactions(connection: Connection, cutoff: int) -> Iterator[Hold]:
    for one in open_transactions.every(connection):
        [(versions, size)] = connection.rows(
            _BY_TRANSACTION, as_of=one.base, new_cutoff=cutoff, **bounds_of(one.path)
        )
        yield Hold("transaction", one.path, one.id, versions + one.keys, int(size) + one.bytes)
