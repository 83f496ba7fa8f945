"""Changes the rows of the main line or of a branch, within the revision that is being written."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa

from zarrbase.catalog.auth.authentication import User
from zarrbase.catalog.db import database as db
from zarrbase.catalog.db import schema
from zarrbase.catalog.db.database import Connection, Promise
from zarrbase.catalog.db.schema import ALWAYS, branch_entries, deletions, entries, past_entries
from zarrbase.catalog.read import trees
from zarrbase.catalog.read.trees import BRANCH_ID, Filter, Sources, Tree
from zarrbase.catalog.rules.validity import Validation

# Builds the query for some rows of a tree: a key, and then the columns of LOCATION.
type Selection = Callable[[Sources], sa.Select[*tuple[Any, ...]]]

THIS_REVISION = sa.select(db.ThisRevision()).scalar_subquery()  # Evaluated once, not for each row.
LOCATION = ("size", "checksum", "blob_offset", "blob", "author_id")
_COLUMNS = ["key", *schema.VALUE_COLUMNS]

_sizes = (
    sa.select(sa.func.count().label("count"), sa.func.sum(entries.c.size).label("total"))
    .where(trees.is_inside(entries))
    .subquery()
)
_ADD_TO_TRASH = deletions.insert().from_select(
    ["path", "revision", "keys", "bytes"],
    sa.select(sa.bindparam("folder", type_=sa.Text), THIS_REVISION, _sizes).where(
        _sizes.c["count"] > 0
    ),
)
_NOTE_AMENDED = (
    past_entries.update()
    .where(trees.is_listed(past_entries), past_entries.c.replaced_by == THIS_REVISION)
    .values(amended_in=sa.bindparam("array"))
)


@dataclass(frozen=True, slots=True)
class Draft:
    """A revision of the main line that is being written. It may archive each key only once.

    A `where` must be the same function in each call, since its statements are cached.
    """

    tree: Tree
    author: User
    added: Promise
    validation: Validation

    @property
    def connection(self) -> Connection:
        return self.tree.connection

    @property
    def revision(self) -> int:
        return int(self.added.rows[0][0])

    @property
    def time(self) -> str:
        """The revision's time, in ISO 8601."""
        return str(self.added.rows[0][1])

    def archive(self, replaced: Collection[str]) -> None:
        """Keep in the history the current rows of keys that are about to be put or deleted."""
        if replaced:
            self._run(self._archiving(trees.is_listed), keys=db.as_list(replaced))

    def put(self, rows: Sequence[dict[str, Any]]) -> None:
        """Insert or replace rows. The key of a row with `amended_in` must be archived first."""
        for row in rows:
            row["author_id"] = self.author.id
        if rows:
            self.connection.database.put_rows(self.connection, entries, rows)
        amended = defaultdict[str, list[str]](list)
        for row in (row for row in rows if "amended_in" in row):
            amended[row["amended_in"]].append(row["key"])
        for array, some in amended.items():
            self.connection.run(_NOTE_AMENDED, array=array, keys=db.as_list(some))

    def delete(self, deleted: Collection[str]) -> None:
        if deleted:
            self._run(self._deleting(trees.is_listed), keys=db.as_list(deleted))

    def remove(self, where: Filter, **parameters: Any) -> None:
        """Archive and delete the rows that match."""
        self._run([*self._archiving(where), *self._deleting(where)], **parameters)

    def delete_folder(self, path: str) -> None:
        if self.tree.branch is None:  # A branch has no trash.
            self.connection.run(_ADD_TO_TRASH, folder=path, **db.bounds_of(path))
        self.remove(trees.is_inside, **db.bounds_of(path))

    def insert(self, tree: Tree, selection: Selection, **parameters: Any) -> None:
        """Add rows of bytes from another tree, at keys that have no value."""
        self._run(self._inserting(selection, tree.sources), **tree.parameters, **parameters)

    def _run(self, statements: Sequence[sa.ClauseElement], **parameters: Any) -> None:
        for statement in statements:
            self.connection.run(statement, **{**self.tree.parameters, **parameters})

    @staticmethod
    @cache
    def _archiving(where: Filter) -> list[sa.ClauseElement]:
        rows = sa.select(*entries.c[*_COLUMNS], THIS_REVISION).where(where(entries))
        return [past_entries.insert().from_select([*_COLUMNS, "replaced_by"], rows)]

    @staticmethod
    @cache
    def _deleting(where: Filter) -> list[sa.ClauseElement]:
        return [entries.delete().where(where(entries))]

    @staticmethod
    @cache
    def _inserting(selection: Selection, sources: Sources) -> list[sa.ClauseElement]:
        rows = selection(sources).add_columns(THIS_REVISION)
        return [entries.insert().from_select(["key", *LOCATION, "revision"], rows)]


_own, _always = branch_entries.c, sa.literal_column(str(ALWAYS), sa.BigInteger)
_IS_CURRENT = (_own.branch == BRANCH_ID) & (_own.replaced_by == _always)


class BranchDraft(Draft):
    """A revision of a branch that is being written. schema.branch_entries describes its rows."""

    __slots__ = ()

    def put(self, rows: Sequence[dict[str, Any]]) -> None:
        own = {"branch": self.tree.branch, "replaced_by": ALWAYS, "author_id": self.author.id}
        own |= {"deleted": False, "inherited": False}
        if current := [row | own for row in rows]:
            self.connection.database.put_rows(self.connection, branch_entries, current)

    @staticmethod
    @cache
    def _archiving(where: Filter) -> list[sa.ClauseElement]:
        def is_inherited(table: sa.Table) -> trees.Condition:
            own = branch_entries.alias().c
            later = (
                own.key == table.c.key,
                own.branch == BRANCH_ID,
                own.replaced_by >= THIS_REVISION,
            )
            probe = sa.select(own.deleted).where(*later).limit(trees.ONE).scalar_subquery()
            return where(table) & probe.is_(None)

        base = trees.rows_of(trees.version(trees.base_at(_always - 1)), _COLUMNS, is_inherited)
        copies = _add(sa.select(base), _COLUMNS, replaced_by=THIS_REVISION, inherited=sa.true())
        return [copies, _closing(where(branch_entries))]

    @staticmethod
    @cache
    def _deleting(where: Filter) -> list[sa.ClauseElement]:
        archived = sa.select(_own.key).where(
            where(branch_entries), _own.branch == BRANCH_ID, _own.replaced_by == THIS_REVISION
        )
        nothing: dict[str, Any] = dict.fromkeys(("size", "checksum"), sa.literal_column("0"))
        return [
            branch_entries.delete().where(where(branch_entries), _IS_CURRENT),
            _add(archived, ["key"], revision=THIS_REVISION, deleted=sa.true(), **nothing),
        ]

    @staticmethod
    @cache
    def _inserting(selection: Selection, sources: Sources) -> list[sa.ClauseElement]:
        # Any current rows of these keys are tombstones.
        is_new = db.AmongRows(
            _own.key, sa.select(selection(sources).subquery().c[0]).scalar_subquery()
        )
        return [
            _closing(is_new),
            branch_entries.delete().where(is_new, _IS_CURRENT),
            _add(selection(sources), ["key", *LOCATION], revision=THIS_REVISION),
        ]


def _closing(condition: trees.Condition) -> sa.Update:
    earlier = branch_entries.update().where(condition, _IS_CURRENT, _own.revision < THIS_REVISION)
    return earlier.values(replaced_by=THIS_REVISION)


def _add(rows: sa.Select[*tuple[Any, ...]], names: list[str], **given: Any) -> sa.Insert:
    """Build the statement that adds `rows`, which have the columns `names`, to the branch."""
    rest: dict[str, Any] = {"branch": BRANCH_ID, "replaced_by": _always, "deleted": sa.false()}
    rest |= {"inherited": sa.false(), **given}
    labelled = (value.label(f"new_{name}") for name, value in rest.items())
    return branch_entries.insert().from_select([*names, *rest], rows.add_columns(*labelled))
