"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
JSON = sa.Text().with_variant(JSONB(), "postgresql")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "catalog",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("chunks", sa.Text),
    )
    op.create_table(
        "users",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
    )
    op.create_table(
        "tokens",
        sa.Column("hash", sa.LargeBinary, primary_key=True),
        sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"), nullable=False),
        sa.Column("created", TIME, nullable=False),
    )
    op.create_table(
        "revisions",
        sa.Column("id", ID, primary_key=True),
        sa.Column("time", TIME, nullable=False),
        sa.Column("author_id", sa.Integer, nullable=False),
        sa.Column("message", sa.Text),
        sa.Column("request", sa.LargeBinary, unique=True),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "entries",
        sa.Column("key", KEY, primary_key=True),
        *_value_columns(),
        sa.Column("structure", JSON),
        sa.Column("attributes", JSON),
        sa.Column("attribute_types", JSON),
    )
    is_document = sa.text("text IS NOT NULL")
    op.create_index(
        "entries_documents",
        "entries",
        ["key"],
        postgresql_where=is_document,
        sqlite_where=is_document,
    )
    op.create_table(
        "past_entries",
        sa.Column("key", KEY, primary_key=True),
        sa.Column("replaced_by", sa.BigInteger, primary_key=True),
        *_value_columns(),
    )


def _value_columns() -> list[sa.Column[Any]]:
    return [
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("checksum", sa.BigInteger, nullable=False),
        sa.Column("blob_offset", sa.BigInteger),
        sa.Column("blob", sa.Text),
        sa.Column("kind", sa.Text),
        sa.Column("consolidated", sa.Boolean),
        sa.Column("types", sa.Text),
        sa.Column("text", sa.Text),
    ]
