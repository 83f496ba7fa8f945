"""Applying a write once, where it makes no revision that could tell of it."""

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
    claim: str,
    fingerprint: object,
    shape: type[T],
    work: Callable[[Connection], T],
    path: str | None = None,
) -> T:
    """Do `work` as a write, or give what an earlier attempt gave. That must hold no secret."""
    request = origin.request(fingerprint)
    with database.write([claim]) as connection:
        if request and (reply := connection.value(_FIND, request=request)):
            return msgspec.json.decode(reply, type=shape)
        result = work(connection)
        if request:
            connection.run(_ADD, request=request, reply=msgspec.json.encode(result), path=path)
        return result
