"""Branches, indexes of rows by revision, and share links to a tag."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("revisions", sa.Column("branch", sa.BigInteger))
    op.add_column("revisions", sa.Column("branch_name", sa.Text))
    op.add_column("transactions", sa.Column("branch", sa.BigInteger))
    op.add_column("tokens", sa.Column("tag", sa.Text))
    op.add_column("tokens", sa.Column("as_of", sa.BigInteger))
    op.create_table(
        "branches",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("path", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("author_id", sa.Integer, nullable=False),
        sa.Column("message", sa.Text),
        sa.Index("branches_by_name", "name", "path", unique=True),
    )
    op.create_table(
        "branch_bases",
        sa.Column("branch", sa.BigInteger, primary_key=True),
        sa.Column("until", sa.BigInteger, primary_key=True),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("low", KEY, nullable=False),
        sa.Index("bases_by_folder", "low", "revision"),
    )
    op.create_table(
        "branch_entries",
        sa.Column("key", KEY, primary_key=True),
        sa.Column("branch", sa.BigInteger, primary_key=True),
        sa.Column("replaced_by", sa.BigInteger, primary_key=True),
        sa.Column("deleted", sa.Boolean, nullable=False),
        sa.Column("inherited", sa.Boolean, nullable=False),
        *(sa.Column(n, sa.BigInteger, nullable=False) for n in ("revision", "size", "checksum")),
        sa.Column("blob_offset", sa.BigInteger),
        sa.Column("identity", sa.BigInteger),
        sa.Column("blob", KEY),
        sa.Column("kind", sa.Text),
        sa.Column("consolidated", sa.Boolean),
        *(sa.Column(name, sa.Text) for name in ("provenance", "types", "text")),
    )
    always = sa.text("size <> -1")
    for name, table, columns in (
        ("entries_by_revision", "entries", ["revision"]),
        ("past_by_revision", "past_entries", ["revision"]),
        ("past_by_replacement", "past_entries", ["replaced_by"]),
        ("branch_by_revision", "branch_entries", ["branch", "revision"]),
        ("branch_by_replacement", "branch_entries", ["branch", "replaced_by"]),
    ):
        op.create_index(name, table, columns, postgresql_where=always, sqlite_where=always)
