"""Undoes one event of the history, and keeps everything that was done since."""

from dataclasses import dataclass, replace
from functools import partial

import sqlalchemy as sa

from zarrbase.catalog.db.schema import revisions
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.merging import datasets, findings, publisher
from zarrbase.catalog.merging.findings import Finding
from zarrbase.catalog.merging.publisher import Merge
from zarrbase.catalog.merging.sides import Sides, Three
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
    is_one = before + 1 == revision
    span = f"revision {revision}" if is_one else f"revisions {before + 1} to {revision}"
    origin, subject = replace(origin, message=origin.message or f"Undo {span}"), f"Undoing {span}"
    with database.read() as connection:
        done = scopes.version_of(connection, replace(scope, as_of=str(revision)), path)
        action = _action(done, path) if is_one else None
    if action and action.name == "move":
        check = partial(_check_move, revision, action, subject)
        return moves.move(database, origin, action.path, action.source or "", check)
    if action and keys.is_within(path, action.path):
        path = action.path
    with database.read() as connection:
        then = scopes.version_of(connection, replace(scope, as_of=str(before)), path)
        if not (folders := _changed_folders(then, then.at(revision), rights.roots(path))):
            raise InvalidError(f"{span} changed nothing under {path or '/'}")
        top = "" if then.branch is None else branches.find(connection, then.branch, path).path

    def sides(now: Tree) -> Sides:
        return Sides(Three(now.at(revision), now.at(before), now), folders, joins_twins=False)

    plan = Plan(folders=folders, action="revert", as_of=before, branch=then.branch)
    fingerprint = "revert", path, revision, before
    wanted = Merge(replace(plan, path=plan.folder), fingerprint, sides, subject, _ADVICE, top)
    return publisher.publish(catalog, origin, wanted, cells)


def _action(done: Tree, path: str) -> _Action | None:
    """Return what the tree's revision did around `path`, unless it was a plain write.

    Raises InvalidError if that cannot be undone.
    """
    for name, *ends in done.connection.rows(_ACTION[done.line], **done.parameters):
        if name and any(end is not None and keys.overlap(path, end) for end in ends):
            if name == "purge":
                raise InvalidError(f"revision {done.revision} is a purge, which cannot be undone")
            if name == "schema":
                raise InvalidError(
                    f"revision {done.revision} changed a schema; to undo it, set the earlier one, "
                    "which the history shows"
                )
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


def _check_move(revision: int, move: _Action, subject: str, now: Tree) -> None:
    """Raise ConflictError unless what a revision moved is still there, and can go back."""
    inside = [keys.prefix_of(move.path)]
    then, present = (
        ancestors.nodes_above(t, inside).get(move.path) for t in (now.at(revision), now)
    )
    is_same = then is None or (present is not None and present.identity == then.identity)
    found = list(datasets.lost_parents(now.at(revision), now, move.source or "", ""))
    if listings.is_empty(now, move.path) or not is_same:
        detail = "it has been deleted, moved or replaced"
        found.append(Finding(move.path, "node", then.key if then else None, detail=detail))
    if found:
        raise findings.error_for(now, found, subject, _ADVICE)
