"""Writing values into blobs. The values of one request share a blob: one fsync, or one PUT."""

from collections.abc import Buffer
from dataclasses import dataclass

from zarrbase import limits
from zarrbase.blobs.storage import Kind, Storage, Writer, new_blob_name
from zarrbase.formats.checksums import Checksummer, table_bytes

# A blob this full takes no further value, so that a few live values cannot hold a huge blob.
FULL_BLOB_BYTES = 64 * limits.MIB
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
        """Whether the blob is the path of a file that is not ours."""
        return self.blob.startswith("/")

    @property
    def end(self) -> int:
        """Where its table of checksums ends."""
        return self.offset + self.size + table_bytes(self.size)


class Packer:
    """Call `write` and then `end_value` for each value, and `finish` or `abandon` once."""

    def __init__(self, storage: Storage, *, is_upkeep: bool = False) -> None:
        self._storage, self._is_upkeep = storage, is_upkeep
        self._writer: Writer | None = None
        self._blob_size = 0
        self._buffer: list[Buffer] = []
        self._buffered = 0
        self._value = Checksummer()
        self._is_single = False

    def expect(self, size: int) -> None:
        """In a bucket, a large value gets a blob of its own, which a client can be sent to."""
        if self._storage.remote is not None and size >= limits.DIRECT_BYTES:
            self.finish()
            self._is_single = True

    def write(self, piece: memoryview) -> None:
        self._value.update(piece)
        self._append(piece)

    def end_value(self) -> Location:
        """Where the value will be, once `finish` has returned."""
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
        """Returns the name of the blob that takes `piece`."""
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
        if not self._is_upkeep:
            self._storage.check_room(self._buffered)
        parts, self._buffer, self._buffered = self._buffer, [], 0
        return parts
