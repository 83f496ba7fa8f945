"""Moves, copies and deletes whole folders, each as one revision."""

from collections.abc import Callable

from zarrbase import limits
from zarrbase.catalog.auth.access import READ
from zarrbase.catalog.db.database import Database, bounds_of
from zarrbase.catalog.read import listings, retention, scopes, stored_keys, trees
from zarrbase.catalog.read.scopes import Scope
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.versions import trash
from zarrbase.catalog.write import copy_rows, revisions, search_index, writer
from zarrbase.catalog.write.drafts import Draft
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.errors import ExistsError, InvalidError, NoNodeError
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes


def move(
    database: Database,
    origin: Origin,
    source: str,
    target: str,
    check: Callable[[Tree], None] | None = None,
) -> int:
    """Move a folder, and return the revision. `check` may refuse it, under the move's locks.

    Raises NoNodeError if `source` is empty, and ExistsError if `target` is not.
    """
    source, target = apart(source, target)

    def work(draft: Draft) -> None:
        if check:
            check(draft.tree)
        if array := array_above(draft.tree, source):
            raise InvalidError(f"{source} is a part of the array {array}; move that as a whole")
        _copy(draft, draft.tree, source, target)
        draft.remove(trees.is_inside, **bounds_of(source))  # This bypasses the trash.
        search_index.drop_folder(draft, source)

    plan = Plan(folders=[source, target], action="move", path=target, source=source)
    return revisions.commit(database, origin, plan, plan, work)


def copy(database: Database, origin: Origin, source: str, target: str, as_of: str | None) -> int:
    """Copy a folder from the present or from the version `as_of`.

    Raises the same errors as `move`.
    """
    source, target = apart(source, target)
    origin.author.rights.require(READ, source)
    revision = None if as_of is None else scopes.pin(database, Scope(origin.author, as_of), source)

    def work(draft: Draft) -> None:
        if revision is None:
            _copy(draft, draft.tree, source, target)
        else:
            _copy(draft, trees.past(draft.connection, revision), source, target)
            retention.check_kept(draft.connection, revision, source)

    plan = Plan(folders=[target], action="copy", path=target, source=source, as_of=revision)
    held = [source] if revision is None else []
    return revisions.commit(database, origin, plan, ("copy", source, target, as_of), work, held)


def delete(database: Database, origin: Origin, path: str, recursive: bool) -> int:
    """Delete an array, an empty group, or if `recursive` any folder. Raises NoNodeError."""
    if not (path := keys.clean_path(path)):
        raise InvalidError("the path is empty; the root cannot be deleted as a node")

    def work(draft: Draft) -> None:
        if listings.is_empty(draft.tree, path):
            raise NoNodeError(f"there is no array, group or folder at {path!r}")
        if array := array_above(draft.tree, path):
            raise InvalidError(f"{path} is a part of the array {array}; delete that as a whole")
        if not recursive and kind_of(draft.tree, path) != "array":
            page = listings.children_in(draft.tree, path, "", limits.PAGE_ITEMS)
            if count := sum(child.name not in keys.DOCUMENT_NAMES for child in page.items):
                amount = f"{'over ' if page.next else ''}{count:,} child{'ren' * (count > 1)}"
                raise InvalidError(f"{path} has {amount}; pass recursive=True, or --recursive")
        writer.clear(draft, path)

    return revisions.commit(database, origin, Plan.of_folder("delete", path), ("node", path), work)


def kind_of(tree: Tree, path: str) -> str | None:
    return _kind_in(stored_keys.find(tree, nodes.document_keys(path)), path)


def array_above(tree: Tree, path: str) -> str | None:
    """Return the path of the array that contains `path` ("/" for the root), or None."""
    above = keys.ancestors_of(path)
    rows = stored_keys.find(tree, [key for folder in above for key in nodes.document_keys(folder)])
    return next((folder or "/" for folder in above if _kind_in(rows, folder) == "array"), None)


def _kind_in(rows: dict[str, stored_keys.Stored], path: str) -> str | None:
    found = nodes.sources(path, {key: row.kind for key, row in rows.items()})
    return rows[found[0]].kind if found else None


def apart(source: str, target: str) -> tuple[str, str]:
    """Return both paths, cleaned. Raises InvalidError if the target is inside the source."""
    source, target = keys.clean_path(source), keys.clean_path(target)
    if keys.is_within(target, source):
        raise InvalidError(f"{source or '/'} cannot be put inside itself, at {target or '/'}")
    return source, target


def check_free(tree: Tree, source: str, target: str) -> None:
    if not listings.is_empty(tree, target):
        inside = keys.join(target, keys.name_of(source))
        raise ExistsError(f"{target or '/'} exists; give the whole new path, such as {inside}")
    if array := array_above(tree, target):
        raise InvalidError(f"{target} lies inside the array {array}")


def _copy(draft: Draft, tree: Tree, source: str, target: str) -> None:
    if listings.is_empty(tree, source):
        then = "" if tree is draft.tree else f" in revision {tree.parameters['as_of']}"
        raise NoNodeError(f"there is no array, group or folder at {source!r}{then}")
    check_free(draft.tree, source, target)
    copy_rows.copy_folder(draft, tree, source, target, bounds_of(source))
    trash.forget_what_is_back(draft, target)
