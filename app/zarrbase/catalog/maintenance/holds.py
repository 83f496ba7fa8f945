"""Reports the data that tags and open transactions keep from gc."""

from collections.abc import Iterator

import sqlalchemy as sa

from zarrbase.catalog.db.database import Connection, bounds_of
from zarrbase.catalog.db.schema import past_entries, tags
from zarrbase.catalog.maintenance import expiry
from zarrbase.catalog.read import trees
from zarrbase.catalog.versions import open_transactions
from zarrbase.formats.wire.reports import Hold

_past = past_entries.c
_CUTOFF = sa.bindparam("new_cutoff", type_=sa.BigInteger)
_OLD = sa.select(sa.func.count(), sa.func.coalesce(sa.func.sum(_past.size), 0)).where(
    trees.is_inside(past_entries), _past.replaced_by <= _CUTOFF
)
_BY_TAGS = _OLD.where(expiry.is_tagged(tags.c.path == sa.bindparam("folder")))
_BY_TRANSACTION = _OLD.where(*trees.REPLACED.conditions)
_OLD_TAGS = (
    sa.select(tags.c.path, sa.func.min(tags.c.name), sa.func.count())
    .where(tags.c.revision < _CUTOFF)
    .group_by(tags.c.path)
)


def find(connection: Connection, cutoff: int) -> list[Hold]:
    """List the folders whose tags keep expired values, and the open transactions, largest first."""
    found = [*_of_tags(connection, cutoff), *_of_transactions(connection, cutoff)]
    return sorted(found, key=lambda hold: (-hold.bytes, hold.path))


def _of_tags(connection: Connection, cutoff: int) -> Iterator[Hold]:
    for path, name, count in connection.rows(_OLD_TAGS, new_cutoff=cutoff):
        [(versions, size)] = connection.rows(
            _BY_TAGS, folder=path, new_cutoff=cutoff, **bounds_of(path)
        )
        if versions:
            others = f" and {count - 1:,} more" if count > 1 else ""
            yield Hold("tag", path, name + others, versions, int(size))


def _of_transactions(connection: Connection, cutoff: int) -> Iterator[Hold]:
    for one in open_transactions.every(connection):
        [(versions, size)] = connection.rows(
            _BY_TRANSACTION, as_of=one.base, new_cutoff=cutoff, **bounds_of(one.path)
        )
        yield Hold("transaction", one.path, one.id, versions + one.keys, int(size) + one.bytes)
