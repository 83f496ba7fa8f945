"""A row's bytes outlast it in a shared blob. A note of them lets a purge find them there."""

import sqlalchemy as sa

from zarrbase.catalog.db.schema import is_own_blob, remains
from zarrbase.catalog.read.trees import Condition


def note_remains(table: sa.Table, *conditions: Condition) -> sa.Insert:
    """The statement to run before these rows are deleted for good."""
    key, blob = table.c.key, table.c.blob
    found = sa.select(blob, sa.func.min(key), sa.func.max(key))
    return remains.insert().from_select(
        remains.c.keys(), found.where(*conditions, is_own_blob(table)).group_by(blob)
    )
