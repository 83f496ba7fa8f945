"""Computes checksums by block, so that part of a large value can be verified without the rest.

A value of one block has that block's digest as its checksum. A longer value has the digest of its
blocks' digests, and is followed in its blob by a table with an entry per block: the block's digest
XOR the value's checksum. The XOR ties the table to the row that points at it.
"""

import os
import struct
import sys
from collections.abc import Buffer

from xxhash import xxh3_64, xxh3_64_intdigest

BLOCK_BYTES = 64 << 10
ENTRY_BYTES = 8


def digest(data: Buffer) -> int:
    """Return the XXH3 hash of `data` as a signed 64-bit integer, which databases can store."""
    return _signed(xxh3_64_intdigest(data))


def of_document(text: str, types: str | None) -> int:
    return digest(text.encode()) ^ (digest(types.encode()) if types else 0)


def etag_of(checksum: int) -> str:
    return f'"{checksum % (1 << 64):016x}"'


def stamp_of(status: os.stat_result) -> str:
    """Return a text that changes whenever the file does.

    It includes the change time, which a program that writes the file cannot preserve. Windows
    gives none.
    """
    changed = 0 if sys.platform == "win32" else status.st_ctime_ns
    return f"{status.st_size} {status.st_mtime_ns} {changed}"


def of_link(path: str, stamp: str) -> int:
    """Return the checksum that format 1 gave a linked file, from its path and its stamp."""
    return digest(f"{path} {stamp}".encode(errors="surrogateescape"))


def table_bytes(size: int) -> int:
    """Return the length of the checksum table that follows a value of `size` bytes."""
    return 0 if size <= BLOCK_BYTES else -(-size // BLOCK_BYTES) * ENTRY_BYTES


def blocks_of(positions: range, size: int) -> range:
    """Widen a byte range to whole blocks, within a value of `size` bytes."""
    stop = -(-positions.stop // BLOCK_BYTES) * BLOCK_BYTES
    return range(positions.start // BLOCK_BYTES * BLOCK_BYTES, min(stop, size))


def entries_of(blocks: range, size: int) -> range:
    """Return the byte range of these blocks' table entries, counted from the value's start."""
    count = -(-len(blocks) // BLOCK_BYTES) if size > BLOCK_BYTES else 0
    start = size + blocks.start // BLOCK_BYTES * ENTRY_BYTES
    return range(start, start + count * ENTRY_BYTES)


def matches(blocks: memoryview, table: memoryview, checksum: int) -> bool:
    """Return whether whole `blocks` match their table entries. A one-block value has no table."""
    if not table:
        return digest(blocks) == checksum
    starts = range(0, len(blocks), BLOCK_BYTES)
    return table == _pack([digest(blocks[at : at + BLOCK_BYTES]) ^ checksum for at in starts])


class Checksummer:
    """Computes the checksum of one value from pieces of any length."""

    def __init__(self) -> None:
        self.size = 0
        self._digests: list[int] = []
        self._block = xxh3_64()

    def update(self, piece: memoryview) -> None:
        while piece:
            room = BLOCK_BYTES - self.size % BLOCK_BYTES
            if room == BLOCK_BYTES and self.size:
                self._digests.append(_signed(self._block.intdigest()))
                self._block.reset()
            self._block.update(piece[:room])
            self.size += min(room, len(piece))
            piece = piece[room:]

    def finish(self) -> tuple[int, bytes]:
        """Return the value's checksum and its table."""
        digests = [*self._digests, _signed(self._block.intdigest())]
        if len(digests) == 1:
            return digests[0], b""
        checksum = digest(_pack(digests))
        return checksum, _pack([block ^ checksum for block in digests])


def of_value(data: memoryview) -> int:
    if len(data) <= BLOCK_BYTES:
        return digest(data)
    (summer := Checksummer()).update(data)
    return summer.finish()[0]


def _signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value


def _pack(entries: list[int]) -> bytes:
    return struct.pack(f"<{len(entries)}q", *entries)
