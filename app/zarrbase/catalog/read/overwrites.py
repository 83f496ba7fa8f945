"""Finds out what happened to an array that a reader still has open."""

import sqlalchemy as sa

from zarrbase.catalog.auth.access import READ, Rights
from zarrbase.catalog.db.schema import past_entries, revisions
from zarrbase.catalog.read import listings
from zarrbase.catalog.read.trees import PRESENT, Tree
from zarrbase.formats.wire.batch import Array, Gone

_REMOVAL = (
    sa.select(past_entries.c.replaced_by, revisions.c.action, revisions.c.path)
    .outerjoin_from(past_entries, revisions, revisions.c.id == past_entries.c.replaced_by)
    .where(
        past_entries.c.key == sa.bindparam("node"),
        past_entries.c.identity == sa.bindparam("identity"),
    )
    .order_by(past_entries.c.replaced_by.desc())
    .limit(1)
)


def describe_gone(tree: Tree, rights: Rights, array: Array, is_replaced: bool) -> Gone:
    """Describe an array that has been deleted or replaced.

    The result has the array's last revision if the array, or a group above it, was overwritten.
    That is left out in a transaction, which keeps no earlier states of its own, and for guests, who
    may not read the history.
    """
    if tree.sources is PRESENT and not rights.is_guest:
        found = tree.connection.rows(_REMOVAL, node=array.node, identity=array.identity)
        for revision, action, folder in found:
            is_readable = action == "delete" and rights.can(READ, folder)
            if is_replaced or (is_readable and not listings.is_empty(tree, folder)):
                return Gone(array, True, revision - 1)
    return Gone(array, is_replaced, None)
