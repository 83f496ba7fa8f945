"""Undoes one event of the history, and keeps everything that was done since."""

from dataclasses import dataclass, replace
from functools import partial

import sqlalchemy as sa

from zarrbase.catalog.db.schema import revisions
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.merging import publisher
from zarrbase.catalog.merging import sides as conflicts
from zarrbase.catalog.merging.publisher import Merge
from zarrbase.catalog.merging.sides import Finding, Sides
from zarrbase.catalog.read import ancestors, branches, changed_keys, listings, scopes
from zarrbase.catalog.read.trees import AS_OF, BRANCH, MAIN, Tree
from zarrbase.catalog.versions import history, moves
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.wire.cell_merges import CellMerger

_ACTION = {
    line: sa.select(*revisions.c["action", "path", "source"]).where(
        revisions.c.id == AS_OF, line.made
    )
    for line in (MAIN, BRANCH)
}
_ADVICE = "Undo the later changes first, or use restore to go back past them."


@dataclass(frozen=True, slots=True)
class _Action:
    name: str
    path: str
    source: str | None


def revert(
    catalog: Catalog,
    origin: Origin,
    path: str,
    revision: int,
    before: int | None,
    cells: CellMerger,
) -> int:
    """Undo the changes under `path` in the revisions (`before`, `revision`], as a new revision.

    `before` is by default that of the event which ends at `revision`. An action, such as a move or
    a transaction, is undone whole, however narrow `path` is. Raises ConflictError.
    """
    database, rights, scope = catalog.database, origin.author.rights, origin.scope
    rights.require_writer()
    rights.roots(path := keys.clean_path(path))
    before = history.start_of(database, scope, path, revision) if before is None else before
    if before >= revision:
        raise InvalidError(f"before must be less than the revision, and {before} is not")
    span = (
        f"revisions {before + 1} to {revision}" if before + 1 < revision else f"revision {revision}"
    )
    origin, subject = replace(origin, message=origin.message or f"Undo {span}"), f"Undoing {span}"
    with database.read() as connection:
        done, then = (
            scopes.version_of(connection, replace(scope, as_of=str(number)), path)
            for number in (revision, before)
        )
        action = _action(done, path) if before + 1 == revision else None
        if action is None or action.name != "move":
            path = min(path, action.path, key=len) if action else path
            folders = _changed_folders(then, done, rights.roots(path))
        top = "" if done.branch is None else branches.find(connection, done.branch, path).path
    if action and action.name == "move":
        check = partial(_check_move, revision, action.path, subject)
        return moves.move(database, origin, action.path, action.source or "", check)
    if not folders:
        raise InvalidError(f"{span} changed nothing under {path or '/'}")

    def sides(now: Tree) -> Sides:
        return Sides(now.at(revision), now.at(before), now, folders, top, joins=False)

    plan = Plan(folders=folders, action="revert", as_of=before, branch=done.branch)
    wanted = Merge(
        replace(plan, path=plan.folder), (path, revision, before), sides, subject, _ADVICE
    )
    return publisher.publish(catalog, origin, wanted, cells)


def _action(done: Tree, path: str) -> _Action | None:
    """Return what the tree's revision did around `path`, unless it was a plain write.

    Raises InvalidError if that cannot be undone.
    """
    for name, *ends in done.connection.rows(_ACTION[done.line], **done.parameters):
        if name and any(end is not None and keys.overlap(path, end) for end in ends):
            if name == "purge":
                raise InvalidError(f"revision {done.revision} is a purge, which cannot be undone")
            if done.branch and name in ("merge", "update"):
                raise InvalidError(
                    f"revision {done.revision} moved the branch's base, which cannot be undone"
                )
            return _Action(name, *ends)
    return None


def _changed_folders(then: Tree, done: Tree, roots: list[str]) -> list[str]:
    """Return the deepest folder in each root that holds all of its changes, and whole arrays."""
    folders = []
    for root in roots:
        if changed := changed_keys.between(then, done, root):
            inside = keys.prefix_of(folder := keys.common_folder(changed))
            array = ancestors.array_of(ancestors.nodes_above(done, [inside]), inside)
            if array is not None and not keys.is_within(array, root):
                raise InvalidError(f"{root} is a part of the array {array or '/'}; give that path")
            folders.append(folder if array is None else array)
        scopes.check_whole(then, root)
    return folders


def _check_move(revision: int, target: str, subject: str, now: Tree) -> None:
    """Raise ConflictError unless what a move put at `target` is still there."""
    inside = [keys.prefix_of(target)]
    then, present = (ancestors.nodes_above(t, inside).get(target) for t in (now.at(revision), now))
    is_same = then is None or (present is not None and present.identity == then.identity)
    if listings.is_empty(now, target) or not is_same:
        detail = "it has been deleted, moved or replaced"
        finding = Finding(target, "node", then.key if then else None, detail=detail)
        raise conflicts.error_for(now, [finding], subject, _ADVICE)
