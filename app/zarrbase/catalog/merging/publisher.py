"""Runs a three-way merge as one revision."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched

from zarrbase.catalog.db.database import bounds_of
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.merging import datasets, findings, planner
from zarrbase.catalog.merging.cells import CellMerges, NeedsDecoding
from zarrbase.catalog.merging.findings import Finding
from zarrbase.catalog.merging.planner import MergePlan
from zarrbase.catalog.merging.sides import Sides
from zarrbase.catalog.read import listings, scopes, stored_keys, trees
from zarrbase.catalog.read.stored_keys import locations_in
from zarrbase.catalog.read.trees import Tree
from zarrbase.catalog.versions import trash
from zarrbase.catalog.write import copy_rows, revisions, writer
from zarrbase.catalog.write.changes import Change
from zarrbase.catalog.write.drafts import Draft
from zarrbase.catalog.write.revisions import Origin, Plan
from zarrbase.catalog.write.rows import row_of
from zarrbase.formats import keys
from zarrbase.formats.wire.cell_merges import CellMerger

_KEYS_AT_ONCE = 5000


@dataclass(frozen=True, slots=True)
class Merge:
    """A merge to run. `sides` builds its trees, given the written line at its latest revision.

    `top` is the folder of any branch that takes part. `before` and `after` are called before and
    after the changes are written. `subject` and `advice` begin and end the message of a
    ConflictError.
    """

    plan: Plan
    fingerprint: object
    sides: Callable[[Tree], Sides]
    subject: str
    advice: str
    top: str = ""
    also_locked: Collection[str] = ()
    before: Callable[[Draft, Sides], None] = lambda *_: None
    after: Callable[[Draft], None] = lambda _: None


def publish(catalog: Catalog, origin: Origin, merge: Merge, merger: CellMerger) -> int:
    """Run a merge, and return its revision. Raises ConflictError.

    If chunks must be decoded, that is done first with no lock held. Under the lock, only those that
    have changed since are decoded again.
    """
    database, cells = catalog.database, CellMerges(catalog, merger)

    def work(draft: Draft) -> None:
        sides = merge.sides(draft.tree.at(draft.revision - 1))
        plan = _planned(merge, sides, cells)
        merge.before(draft, sides)
        _write(draft, sides.trees.source, plan)
        for root in sides.roots:
            for tree in (sides.trees.base, sides.trees.source):
                scopes.check_whole(tree, root)
        merge.after(draft)

    def commit() -> int:
        return revisions.commit(
            database, origin, merge.plan, merge.fingerprint, work, merge.also_locked
        )

    with suppress(NeedsDecoding):
        return commit()
    cells.may_decode = True
    try:
        with database.read() as connection:
            latest = trees.of(connection, merge.plan.branch, connection.value(scopes.LATEST))
            _planned(merge, merge.sides(latest), cells)
        return commit()
    except BaseException:
        cells.packer.abandon()
        raise


def _planned(merge: Merge, sides: Sides, cells: CellMerges) -> MergePlan:
    """Plan a merge and store its merged chunks. Raises ConflictError."""
    plan, target = planner.plan(sides, cells), sides.trees.target
    if plan.findings and not sides.prefer:
        raise findings.error_for(target, plan.findings, merge.subject, merge.advice)
    if plan.has_writes and (lost := list(_lost_parents(merge, sides))):
        raise findings.error_for(target, lost, merge.subject, "Restore that group first.")
    if uneven := list(datasets.uneven_lengths(sides, plan, merge.top)):
        advice = "Resize those variables first." if sides.prefer else merge.advice
        raise findings.error_for(target, uneven, merge.subject, advice)
    cells.packer.finish()
    return plan


def _lost_parents(merge: Merge, sides: Sides) -> Iterator[Finding]:
    """Yield a finding for each root that the source fills, but whose parent group is gone."""
    base, source, target = sides.trees
    # A branch has nothing above its folder, but the main line has, as of the branch's base.
    then = source if source.line is target.line else base
    top = "" if merge.plan.branch is None else merge.top
    for root in sides.roots:
        if not listings.is_empty(source, root):
            yield from datasets.lost_parents(then, target, root, top)


def _write(draft: Draft, source: Tree, plan: MergePlan) -> None:
    revisions.check_blobs(draft.connection, {at.blob for at in plan.merged.values() if at})
    for folder in plan.folders:
        writer.clear(draft, folder)
        copy_rows.copy_folder(draft, source, folder, folder, bounds_of(folder))
    taken = {key: row for key, row in plan.taken.items() if row and row.is_document}
    for rows in batched(taken.values(), stored_keys.SLICE, strict=False):
        writer.look_and_apply(draft, [copy_rows.change_for(row, source, row.key) for row in rows])
    writer.look_and_apply(draft, list(plan.documents.values()))
    rest = sorted((plan.taken.keys() - taken.keys()) | plan.merged.keys())
    for some in batched(rest, _KEYS_AT_ONCE, strict=False):
        found = locations_in(source, [key for key in some if key in plan.taken])
        changes = [Change(key, found.get(key) or plan.merged.get(key)) for key in some]
        before = writer.look(draft, (change.key for change in changes if not change.is_plain))
        writer.apply(draft, before, changes, [row_of(c.key, c.value) for c in changes])
    if draft.tree.branch is None and (plan.folders or plan.taken):
        trash.forget_what_is_back(
            draft, keys.common_folder([*plan.taken, *map(keys.prefix_of, plan.folders)])
        )
