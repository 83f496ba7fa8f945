"""A row's bytes outlast it in a shared blob. A note of them lets a purge find them there."""

import sqlalchemy as sa

from zarrbase.catalog.db.schema import dead_ranges, is_own_blob
from zarrbase.catalog.read.trees import Condition


def note_dead_ranges(table: sa.Table, *conditions: Condition) -> sa.Insert:
    """The statement to run before these rows are deleted for good."""
    key, blob = table.c.key, table.c.blob
    found = sa.select(blob, sa.func.min(key), sa.func.max(key))
    return dead_ranges.insert().from_select(
        dead_ranges.c.keys(), found.where(*conditions, is_own_blob(table)).group_by(blob)
    )
