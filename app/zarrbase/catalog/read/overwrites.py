"""Finds out what happened to an array that a reader still has open."""

from functools import cache

import sqlalchemy as sa

from zarrbase.catalog.auth.access import READ, Rights
from zarrbase.catalog.db.schema import ALWAYS, revisions
from zarrbase.catalog.read import listings
from zarrbase.catalog.read.trees import Source, Tree
from zarrbase.formats.wire.batch import Array, Gone


@cache
def _removal(removed: Source) -> sa.ClauseElement:
    past = removed.table.c
    return (
        sa.select(past.replaced_by, revisions.c.action, revisions.c.path)
        .outerjoin_from(removed.table, revisions, revisions.c.id == past.replaced_by)
        .where(past.key == sa.bindparam("node"), past.identity == sa.bindparam("identity"))
        .where(*removed.conditions, past.replaced_by < ALWAYS)
        .order_by(past.replaced_by.desc())
        .limit(1)
    )


def describe_gone(tree: Tree, rights: Rights, array: Array, is_replaced: bool) -> Gone:
    """Describe an array that has been deleted or replaced.

    The result has the array's last revision if the array, or a group above it, was overwritten.
    That is left out in a transaction, which keeps no earlier states of its own, and for guests, who
    may not read the history.
    """
    if tree.is_present and not rights.is_guest:
        asked = {"node": array.node, "identity": array.identity, **tree.parameters}
        found = tree.connection.rows(_removal(tree.line.removed), **asked)
        for revision, action, folder in found:
            is_readable = action == "delete" and rights.can(READ, folder)
            if is_replaced or (is_readable and not listings.is_empty(tree, folder)):
                return Gone(array, True, revision - 1)
    return Gone(array, is_replaced, None)
