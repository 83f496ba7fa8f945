"""Thinned history, undone deletions, and the times that decide which tags guests see."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("catalog", sa.Column("thinned", sa.BigInteger))
    op.add_column("deletions", sa.Column("undone_by", sa.BigInteger))
    for table in ("past_entries", "staged_entries"):
        op.add_column(table, sa.Column("amended_in", KEY))
    is_amended = sa.text("amended_in IS NOT NULL")
    op.create_index(
        "past_amended",
        "past_entries",
        ["replaced_by"],
        postgresql_where=is_amended,
        sqlite_where=is_amended,
    )
    op.create_table(
        "thinnings",
        sa.Column("path", KEY, nullable=False),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False),
        sa.Index("thinnings_by_path", "path", "until"),
    )
    # When a folder became public was not recorded, so its earlier tags count as private.
    op.add_column("grants", sa.Column("since", TIME))
    op.execute("UPDATE grants SET since = clock_timestamp()")
    op.add_column("tags", sa.Column("renewed", TIME))
    op.create_index("tags_by_name", "tags", ["name", "path"])
