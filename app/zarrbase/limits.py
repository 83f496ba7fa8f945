"""The stated limits. A test checks that docs/reference/commands-and-limits.md lists them all."""

from zarrbase.errors import LimitError

MIB = 1 << 20

KEY_BYTES = 2048  # A Postgres B-tree entry holds about 2,700.
LOCATION_BYTES = 4096  # Of the path or URL of a linked file.
NESTING_DEPTH = 128
METADATA_BYTES = 256 * MIB  # Of one document, and of all the documents in one request.
ITEMS = 50_000_000  # In the same. A list or an object takes the memory of 8, and counts so.
CONTAINER_ITEMS = 8
ATTRIBUTES = 250_000
LARGE_DOCUMENT_BYTES = (
    2 * MIB
)  # A request with a longer document or message runs in a worker process.
VALUE_BYTES = 128 << 30  # An S3 upload has at most 10,000 parts.
DIRECT_BYTES = MIB  # From here on, a value moves straight between a client and a bucket.
MOST_DIRECT_BYTES = 4 << 30  # S3 takes or copies 5 GiB in one request.
RESERVED_BYTES = 128 * MIB  # Of a chunk directory's disk, for the database and for gc.
SILENT_SECONDS = 300
URL_BYTES = 65_535  # As far as httptools counts.
HEADER_BYTES = MIB
UPLOAD_HOURS = 24  # After that, gc takes bytes that nothing refers to for abandoned.
IDLE_TRANSACTION_DAYS = 7
# gc thins a run of at least this many partial writes with no such pause, once they are this old.
RUN_WRITES, RUN_PAUSE_MINUTES, THINNING_MINUTES = 5, 30, 30
HISTORY_VALUE_BYTES = 65_536  # The history names a longer attribute, and leaves out its value.
TAG_BYTES = 200
TOKEN_NAME_CHARACTERS = 200
SESSION_DAYS = 14
INVITATION_DAYS = 7
LOGIN_MINUTES = 10
TEAM_GROUPS = 100
GROUP_CHARACTERS = 500
TICKET_MINUTES = 60
FORM_BYTES = MIB
MESSAGE_CHARACTERS = 10_000
BATCH_KEYS = 100_000
BATCH_HEADER_BYTES = 64 * MIB
PAGE_ITEMS = 10_000
SQL_VALUE_BYTES = MIB  # A longer attribute is stored whole, but is null in the JSONB copy.
SQL_DOCUMENT_BYTES = 8 * MIB
QUERY_CHARACTERS = 1_000_000
QUERY_CONDITIONS = 200
QUERY_DEPTH = 12  # SQLite's parser has a stack of 100.
QUERY_SECONDS = 60
PATTERN_CHARACTERS = 1000
ORDERED_TEXT_BYTES = 250  # With a field and a path, it must fit a B-tree entry.
# Past these, search finds that a value exists but does not look into it.
INDEXED_TEXT_CHARACTERS = 65_536
INDEXED_ITEMS = 10_000  # A plate of 1,536 wells has 4,608.
INDEXED_NODE_ITEMS = 200_000
INDEXED_DEPTH = 16
# Search finds the values of an array that has at most this many elements.
SEARCHED_NUMBERS, SEARCHED_TEXTS = 100, 1000
# A preview shows as much of an array as fits in these, and at least one chunk.
PREVIEW_CHUNKS = 256
PREVIEW_BYTES = 32 * MIB
PREVIEW_CHUNK_BYTES = 256 * MIB
PREVIEW_MEMORY_BYTES = 2 << 30
PREVIEW_SECONDS = 20
THUMBNAILS_BYTES = 64 * MIB
MERGED_CHUNK_BYTES = 256 * MIB  # A merge does not decode a larger chunk or shard.
MERGED_CHUNK_SECONDS = 120
CONVERTED_TIME_BYTES = 1024 * MIB  # Of a joined variable whose time units differ between files.
SCHEMA_BYTES, SCHEMA_DEPTH = 256 << 10, 32
# Of processor time in one request: this many seconds, and the milliseconds for each node.
VALIDATION_SECONDS, VALIDATION_MILLISECONDS = 2, 2
SHEET_BYTES = 32 * MIB  # An Excel file may unpack to four times as much.
SHEET_CELLS = 5_000_000
FEED_HEARTBEAT_SECONDS = 10  # An idle watcher's access is checked this often.


def check(what: str, amount: int, limit: int, unit: str = "bytes") -> None:
    """Raise LimitError if `amount` is over `limit`."""
    if amount > limit:
        raise LimitError(f"{what} is over the limit of {limit:,} {unit}")
