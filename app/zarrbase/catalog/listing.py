"""Listing keys and folders. Each page costs in proportion to its own length."""

from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from zarrbase.catalog.database import Database, bounds_of, is_under
from zarrbase.catalog.schema import entries
from zarrbase.formats import keys


@dataclass(frozen=True, slots=True)
class Key:
    key: str
    size: int
    revision: int


@dataclass(frozen=True, slots=True)
class Child:
    """A key and a folder may have the same name."""

    name: str
    type: Literal["key", "folder"]


@dataclass(frozen=True, slots=True)
class Page[T]:
    """`next` is the value of `after` for the following page, or null on the last."""

    items: list[T]
    next: str | None


@dataclass(frozen=True, slots=True)
class Usage:
    keys: int
    bytes: int


_KEYS = (
    sa.select(entries.c.key, entries.c.size, entries.c.revision)
    .where(is_under(entries.c.key))
    .order_by(entries.c.key)
    .limit(sa.bindparam("limit"))
)
_USAGE = sa.select(sa.func.count(), sa.func.sum(entries.c.size)).where(is_under(entries.c.key))


def _first_keys() -> sa.Select[str]:
    """The first key of each child: one index probe apiece, which jumps over the child before."""

    def first_from(low: sa.ColumnElement[str]) -> sa.ScalarSelect[str]:
        key = entries.c.key
        found = sa.select(key).where(key >= low, key < sa.bindparam("high")).order_by(key)
        return found.limit(sa.literal_column("1")).correlate_except(entries).scalar_subquery()

    start: sa.Select[str, int] = sa.select(
        first_from(sa.bindparam("low")).label("key"), sa.literal_column("1").label("n")
    )
    walk = start.cte("walk", recursive=True)
    skip = sa.bindparam("prefix_length", type_=sa.Integer)
    slash = sa.func.strpos(sa.func.substr(walk.c.key, skip + 1), "/", type_=sa.Integer)
    past_child = sa.case(
        (slash > 0, sa.func.substr(walk.c.key, 1, skip + slash - 1, type_=sa.Text) + "0"),
        else_=walk.c.key + "\x01",
    )
    walk = walk.union_all(
        sa.select(first_from(past_child), walk.c.n + sa.literal_column("1")).where(
            walk.c.key.is_not(None), walk.c.n < sa.bindparam("limit")
        )
    )
    return sa.select(walk.c.key).where(walk.c.key.is_not(None))


_FIRST_KEYS = _first_keys()


def list_keys(database: Database, path: str, after: str, limit: int) -> Page[Key]:
    """The keys anywhere under `path` that follow the key `after`, in the order of their bytes."""
    bounds = bounds_of(keys.clean_path(path))
    if after:
        bounds["low"] = max(bounds["low"], keys.check_key(after) + "\x01")
    with database.read() as connection:
        found = [Key(*row) for row in connection.rows(_KEYS, limit=limit + 1, **bounds)]
    return Page(found[:limit], found[limit - 1].key if len(found) > limit else None)


def list_children(database: Database, path: str, after: str, limit: int) -> Page[Child]:
    """The keys and folders directly in `path`. `after` is a name, with "/" for a folder."""
    bounds = bounds_of(keys.clean_path(path))
    prefix = bounds["low"]
    if after:
        name = keys.check_key(after.removesuffix("/"))
        bounds["low"] += name + ("0" if after.endswith("/") else "\x01")
    with database.read() as connection:
        rows = connection.rows(_FIRST_KEYS, prefix_length=len(prefix), limit=limit + 1, **bounds)
    found = [key[len(prefix) :].partition("/")[:2] for (key,) in rows]
    children = [Child(name, "folder" if slash else "key") for name, slash in found[:limit]]
    return Page(children, "".join(found[limit - 1]) if len(found) > limit else None)


def usage(database: Database, path: str) -> Usage:
    """How many keys lie under `path`, and the sum of their sizes."""
    with database.read() as connection:
        [(count, size)] = connection.rows(_USAGE, **bounds_of(keys.clean_path(path)))
    return Usage(count, int(size or 0))
