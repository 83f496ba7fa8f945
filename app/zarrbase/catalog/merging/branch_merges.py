"""Merges a branch into the main line, and brings the main line's changes into a branch."""

from dataclasses import replace
from typing import Literal

from zarrbase.catalog.auth.access import WRITE
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.merging import publisher
from zarrbase.catalog.merging.publisher import Merge
from zarrbase.catalog.merging.sides import Side, Sides, Three
from zarrbase.catalog.read import changed_keys, retention, scopes, trees
from zarrbase.catalog.read.branches import lock_key_of
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.rules import quotas
from zarrbase.catalog.versions import branches
from zarrbase.catalog.write.drafts import Draft
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.errors import ConflictError
from zarrbase.formats import keys
from zarrbase.formats.wire.cell_merges import CellMerger
from zarrbase.formats.wire.reports import Branch

type Prefer = Literal["branch", "main"]

_SIDES: dict[Prefer | None, Side | None] = {"branch": "source", "main": "target", None: None}
_ADVICE = 'Change either side, or pass prefer="branch" or "main" (--prefer) to choose between them.'


def merge(
    catalog: Catalog,
    origin: Origin,
    path: str,
    name: str,
    prefer: Prefer | None,
    cells: CellMerger,
    seen: int | None = None,
) -> int:
    """Publish a branch's changes as one revision of the main line, and return its number.

    The branch then shows that revision. Raises ConflictError, also if the branch has changed since
    the revision `seen`, at which someone reviewed it.
    """
    branch = _writable(catalog, origin, path, name)

    def sides(main: Tree) -> Sides:
        source = trees.of(main.connection, branch.id, main.revision)
        if seen is not None and changed_keys.between(source.at(seen), source, branch.path):
            raise ConflictError(f"{branch.name!r} has changed since you looked; review it again")
        return _sides(branch, source, main.revision, prefer)

    def start_over(draft: Draft) -> None:
        branches.rebase(draft, branch.id, branch.path, draft.revision)
        quotas.forget_pending(draft.connection, branch.id)

    wanted = Merge(
        replace(Plan.of_folder("merge", branch.path, branch.base), branch_name=branch.name),
        ("merge", branch.id, prefer),
        sides,
        f"The merge of {branch.name!r}",
        _ADVICE,
        top=branch.path,
        also_locked=[lock_key_of(branch.id)],
        after=start_over,
    )
    return publisher.publish(catalog, origin, wanted, cells)


def update(
    catalog: Catalog, origin: Origin, path: str, name: str, prefer: Prefer | None, cells: CellMerger
) -> int:
    """Base a branch on the main line's present, keeping its changes. Raises ConflictError."""
    branch = _writable(catalog, origin, path, name)
    latest = scopes.pin(catalog.database, Scope(origin.author), branch.path)

    def start_over(draft: Draft, sides: Sides) -> None:
        retention.check_kept(draft.connection, sides.trees.target.revision, branch.path)
        branches.rebase(draft, branch.id, branch.path, sides.trees.target.revision)

    wanted = Merge(
        replace(Plan.of_folder("update", branch.path, latest), branch=branch.id),
        ("update", branch.id, prefer),
        lambda own: _sides(branch, own, latest, prefer),
        f"The update of {branch.name!r}",
        _ADVICE,
        top=branch.path,
        before=start_over,
    )
    return publisher.publish(catalog, origin, wanted, cells)


def _writable(catalog: Catalog, origin: Origin, path: str, name: str) -> Branch:
    origin.author.rights.require(WRITE, path := keys.clean_path(path))
    with catalog.database.read() as connection:
        return branches.get(connection, path, name)


def _sides(branch: Branch, source: Tree, main: int, prefer: Prefer | None) -> Sides:
    """Build the sides that bring a branch's changes into the main line's revision `main`."""
    # Another merge may have moved the base since this one began, even past `main`.
    base = branches.get(connection := source.connection, branch.path, str(branch.id)).base
    then, now = (trees.past(connection, revision) for revision in (base, max(base, main)))
    return Sides(Three(then, source, now), [branch.path], _SIDES[prefer])
