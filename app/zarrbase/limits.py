"""The stated limits. docs/reference.md lists them, and a test holds the two together."""

from zarrbase.errors import LimitError

MIB = 1 << 20

KEY_BYTES = 2048  # A Postgres B-tree entry holds about 2,700.
NESTING_DEPTH = 128
METADATA_BYTES = 256 * MIB  # Of one document, and of all the documents in one request.
VALUE_BYTES = 128 << 30  # An S3 upload has at most 10,000 parts.
BATCH_KEYS = 100_000
BATCH_HEADER_BYTES = 64 * MIB
PAGE_ITEMS = 10_000
SQL_VALUE_BYTES = MIB  # A longer attribute is stored whole, but is null in the JSONB copy.


def check(what: str, amount: int, limit: int, unit: str = "bytes") -> None:
    """Raise LimitError if `amount` is over `limit`."""
    if amount > limit:
        raise LimitError(f"{what} is over the limit of {limit:,} {unit}")
