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
    _add_catalog()
    _add_people()
    _add_entries()
    _add_history()
    _add_transactions()
    _add_upkeep()
    _add_search()


def _add_catalog() -> None:
    op.create_table(
        "catalog",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("storage_id", sa.Text, nullable=False),
        sa.Column("chunks", sa.Text),
        sa.Column("horizon", sa.BigInteger, nullable=False),
        sa.Column("retention", sa.BigInteger),
        sa.Column("collected", TIME, nullable=False),
    )


def _add_people() -> None:
    op.create_table(
        "users",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("kind", sa.Text, nullable=False),
    )
    op.create_table(
        "members",
        sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"), primary_key=True),
        sa.Column("holder_id", sa.Integer, primary_key=True),
    )
    op.create_table(
        "grants",
        sa.Column("holder_id", sa.Integer, primary_key=True),
        sa.Column("path", KEY, primary_key=True),
        sa.Column("role", sa.Integer, nullable=False),
    )
    op.create_table(
        "tokens",
        sa.Column("hash", sa.LargeBinary, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"), nullable=False),
        sa.Column("path", KEY, nullable=False),
        sa.Column("role", sa.Integer, nullable=False),
        sa.Column("is_link", sa.Boolean, nullable=False),
        sa.Column("created", TIME, nullable=False),
        sa.Column("expires", TIME),
    )
    op.create_table(
        "sessions",
        sa.Column("hash", sa.LargeBinary, primary_key=True),
        sa.Column("token_hash", sa.LargeBinary, nullable=False),
        sa.Column("is_ticket", sa.Boolean, nullable=False),
        sa.Column("expires", TIME, nullable=False),
    )


def _add_entries() -> None:
    op.create_table(
        "revisions",
        sa.Column("id", ID, primary_key=True),
        sa.Column("time", TIME, nullable=False),
        sa.Column("author_id", sa.Integer, nullable=False),
        sa.Column("message", sa.Text),
        sa.Column("request", sa.LargeBinary, unique=True),
        sa.Column("first_key", KEY, nullable=False),
        sa.Column("last_key", KEY, nullable=False),
        sa.Column("action", sa.Text),
        sa.Column("path", KEY),
        sa.Column("source", KEY),
        sa.Column("as_of", sa.BigInteger),
        sa.Column("call", sa.BigInteger),
        sqlite_autoincrement=True,
    )
    op.create_index("revisions_by_time", "revisions", ["time"])
    _partial_index("revisions_by_action", "revisions", ["action", "as_of"], "action IS NOT NULL")
    op.create_table(
        "entries",
        sa.Column("key", KEY, primary_key=True),
        *_value_columns(),
        sa.Column("structure", JSON),
        sa.Column("attributes", JSON),
        sa.Column("attribute_types", JSON),
    )
    _partial_index("entries_documents", "entries", ["key"], "text IS NOT NULL")


def _add_history() -> None:
    op.create_table(
        "past_entries",
        sa.Column("key", KEY, primary_key=True),
        sa.Column("replaced_by", sa.BigInteger, primary_key=True),
        *_value_columns(),
    )
    _partial_index("past_documents", "past_entries", ["key", "replaced_by"], "text IS NOT NULL")
    op.create_table(
        "deletions",
        sa.Column("path", KEY, primary_key=True),
        sa.Column("revision", sa.BigInteger, primary_key=True),
        sa.Column("keys", sa.BigInteger, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "tags",
        sa.Column("path", KEY, primary_key=True),
        sa.Column("name", KEY, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("low", KEY, nullable=False),
        sa.Column("time", TIME, nullable=False),
        sa.Column("author_id", sa.Integer, nullable=False),
        sa.Column("message", sa.Text),
    )
    op.create_index("tags_by_folder", "tags", ["low", "revision"])
    op.create_table(
        "erasures",
        sa.Column("path", KEY, nullable=False),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False, index=True),
    )


def _add_transactions() -> None:
    op.create_table(
        "transactions",
        sa.Column("id", KEY, primary_key=True),
        sa.Column("path", KEY, nullable=False),
        sa.Column("base", sa.BigInteger, nullable=False),
        sa.Column("author_id", sa.Integer, nullable=False),
        sa.Column("message", sa.Text),
        sa.Column("resume", sa.Text),
        sa.Column("began", TIME, nullable=False),
        sa.Column("ended", sa.Boolean, nullable=False),
    )
    op.create_table(
        "stagings",
        sa.Column("transaction_id", KEY, primary_key=True),
        sa.Column("request", sa.LargeBinary, primary_key=True),
        sa.Column("time", TIME, nullable=False),
    )
    op.create_table(
        "staged_entries",
        sa.Column("transaction_id", KEY, primary_key=True),
        sa.Column("key", KEY, primary_key=True),
        sa.Column("deleted", sa.Boolean, nullable=False),
        *_value_columns(),
    )


def _add_upkeep() -> None:
    op.create_table(
        "receipts",
        sa.Column("request", sa.LargeBinary, primary_key=True),
        sa.Column("reply", sa.LargeBinary, nullable=False),
        sa.Column("path", KEY),
        sa.Column("time", TIME, nullable=False),
    )
    op.create_table(
        "remains",
        sa.Column("blob", KEY, nullable=False, index=True),
        sa.Column("first_key", KEY, nullable=False),
        sa.Column("last_key", KEY, nullable=False),
    )
    op.create_table(
        "condemned",
        sa.Column("blob", KEY, primary_key=True),
        sa.Column("deleted", sa.Boolean, nullable=False),
        sa.Column("time", TIME, nullable=False),
    )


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
    _partial_index("leaves_by_value", "leaves", ["field", "term", "path"], "place <> '-'")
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


def _partial_index(name: str, table: str, columns: list[str], condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, table, columns, postgresql_where=where, sqlite_where=where)


def _value_columns() -> list[sa.Column[Any]]:
    return [
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("checksum", sa.BigInteger, nullable=False),
        sa.Column("blob_offset", sa.BigInteger),
        sa.Column("identity", sa.BigInteger),
        sa.Column("blob", KEY),
        sa.Column("kind", sa.Text),
        sa.Column("consolidated", sa.Boolean),
        sa.Column("provenance", sa.Text),
        sa.Column("types", sa.Text),
        sa.Column("text", sa.Text),
    ]
