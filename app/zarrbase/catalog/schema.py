"""The tables as queries see them. Only migrations make them; a test holds the two together."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Prefix ranges are right only when keys sort by their bytes.
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
JSON = sa.Text().with_variant(JSONB(), "postgresql")
TIME = sa.DateTime(timezone=True)

metadata = sa.MetaData()

# One row. `chunks` is where the storage was when it took this catalog's id.
catalog = sa.Table(
    "catalog",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("chunks", sa.Text),
)

users = sa.Table(
    "users",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("hash", sa.LargeBinary, primary_key=True),
    sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"), nullable=False),
    sa.Column("created", TIME, nullable=False),
)

# `author_id` has no foreign key: checking it would make every write lock the author's row.
revisions = sa.Table(
    "revisions",
    metadata,
    sa.Column("id", ID, primary_key=True),
    sa.Column("time", TIME, nullable=False),
    sa.Column("author_id", sa.Integer, nullable=False),
    sa.Column("message", sa.Text),
    sa.Column("request", sa.LargeBinary, unique=True),
    sqlite_autoincrement=True,
)


def _value_columns() -> list[sa.Column[Any]]:
    """A value is either bytes in a blob, or a document's text with its attribute types."""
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


VALUE_COLUMNS = [column.name for column in _value_columns()]

# The present value of each key. The JSON columns are copies for SQL, and are never read back.
entries = sa.Table(
    "entries",
    metadata,
    sa.Column("key", KEY, primary_key=True),
    *_value_columns(),
    sa.Column("structure", JSON),
    sa.Column("attributes", JSON),
    sa.Column("attribute_types", JSON),
)
IS_DOCUMENT = entries.c.text.is_not(None)
sa.Index("entries_documents", entries.c.key, postgresql_where=IS_DOCUMENT, sqlite_where=IS_DOCUMENT)

# Each value that was present from `revision` until `replaced_by`.
past_entries = sa.Table(
    "past_entries",
    metadata,
    sa.Column("key", KEY, primary_key=True),
    sa.Column("replaced_by", sa.BigInteger, primary_key=True),
    *_value_columns(),
)
