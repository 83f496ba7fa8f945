"""A table of linked files, to which rows refer by id, and grants to link."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
VALUE_TABLES = "entries", "past_entries", "staged_entries", "branch_entries"


def upgrade() -> None:
    op.create_table(
        "linked_files",
        sa.Column("id", KEY, primary_key=True),
        sa.Column("location", KEY, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("stamp", sa.Text),
        sa.Column("verified_by", sa.Text, nullable=False),
        sa.Column("linked", KEY, nullable=False),
    )
    op.create_table(
        "link_grants",
        sa.Column("principal_id", sa.Integer, primary_key=True),
        sa.Column("root", KEY, primary_key=True),
        sa.Column("path", KEY, primary_key=True),
    )
    # A linked row had its file's path as the blob, and a digest of path and stamp as the checksum.
    new_id, is_linked = "'#' || CAST(checksum AS TEXT)", "blob < '0'"
    files = " UNION ".join(
        f"SELECT checksum, blob FROM {t} WHERE {is_linked}" for t in VALUE_TABLES
    )
    op.execute(
        f"INSERT INTO linked_files SELECT {new_id}, blob, blob, NULL, 'stamp', '' "
        f"FROM ({files}) AS files"
    )
    for table in VALUE_TABLES:
        op.execute(f"UPDATE {table} SET blob = {new_id} WHERE {is_linked}")
