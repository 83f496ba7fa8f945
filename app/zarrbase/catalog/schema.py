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

# What a search shows of each node. `summary` and `attributes` are the members of a JSON object.
cards = sa.Table(
    "cards",
    metadata,
    sa.Column("path", KEY, primary_key=True),
    sa.Column("structure_key", KEY, nullable=False),
    sa.Column("attributes_key", KEY),
    sa.Column("summary", sa.Text, nullable=False),
    sa.Column("attributes", sa.Text),
    info={"replaces": True},
)

# A row for each scalar and word of each node; see query/leaves.py. `owner` is the attribute.
leaves = sa.Table(
    "leaves",
    metadata,
    sa.Column("path", KEY, primary_key=True),
    sa.Column("field", KEY, primary_key=True),
    sa.Column("term", KEY, primary_key=True),
    sa.Column("place", KEY, primary_key=True),
    sa.Column("whole", KEY),
    sa.Column("owner", KEY, nullable=False),
    sqlite_with_rowid=False,
)
# True of every leaf. Only a statement that says so may use the index, which keeps probes off it.
BY_VALUE = "place <> '-'"
sa.Index(
    "leaves_by_value",
    *(leaves.c.field, leaves.c.term, leaves.c.path),
    postgresql_where=sa.text(BY_VALUE),
    sqlite_where=sa.text(BY_VALUE),
)
