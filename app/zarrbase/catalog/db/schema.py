"""Declares the tables for queries. Migrations create them, and a test checks that both agree."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Prefix ranges are right only when keys sort by their bytes.
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
JSON = sa.Text().with_variant(JSONB(), "postgresql")
TIME = sa.DateTime(timezone=True)
ALWAYS = 1 << 62  # A number past every revision.

# Indexes keep the names that their tables once had, since SQLite cannot rename an index.
metadata = sa.MetaData()

# This table has one row. `storage_id` identifies the chunk storage, and no copy of the catalog
# shares it. `chunks` is where that storage was last seen. Every revision from `retention_cutoff` on
# is kept. `retention` is in seconds, or NULL for ever. gc has thinned the runs of partial writes up
# to the revision `thinned`. `rules` changes whenever a schema or a quota does.
catalog = sa.Table(
    "catalog",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("storage_id", sa.Text, nullable=False),
    sa.Column("chunks", sa.Text),
    sa.Column("retention_cutoff", sa.BigInteger, nullable=False),
    sa.Column("retention", sa.BigInteger),
    sa.Column("collected", TIME, nullable=False),
    sa.Column("thinned", sa.BigInteger),
    sa.Column("rules", sa.BigInteger),
)

# Principals: users and teams. A removed user keeps a row of kind `removed`, as an author.
users = sa.Table(
    "users",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("kind", sa.Text, nullable=False),
)
PUBLIC_ID = 0  # The principal for grants to everyone.

# The principals whose grants a user has: the user, the public, and the user's teams.
members = sa.Table(
    "members",
    metadata,
    sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"), primary_key=True),
    sa.Column("principal_id", sa.Integer, primary_key=True),
    sa.Column("is_by_group", sa.Boolean),  # A sign-in added the row, and the next may remove it.
)

# A person's account at an identity provider, with their groups there as a JSON list. It has no
# `user_id` once its user has been removed.
provider_accounts = sa.Table(
    "provider_accounts",
    metadata,
    sa.Column("issuer", KEY, primary_key=True),
    sa.Column("subject", KEY, primary_key=True),
    sa.Column("user_id", sa.Integer),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("group_names", sa.Text, nullable=False),
    sa.Column("signed_in", TIME, nullable=False),
)

team_groups = sa.Table(
    "team_groups",
    metadata,
    sa.Column("team_id", sa.Integer, primary_key=True),
    sa.Column("name", KEY, primary_key=True),
)

invitations = sa.Table(
    "invitations",
    metadata,
    sa.Column("user_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("hash", sa.LargeBinary, nullable=False),
    sa.Column("inviter_id", sa.Integer, nullable=False),
    sa.Column("with_token", sa.Boolean, nullable=False),
    sa.Column("expires", TIME, nullable=False),
)

audit_log = sa.Table(
    "audit_log",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("time", TIME, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("path", KEY),
    sa.Column("detail", sa.Text, nullable=False),
)

# `role` is an index into formats.wire.accounts.ROLES. `since` is when the principal first got a
# role on `path`.
grants = sa.Table(
    "grants",
    metadata,
    sa.Column("principal_id", sa.Integer, primary_key=True),
    sa.Column("path", KEY, primary_key=True),
    sa.Column("role", sa.Integer, nullable=False),
    sa.Column("since", TIME),
)

# `path` and `role` limit a token to a part of its user's rights. They never change. A share link is
# a token with `is_link` set. One that was made for a `tag` shows only the revision `as_of`.
tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("hash", sa.LargeBinary, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"), nullable=False),
    sa.Column("path", KEY, nullable=False),
    sa.Column("role", sa.Integer, nullable=False),
    sa.Column("is_link", sa.Boolean, nullable=False),
    sa.Column("created", TIME, nullable=False),
    sa.Column("expires", TIME),
    sa.Column("tag", sa.Text),
    sa.Column("as_of", sa.BigInteger),
    sa.Column("is_sign_in", sa.Boolean),  # Only one session uses it, and nobody has its secret.
)

# A browser session for a token, or a ticket: the one-time secret in a sign-in link.
sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("hash", sa.LargeBinary, primary_key=True),
    sa.Column("token_hash", sa.LargeBinary, nullable=False),
    sa.Column("is_ticket", sa.Boolean, nullable=False),
    sa.Column("expires", TIME, nullable=False),
)

# `author_id` has no foreign key: checking it would make every write lock the author's row. The keys
# that a revision changed lie between `first_key` and `last_key`. A plain write has no `action`.
# Revisions with the same `call` are the batches of one assignment to an array, or the documents of
# one write by xarray. `branch` is NULL on the main line, where a merge has the `branch_name`.
revisions = sa.Table(
    "revisions",
    metadata,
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
    sa.Column("branch", sa.BigInteger),
    sa.Column("branch_name", sa.Text),
    sa.Index("revisions_by_time", "time"),
    sqlite_autoincrement=True,
)


def _partial_index(name: str, where: sa.ColumnElement[bool], *columns: sa.Column[Any]) -> None:
    sa.Index(name, *columns, postgresql_where=where, sqlite_where=where)


_partial_index(
    "revisions_by_action", revisions.c.action.is_not(None), *revisions.c["action", "as_of"]
)


def _value_columns() -> list[sa.Column[Any]]:
    """Return the columns of a value: bytes in a blob, or a document's text and attribute types."""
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
        sa.Column("author_id", sa.Integer),  # Who wrote it. Bytes keep theirs in a move or a copy.
    ]


def is_own_blob(table: sa.Table) -> sa.ColumnElement[bool]:
    """Build the condition that a row's bytes are in the chunk storage, not in a linked file.

    The id of a linked file starts with "#", which sorts before every blob name.
    """
    return table.c.blob >= sa.literal_column("'0'")


def is_linked(table: sa.Table) -> sa.ColumnElement[bool]:
    return table.c.blob < sa.literal_column("'0'")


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
_partial_index("entries_documents", IS_DOCUMENT, entries.c.key)

# Each past value, which was current from `revision` until `replaced_by`. If it was replaced by a
# partial write or a resize, which left the rest of the value unchanged, `amended_in` is the path of
# its array.
past_entries = sa.Table(
    "past_entries",
    metadata,
    sa.Column("key", KEY, primary_key=True),
    sa.Column("replaced_by", sa.BigInteger, primary_key=True),
    *_value_columns(),
    sa.Column("amended_in", KEY),
)
_partial_index("past_documents", past_entries.c.text.is_not(None), *past_entries.primary_key)
_partial_index("past_amended", past_entries.c.amended_in.is_not(None), past_entries.c.replaced_by)

# Gaps left by thinning: the array at `path` cannot be read in the revisions [`since`, `until`).
thinnings = sa.Table(
    "thinnings",
    metadata,
    sa.Column("path", KEY, nullable=False),
    sa.Column("since", sa.BigInteger, nullable=False),
    sa.Column("until", sa.BigInteger, nullable=False),
    sa.Index("thinnings_by_path", "path", "until"),
)

# The trash: each folder that a revision deleted.
deletions = sa.Table(
    "deletions",
    metadata,
    sa.Column("path", KEY, primary_key=True),
    sa.Column("revision", sa.BigInteger, primary_key=True),
    sa.Column("keys", sa.BigInteger, nullable=False),
    sa.Column("bytes", sa.BigInteger, nullable=False),
    sa.Column("undone_by", sa.BigInteger),
)

# A tag keeps the keys that start with `low` (its path and a slash) as they were at its revision.
# `renewed` is when someone last created the same tag again.
tags = sa.Table(
    "tags",
    metadata,
    sa.Column("path", KEY, primary_key=True),
    sa.Column("name", KEY, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("low", KEY, nullable=False),
    sa.Column("time", TIME, nullable=False),
    sa.Column("author_id", sa.Integer, nullable=False),
    sa.Column("message", sa.Text),
    sa.Column("renewed", TIME),
    sa.Index("tags_by_folder", "low", "revision"),
    sa.Index("tags_by_name", "name", "path"),
)

# A purge erased the data at `path` in the revisions [`since`, `until`). A row with an empty path
# marks revision numbers that a recovery skipped.
erasures = sa.Table(
    "erasures",
    metadata,
    sa.Column("path", KEY, nullable=False),
    sa.Column("since", sa.BigInteger, nullable=False),
    sa.Column("until", sa.BigInteger, nullable=False, index=True),
)

# A transaction reads the revision `base`. One that ended without a commit stays until gc runs.
transactions = sa.Table(
    "transactions",
    metadata,
    sa.Column("id", KEY, primary_key=True),
    sa.Column("path", KEY, nullable=False),
    sa.Column("base", sa.BigInteger, nullable=False),
    sa.Column("author_id", sa.Integer, nullable=False),
    sa.Column("message", sa.Text),
    sa.Column("resume", sa.Text),
    sa.Column("began", TIME, nullable=False),
    sa.Column("ended", sa.Boolean, nullable=False),
    sa.Column("branch", sa.BigInteger),
)

# Each request that wrote in a transaction, so that a repeated one is applied once.
stagings = sa.Table(
    "stagings",
    metadata,
    sa.Column("transaction_id", KEY, primary_key=True),
    sa.Column("request", sa.LargeBinary, primary_key=True),
    sa.Column("time", TIME, nullable=False),
)

# The reply to each write that makes no revision, so that a repeated request is applied once. A
# purge of `path` deletes the receipt too.
receipts = sa.Table(
    "receipts",
    metadata,
    sa.Column("request", sa.LargeBinary, primary_key=True),
    sa.Column("reply", sa.LargeBinary, nullable=False),
    sa.Column("path", KEY),
    sa.Column("time", TIME, nullable=False),
)

# The uncommitted writes of transactions. A deleted `key` that ends in a slash is a cleared folder.
staged_entries = sa.Table(
    "staged_entries",
    metadata,
    sa.Column("transaction_id", KEY, primary_key=True),
    sa.Column("key", KEY, primary_key=True),
    sa.Column("deleted", sa.Boolean, nullable=False),
    *_value_columns(),
    sa.Column("amended_in", KEY),
)

# A branch's `id` is the revision that started it.
branches = sa.Table(
    "branches",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("path", KEY, nullable=False),
    sa.Column("name", KEY, nullable=False),
    sa.Column("time", TIME, nullable=False),
    sa.Column("author_id", sa.Integer, nullable=False),
    sa.Column("message", sa.Text),
    sa.Index("branches_by_name", "name", "path", unique=True),
)

# In the revisions [`since`, `until`), a branch is based on the main line's `revision`. The row
# keeps the keys that start with `low` from gc, as a tag does. The current base has `until` =
# ALWAYS.
branch_bases = sa.Table(
    "branch_bases",
    metadata,
    sa.Column("branch", sa.BigInteger, primary_key=True),
    sa.Column("until", sa.BigInteger, primary_key=True),
    sa.Column("since", sa.BigInteger, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("low", KEY, nullable=False),
    sa.Index("bases_by_folder", "low", "revision"),
)

# What branches have written. From `revision` until `replaced_by`, which is ALWAYS for a current
# row, a row hides its key in the base. A `deleted` row is a tombstone, with no value. An
# `inherited` row hides nothing: it is a copy of the base's row that a write replaced, for the
# history.
branch_entries = sa.Table(
    "branch_entries",
    metadata,
    sa.Column("key", KEY, primary_key=True),
    sa.Column("branch", sa.BigInteger, primary_key=True),
    sa.Column("replaced_by", sa.BigInteger, primary_key=True),
    sa.Column("deleted", sa.Boolean, nullable=False),
    sa.Column("inherited", sa.Boolean, nullable=False),
    *_value_columns(),
)
VALUE_TABLES = entries, past_entries, staged_entries, branch_entries


def by_revision(table: sa.Table) -> sa.ColumnElement[bool]:
    """Build a condition that is true of every row.

    The indexes by revision are partial on it, so only a statement that repeats it can use them.
    """
    return table.c.size != sa.literal_column("-1")


for _name, _columns in {
    "entries_by_revision": [entries.c.revision],
    "past_by_revision": [past_entries.c.revision],
    "past_by_replacement": [past_entries.c.replaced_by],
    "branch_by_revision": [branch_entries.c.branch, branch_entries.c.revision],
    "branch_by_replacement": [branch_entries.c.branch, branch_entries.c.replaced_by],
}.items():
    _partial_index(_name, by_revision(_columns[0].table), *_columns)

# Each version of a file to which rows refer, by having its `id` as their blob. It was linked at
# `origin` with this `stamp`, and lies at `location` now. `verified_by` is "checksums" if those rows
# have their values' checksums, and otherwise "stamp". `linked` is when it was last linked. A file
# from format 1 has no stamp, but a digest of its origin and its stamp in its id.
linked_files = sa.Table(
    "linked_files",
    metadata,
    sa.Column("id", KEY, primary_key=True),
    sa.Column("location", KEY, nullable=False),
    sa.Column("origin", sa.Text, nullable=False),
    sa.Column("stamp", sa.Text),
    sa.Column("verified_by", sa.Text, nullable=False),
    sa.Column("linked", KEY, nullable=False),
    info={"replaces": True},
)

# The principal may link the files under `root` into `path`.
link_grants = sa.Table(
    "link_grants",
    metadata,
    sa.Column("principal_id", sa.Integer, primary_key=True),
    sa.Column("root", KEY, primary_key=True),
    sa.Column("path", KEY, primary_key=True),
)

# Each schema that a folder has had. The latest applies, and one with no `text` is a removal.
folder_schemas = sa.Table(
    "folder_schemas",
    metadata,
    sa.Column("path", KEY, primary_key=True),
    sa.Column("revision", sa.BigInteger, primary_key=True),
    sa.Column("text", sa.Text),
    sa.Column("query", sa.Text, nullable=False),
    sa.Column("enforce", sa.Boolean, nullable=False),
)

quotas = sa.Table(
    "quotas",
    metadata,
    sa.Column("path", KEY, primary_key=True),
    sa.Column("bytes", sa.BigInteger, nullable=False),
    sa.Column("used", sa.BigInteger, nullable=False),
)

# How much a transaction or a branch, whose id is `line`, would add to a folder that has a quota.
pending_bytes = sa.Table(
    "pending_bytes",
    metadata,
    sa.Column("line", KEY, primary_key=True),
    sa.Column("path", KEY, primary_key=True),
    sa.Column("bytes", sa.BigInteger, nullable=False),
)

# Each row says that a blob still holds bytes of deleted rows in this range of keys. A purge uses it
# to find the blobs that it must rewrite.
dead_ranges = sa.Table(
    "dead_ranges",
    metadata,
    sa.Column("blob", KEY, nullable=False),
    sa.Column("first_key", KEY, nullable=False),
    sa.Column("last_key", KEY, nullable=False),
    sa.Index("ix_remains_blob", "blob"),
)

# Blobs that are being deleted, or have been. A write whose bytes are in one of them is rejected.
pending_deletes = sa.Table(
    "pending_deletes",
    metadata,
    sa.Column("blob", KEY, primary_key=True),
    sa.Column("deleted", sa.Boolean, nullable=False),
    sa.Column("time", TIME, nullable=False),
)

# What a search result shows of each node. `summary` and `attributes` are JSON object members,
# without the braces.
node_summaries = sa.Table(
    "node_summaries",
    metadata,
    sa.Column("path", KEY, primary_key=True),
    sa.Column("structure_key", KEY, nullable=False),
    sa.Column("attributes_key", KEY),
    sa.Column("summary", sa.Text, nullable=False),
    sa.Column("attributes", sa.Text),
    info={"replaces": True},
)

# The search index: a row for each scalar and word of each node; see query/index_rows.py. `owner` is
# the attribute that the row comes from.
index_rows = sa.Table(
    "index_rows",
    metadata,
    sa.Column("path", KEY, primary_key=True),
    sa.Column("field", KEY, primary_key=True),
    sa.Column("term", KEY, primary_key=True),
    sa.Column("place", KEY, primary_key=True),
    sa.Column("whole", KEY),
    sa.Column("owner", KEY, nullable=False),
    sqlite_with_rowid=False,
)
# This table has one row. The rows that conventions derive follow the changes up to `revision`.
# `version` names the conventions that made them. The nodes from `next_path` on, unless that is
# NULL, have not been gone through since `version` changed.
derivation = sa.Table(
    "derivation",
    metadata,
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("next_path", sa.Text),
)

# This is true of every row. The index below is partial on it, so only a statement that repeats it
# can use that index, and probes by path stay on the primary key.
BY_VALUE = "place <> '-'"
sa.Index(
    "leaves_by_value",
    *(index_rows.c.field, index_rows.c.term, index_rows.c.path),
    postgresql_where=sa.text(BY_VALUE),
    sqlite_where=sa.text(BY_VALUE),
)
