"""Plain names for four tables and three columns. No row changes."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for old, new in (
        ("leaves", "index_rows"),
        ("cards", "node_summaries"),
        ("remains", "dead_ranges"),
        ("condemned", "pending_deletes"),
    ):
        op.rename_table(old, new)
    op.alter_column("catalog", "horizon", new_column_name="retention_cutoff")
    for table in ("members", "grants"):
        op.alter_column(table, "holder_id", new_column_name="principal_id")
