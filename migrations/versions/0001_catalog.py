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
    _add_search()


def _add_search() -> None:
    op.create_table(
        "cards",
        sa.Column("path", KEY, primary_key=True),
        sa.Column("structure_key", KEY, nullable=False),
        sa.Column("attributes_key", KEY),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("attributes", sa.Text),
    )
    op.create_table(
        "leaves",
        sa.Column("path", KEY, primary_key=True),
        sa.Column("field", KEY, primary_key=True),
        sa.Column("term", KEY, primary_key=True),
        sa.Column("place", KEY, primary_key=True),
        sa.Column("whole", KEY),
        sa.Column("owner", KEY, nullable=False),
        sqlite_with_rowid=False,
    )
    by_value = sa.text("place <> '-'")
    op.create_index(
        "leaves_by_value",
        "leaves",
        ["field", "term", "path"],
        postgresql_where=by_value,
        sqlite_where=by_value,
    )
    is_postgres = op.get_bind().dialect.name == "postgresql"
    summary = "('{' || c.summary || '}')"
    if is_postgres:
        summary = f"CAST({summary} AS jsonb)"
    op.execute(f"""
        CREATE VIEW nodes AS
        SELECT c.path, s.kind, CAST({summary} ->> 'format' AS integer) AS format,
            {summary} ->> 'dtype' AS dtype, nullif({summary} -> 'shape', 'null') AS shape,
            nullif({summary} -> 'dims', 'null') AS dims, s.structure,
            coalesce(a.attributes, '{{}}') AS attributes,
            coalesce(a.attribute_types, '{{}}') AS attribute_types,
            (SELECT time FROM revisions WHERE id = CASE
                WHEN a.revision > s.revision THEN a.revision ELSE s.revision END) AS modified,
            {summary} ->> 'author' AS author
        FROM cards c JOIN entries s ON s.key = c.structure_key
        LEFT JOIN entries a ON a.key = c.attributes_key
    """)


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
