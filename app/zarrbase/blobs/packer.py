"""Packs values into blobs.

The values of one request share a blob, so they cost one fsync or one PUT.
"""

from collections.abc import Buffer
from dataclasses import dataclass

from zarrbase import limits
from zarrbase.blobs.storage import Kind, Storage, Writer, new_blob_name
from zarrbase.formats.checksums import Checksummer, table_bytes

# A blob this large takes no more values, so that a few live values cannot keep a huge blob alive.
FULL_BLOB_BYTES = 64 * limits.MIB
LINKED = "#"  # The id of a linked file starts with this, which sorts before every blob name.
_BUFFER_BYTES = 8 * limits.MIB


@dataclass(frozen=True, slots=True)
class Location:
    """Where a value's bytes are."""

    blob: str
    offset: int
    size: int
    checksum: int

    @property
    def is_link(self) -> bool:
        """Whether this is in a linked file, in which case `blob` is the file's id."""
        return self.blob.startswith(LINKED)

    @property
    def end(self) -> int:
        """The offset in the blob just past the value and its table of checksums."""
        return self.offset + self.size + table_bytes(self.size)


class Packer:
    """Writes a series of values into blobs.

    Call `write` and then `end_value` for each value, and `finish` or `abandon` once at the end.
    """

    def __init__(self, storage: Storage, *, is_maintenance: bool = False) -> None:
        self._storage, self._is_maintenance = storage, is_maintenance
        self._writer: Writer | None = None
        self._blob_size = 0
        self._buffer: list[Buffer] = []
        self._buffered = 0
        self._value = Checksummer()
        self._is_single = False

    def expect(self, size: int) -> None:
        """Announce the size of the next value.

        In a bucket, a large value gets a blob of its own, so that a client can be given a presigned
        URL for it.
        """
        if self._storage.remote is not None and size >= limits.DIRECT_BYTES:
            self.finish()
            self._is_single = True

    def write(self, piece: memoryview) -> None:
        self._value.update(piece)
        self._append(piece)

    def end_value(self) -> Location:
        """End the current value, and return its location, which is valid after `finish`."""
        value, self._value = self._value, Checksummer()
        checksum, table = value.finish()
        blob = self._append(memoryview(table))
        offset = self._blob_size - len(table) - value.size
        location = Location(blob, offset, value.size, checksum)
        if self._blob_size >= FULL_BLOB_BYTES or self._is_single:
            self.finish()
        self._is_single = False
        return location

    def finish(self) -> None:
        """Return once every value is durable."""
        if self._writer is not None:
            self._writer.finish(self._take_buffer())
            self._writer = None

    def abandon(self) -> None:
        if self._writer is not None:
            self._writer.abandon()

    def _append(self, piece: memoryview) -> str:
        """Add `piece` to the current blob, starting one if needed, and return the blob's name."""
        if self._writer is None:
            self._writer = self._storage.create(
                new_blob_name(Kind.SINGLE) if self._is_single else None
            )
            self._blob_size = self._writer.offset
        self._buffer.append(piece)
        self._buffered += len(piece)
        self._blob_size += len(piece)
        if self._buffered >= _BUFFER_BYTES:
            self._writer.write(self._take_buffer())
        return self._writer.name

    def _take_buffer(self) -> list[Buffer]:
        if not self._is_maintenance:
            self._storage.check_room(self._buffered)
        parts, self._buffer, self._buffered = self._buffer, [], 0
        return parts
