"""Refuses to restore a variable into a dataset whose dimensions have since changed size."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from zarrbase.catalog.read import listings, stored_keys
from zarrbase.catalog.read.stored_keys import Stored
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.versions import moves
from zarrbase.errors import ConflictError, CorruptionError
from zarrbase.formats import keys
from zarrbase.formats.metadata import nodes

type Sizes = dict[str, int]  # The size of each of an array's dimensions, by name.

_MOST_CHILDREN = 1000  # A larger group is treated as a collection, not as a dataset.


def check(now: Tree, then: Tree, group: str, is_restored: Callable[[str], bool]) -> None:
    """Raise ConflictError if a restore would leave `group` with inconsistent dimension sizes.

    xarray could not open such a group. `is_restored` says which arrays come from `then`. A
    dimension that is already inconsistent in `now` or in `then` is ignored.
    """
    for name in misfits(now, then, group, is_restored)[1]:
        raise ConflictError(
            f"the dimension {name!r} of {group or '/'} has another size now, so the dataset could "
            "not be opened after this restore. Restore the whole dataset with as_of, or pass to="
        )


def misfits(
    now: Tree, then: Tree, group: str, is_restored: Callable[[str], bool]
) -> tuple[dict[str, Sizes], list[str]]:
    """Return the sizes that each array would have, and the dimensions that `check` objects to."""
    if moves.kind_of(now, group) != "group":
        return {}, []
    old, new = _arrays_in(then, group), _arrays_in(now, group)
    after = {path: sizes for path, sizes in old.items() if is_restored(path)}
    after |= {path: sizes for path, sizes in new.items() if not is_restored(path)}
    before = _conflicts(old.values()) | _conflicts(new.values())
    return after, sorted(_conflicts(after.values()) - before)


def _conflicts(arrays: Iterable[Sizes]) -> set[str]:
    found = defaultdict[str, set[int]](set)
    for name, size in (pair for sizes in arrays for pair in sizes.items()):
        found[name].add(size)
    return {name for name, sizes in found.items() if len(sizes) > 1}


def _arrays_in(tree: Tree, group: str) -> dict[str, Sizes]:
    page = listings.children_in(tree, group, "", _MOST_CHILDREN)
    paths = [] if page.next else [keys.join(group, child.name) for child in page.items]
    rows, found = stored_keys.find(tree, [key for p in paths for key in nodes.document_keys(p)]), {}
    for row in sorted((row for row in rows.values() if row.kind == "array"), key=lambda r: r.key):
        with suppress(CorruptionError):  # A restore is how a damaged document is repaired.
            found[keys.parent_of(row.key)] = _sizes_of(tree, row, rows)
    return found


def _sizes_of(tree: Tree, row: Stored, rows: Mapping[str, Stored]) -> Sizes:
    zattrs = rows.get(keys.join(keys.parent_of(row.key), keys.ZATTRS))
    attributes = zattrs.document(tree).content if zattrs and zattrs.is_document else {}
    names, content = attributes.get(nodes.V2_DIMENSIONS), row.document(tree).content
    array = nodes.outline(keys.name_of(row.key), "array", content, names)
    return {n: size for n, size in zip(array.dims or (), array.shape or (), strict=False) if n}
