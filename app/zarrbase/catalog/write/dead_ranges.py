"""Records dead ranges: the bytes that deleted rows leave in a blob, which a purge must find."""

import sqlalchemy as sa

from zarrbase.catalog.db.schema import dead_ranges, is_own_blob
from zarrbase.catalog.read.trees import Condition


def note_dead_ranges(table: sa.Table, *conditions: Condition) -> sa.Insert:
    """Build the statement that records the rows' dead ranges. Run it before deleting the rows."""
    key, blob = table.c.key, table.c.blob
    found = sa.select(blob, sa.func.min(key), sa.func.max(key))
    return dead_ranges.insert().from_select(
        dead_ranges.c.keys(), found.where(*conditions, is_own_blob(table)).group_by(blob)
    )
