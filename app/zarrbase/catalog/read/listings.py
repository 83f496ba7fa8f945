"""Lists keys and folders. The cost of a page is proportional to its length."""

import difflib
import re
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from zarrbase import limits
from zarrbase.blobs.packer import LINKED
from zarrbase.catalog.db.database import Database, bounds_of
from zarrbase.catalog.db.schema import entries, is_own_blob, past_entries
from zarrbase.catalog.read import trees
from zarrbase.catalog.read.scopes import Scope, open_tree
from zarrbase.catalog.read.trees import Source, Sources, Tree
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.checksums import etag_of

PAGE_BYTES = 16 * limits.MIB  # A page of JSON texts ends early once it is this long.
_LONGEST_START, _SPELLINGS = 200, 8


@dataclass(frozen=True, slots=True)
class Key:
    """A key in a listing. Within a transaction, a key that it has written has the revision 0."""

    key: str
    size: int
    revision: int
    etag: str
    linked: bool


@dataclass(frozen=True, slots=True)
class Child:
    """A key or a folder in a listing. A key and a folder may have the same name."""

    name: str
    type: Literal["key", "folder"]


@dataclass(frozen=True, slots=True)
class Page[T]:
    """A page of results. `next` is the `after` for the following page, or null on the last."""

    items: list[T]
    next: str | None


@dataclass(frozen=True, slots=True)
class Usage:
    keys: int
    bytes: int


@dataclass(frozen=True, slots=True)
class UsageWithHistory(Usage):
    """Usage with `history_bytes`, the size of the replaced and deleted values that are kept."""

    history_bytes: int


def _past_values() -> sa.Subquery:
    """Select the size, the author and the revision of each past value in a folder.

    A restored chunk shares its bytes with its earlier versions, so those are not counted.
    """
    past, now = past_entries.c, entries.c
    place = past["blob", "blob_offset"]
    is_present = sa.exists().where(now.key == past.key, *(now[c.name] == c for c in place))
    made = past["author_id", "revision"]
    chunks = sa.select(past.size, *(sa.func.min(column).label(column.name) for column in made))
    chunks = chunks.where(is_own_blob(past_entries), ~is_present).group_by(*place, past.size)
    texts = sa.select(past.size, *made).where(past.text.is_not(None))
    return trees.union(part.where(trees.is_inside(past_entries)) for part in (chunks, texts))


PAST_VALUES = _past_values()
_HISTORY_BYTES = sa.select(sa.func.sum(PAST_VALUES.c.size))


def _keys(sources: Sources) -> sa.ClauseElement:
    names = ["key", "size", "revision", "checksum", "blob"]
    found = trees.first_of(sources, names, trees.is_inside, sa.bindparam("limit"))
    return sa.select(found).order_by(found.c.key)


def _usage(sources: Sources) -> sa.ClauseElement:
    found = trees.rows_of(sources, ["size"], trees.is_inside)
    return sa.select(sa.func.count(), sa.func.sum(found.c.size))


def _first_keys(sources: Sources) -> sa.ClauseElement:
    return sa.select(trees.union(_walk(source, n) for n, source in enumerate(sources)))


def _walk(source: Source, number: int) -> sa.Select[str]:
    """Select the first key of each child, with one index probe that skips the previous child."""

    def first_from(low: sa.ColumnElement[str]) -> sa.ScalarSelect[str]:
        key = source.table.c.key
        found = source.select(["key"], lambda _: (key >= low) & (key < sa.bindparam("high")))
        first = found.order_by(key).limit(sa.literal_column("1"))
        return first.correlate_except(source.table).scalar_subquery()

    start: sa.Select[str, int] = sa.select(
        first_from(sa.bindparam("low")).label("key"), sa.literal_column("1").label("n")
    )
    walk = start.cte(f"walk{number}", recursive=True)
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


def list_keys(database: Database, scope: Scope, path: str, after: str, limit: int) -> Page[Key]:
    """The keys anywhere under `path` that follow the key `after`, in the order of their bytes."""
    found: list[Key] = []
    for root in scope.user.rights.roots(keys.clean_path(path)):
        with open_tree(database, scope, root) as tree:
            found += keys_in(tree, root, after, limit + 1 - len(found)).items
        if len(found) > limit:
            return Page(found[:limit], found[limit - 1].key)
    return Page(found, None)


def list_children(
    database: Database, scope: Scope, path: str, after: str, limit: int, start: str = ""
) -> Page[Child]:
    """List the keys and folders directly in `path`, from the name `start` on.

    `after` is a name, with a trailing "/" for a folder. If the caller may not read `path`, only the
    folders that lead to a readable one are listed.
    """
    if (roots := scope.user.rights.roots(path := keys.clean_path(path))) == [path]:
        with open_tree(database, scope, path, is_deep=False) as tree:
            return children_in(tree, path, after, limit, start)
    names = set[str]()
    for root in roots:
        name = root.removeprefix(keys.prefix_of(path)).partition("/")[0] + "/"
        if name > after and name >= start and name not in names and len(names) <= limit:
            with open_tree(database, scope, root, is_deep=False) as tree:
                names.update(() if is_empty(tree, root) else [name])
    return _page_of(sorted(names), limit)


def spelling_of(database: Database, scope: Scope, path: str, start: str) -> str | None:
    """Return `start` in the letter case of a child whose name begins with it, if there is one."""

    def exists(prefix: str) -> bool:
        children = list_children(database, scope, path, "", 1, prefix).items
        return any(child.name.startswith(prefix) for child in children)

    found = [""] if start.isprintable() and len(start) <= _LONGEST_START else []
    if found and exists(start):
        return start
    for letter in start:
        cases = dict.fromkeys([letter, letter.lower(), letter.upper()])
        found = [*filter(exists, (one + case for one in found for case in cases))][:_SPELLINGS]
    return next(iter(found), None)


def nearest(database: Database, scope: Scope, path: str) -> str | None:
    """Return `path` if something is stored under it, or else a folder spelled much like it."""
    found = ""
    for name in path.split("/"):
        first = list_children(database, scope, found, "", 1, f"{name}/").items
        if first != [Child(name, "folder")]:
            children = list_children(database, scope, found, "", limits.PAGE_ITEMS).items
            names = {child.name.lower(): child.name for child in children if child.type == "folder"}
            if not (close := difflib.get_close_matches(name.lower(), names, 1, 0.7)):
                return None
            name = names[close[0]]
        if not scope.user.rights.sees(found := keys.join(found, name)):
            return None
    return found


def usage(database: Database, scope: Scope, path: str) -> Usage:
    """How many keys lie under `path`, and the sum of their sizes."""
    parts = []
    for root in scope.user.rights.roots(keys.clean_path(path)):
        with open_tree(database, scope, root) as tree:
            parts.append(usage_in(tree, root))
    return Usage(sum(part.keys for part in parts), sum(part.bytes for part in parts))


def usage_with_history(database: Database, scope: Scope, path: str) -> Usage:
    """Return `usage` with the size of the history, which is left out for guests and branches."""
    found, rights = usage(database, scope, path), scope.user.rights
    if rights.is_guest or scope.branch is not None:
        return found
    with database.read() as connection:
        roots = rights.roots(keys.clean_path(path))
        size = sum(int(connection.value(_HISTORY_BYTES, **bounds_of(root)) or 0) for root in roots)
    return UsageWithHistory(found.keys, found.bytes, size)


def usage_in(tree: Tree, path: str) -> Usage:
    [(count, size)] = tree.rows(_usage, **bounds_of(path))
    return Usage(count, int(size or 0))


def keys_in(tree: Tree, path: str, after: str, limit: int) -> Page[Key]:
    bounds = bounds_of(path)
    if after:
        bounds["low"] = max(bounds["low"], keys.check_key(after) + "\x01")
    found = [
        Key(key, size, revision, etag_of(checksum), bool(blob and blob[0] == LINKED))
        for key, size, revision, checksum, blob in tree.rows(_keys, limit=limit + 1, **bounds)
    ]
    return Page(found[:limit], found[limit - 1].key if len(found) > limit else None)


def children_in(tree: Tree, path: str, after: str, limit: int, start: str = "") -> Page[Child]:
    bounds = bounds_of(path)
    prefix = bounds["low"]
    if after:
        name = keys.check_key(after.removesuffix("/"))
        bounds["low"] += name + ("0" if after.endswith("/") else "\x01")
    bounds["low"] = max(bounds["low"], prefix + start)
    rows = tree.rows(_first_keys, prefix_length=len(prefix), limit=limit + 1, **bounds)
    found = sorted({"".join(key[len(prefix) :].partition("/")[:2]) for (key,) in rows})
    return _page_of(found, limit)


def _page_of(found: list[str], limit: int) -> Page[Child]:
    children = [Child(n.rstrip("/"), "folder" if n[-1] == "/" else "key") for n in found[:limit]]
    return Page(children, found[limit - 1] if len(found) > limit else None)


def is_empty(tree: Tree, path: str) -> bool:
    return not tree.rows(_keys, limit=1, **bounds_of(path))


def revision_in(cursor: str) -> int:
    """Parse a page's `after` as a revision. An empty one gives a number past every revision."""
    if not re.fullmatch(r"[0-9]{0,18}", cursor):
        raise InvalidError("after must be the `next` of the page before")
    return int(cursor or 1 << 62)
