"""Folders' schemas and quotas, and the author of each value."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("catalog", sa.Column("rules", sa.BigInteger))
    for table in ("entries", "past_entries", "staged_entries", "branch_entries"):
        op.add_column(table, sa.Column("author_id", sa.Integer))
    op.create_table(
        "folder_schemas",
        sa.Column("path", KEY, primary_key=True),
        sa.Column("revision", sa.BigInteger, primary_key=True),
        sa.Column("text", sa.Text),
        sa.Column("query", sa.Text, nullable=False),
        sa.Column("enforce", sa.Boolean, nullable=False),
    )
    op.create_table(
        "quotas",
        sa.Column("path", KEY, primary_key=True),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.Column("used", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "pending_bytes",
        sa.Column("line", KEY, primary_key=True),
        sa.Column("path", KEY, primary_key=True),
        sa.Column("bytes", sa.BigInteger, nullable=False),
    )
