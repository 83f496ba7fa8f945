"""Makes writes idempotent when they create no revision, by storing their replies as receipts."""

from collections.abc import Callable

import msgspec
import sqlalchemy as sa

from zarrbase.catalog.db.database import Connection, Database
from zarrbase.catalog.db.schema import receipts
from zarrbase.catalog.write.revisions import Origin

_FIND = sa.select(receipts.c.reply).where(receipts.c.request == sa.bindparam("request"))
_ADD = receipts.insert().values(
    {name: sa.bindparam(name) for name in ("request", "reply", "path")}
    | {"time": sa.func.clock_timestamp()}
)


def once[T](
    database: Database,
    origin: Origin,
    lock_key: str,
    fingerprint: object,
    shape: type[T],
    work: Callable[[Connection], T],
    path: str | None = None,
) -> T:
    """Run `work` as a write, or return the stored result of an earlier attempt.

    The result is stored in the database, so it must not contain a secret.
    """
    request = origin.request(fingerprint)
    with database.write([lock_key]) as connection:
        if request and (reply := connection.value(_FIND, request=request)):
            return msgspec.json.decode(reply, type=shape)
        result = work(connection)
        if request:
            connection.run(_ADD, request=request, reply=msgspec.json.encode(result), path=path)
        return result
