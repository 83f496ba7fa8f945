"""Builds the SQL that says where a path lies: in a folder, or above or below another."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from zarrbase.catalog.auth.access import Rights
from zarrbase.catalog.db.database import Connection, Row, as_list, bounds_of
from zarrbase.formats import keys

UNLIMITED = f" LIMIT {1 << 62}"
_PAST_ALL = "\U0010ffff" * 4


@dataclass(frozen=True, slots=True)
class Roots:
    """The topmost folders that are `searched`, and those in which the caller may read anything."""

    searched: list[str]
    visible: list[str]

    @staticmethod
    def of(rights: Rights, under: str) -> Roots:
        """Raises AccessError."""
        return Roots(rights.roots(keys.clean_path(under)), rights.roots(""))

    @staticmethod
    def everything() -> Roots:
        return Roots([""], [""])

    @property
    def is_everything(self) -> bool:
        return self.searched == [""]


def parent(path: str) -> str:
    """Return the path of a path's folder. Trimming every character but "/" leaves that."""
    return f"rtrim(rtrim({path}, replace({path}, '/', '')), '/')"


def above(paths: str, with_self: bool) -> str:
    """Return a SELECT of the nodes above those that `paths` selects, in the column `path`."""
    first = (
        "s.path FROM ({}) s" if with_self else parent("s.path") + " FROM ({}) s WHERE s.path <> ''"
    )
    return (
        f"WITH RECURSIVE up (path) AS (SELECT {first.replace('{}', paths)} UNION "
        f"SELECT {parent('path')} FROM up WHERE path <> '') SELECT up.path FROM up "
        "WHERE (SELECT 1 FROM node_summaries n WHERE n.path = up.path) IS NOT NULL"
    )


def below(path: str, folder: str, with_self: bool) -> str:
    """Return an indexable test that `path` is below `folder`."""
    is_root = f"CASE WHEN {folder} = '' THEN"
    end = f"{path} < ({is_root} '{_PAST_ALL}' ELSE {folder} || '0' END)"
    start = f"({is_root} '' ELSE {folder} || '/' END)"
    if not with_self:
        return f"{path} > {start} AND {end}"
    # The last test drops the siblings such as `a-b`, which lie between `a` and `a/`.
    return f"{path} >= {folder} AND {end} AND ({path} || '/') >= {start}"


class Paths:
    """Collects the parameters of one statement, and makes its tests of paths."""

    def __init__(self, connection: Connection, roots: Roots) -> None:
        self._connection, self._database = connection, connection.database
        self._under, self._visible = roots.searched, roots.visible
        self._parameters: dict[str, Any] = {}

    def rows(self, sql: str) -> list[Row]:
        return list(self._connection.driver.execute(sql, self._parameters).fetchall())

    def bind(self, value: str) -> str:
        name = f"p{len(self._parameters)}"
        self._parameters[name] = value
        return self._database.placeholder.format(name)

    def listed(self, items: Collection[str], alias: str) -> str:
        """Return a table with the items in its column `value`."""
        return self._database.listed.format(self.bind(as_list(items)), alias)

    def probing(self, outer: str, table: str, alias: str, test: str) -> str:
        """Return FROM and WHERE that find, by index, a table's rows for each row of `outer`."""
        return self._database.probing.format(outer=outer, table=table, alias=alias, test=test)

    def is_under(self, path: str) -> str:
        """Return a per-row test that `path` is in the searched folders. It uses no index."""
        if len(self._under) < 2:
            return self.is_near(f"({path} || '')")
        return self._is_in(path, self._under)

    def is_visible(self, path: str) -> str:
        """Return a per-row test that the caller may read `path`."""
        return "TRUE" if self._visible == [""] else self._is_in(path, self._visible)

    def is_near(self, path: str) -> str:
        """Return an indexable range test: exact for one folder, and a superset for several."""
        start, end = self.ends(path)
        if self._under in ([], [""]):
            return start
        # The last test drops the siblings such as `a-b`, which lie between `a` and `a/`.
        return (
            f"{start} AND {end} AND ({path} || '/') >= {self.bind(keys.prefix_of(self._under[0]))}"
        )

    def ends(self, path: str) -> list[str]:
        """The lower and the upper bound of `is_near`."""
        if self._under in ([], [""]):
            return ["TRUE" if self._under else "FALSE"] * 2
        low, high = self.bind(min(self._under)), self.bind(bounds_of(self._under[-1])["high"])
        return [f"{path} >= {low}", f"{path} < {high}"]

    def all_of(self, table: str) -> str:
        """Return FROM and WHERE for the searched nodes' rows `w` in `table`, folder by folder."""
        if len(self._under) < 2:
            return f"FROM {table} w WHERE {self.is_near('w.path')}"
        inside = "w.path < (r.value || '0') AND (w.path || '/') >= (r.value || '/')"
        folders = self.listed(self._under, "r")
        return self.probing(folders, table, "w", f"w.path >= r.value AND {inside}")

    def _is_in(self, path: str, folders: list[str]) -> str:
        by_length: dict[int, list[str]] = {}
        for prefix in map(keys.prefix_of, folders):
            by_length.setdefault(len(prefix), []).append(prefix)
        tests = [
            self._database.spread.format(f"substr({path} || '/', 1, {n})", self.bind(as_list(some)))
            for n, some in by_length.items()
        ]
        return f"({' OR '.join(tests or ['FALSE'])})"
