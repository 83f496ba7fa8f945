"""The calls on file descriptors that differ between Linux, macOS and Windows.

On Windows they move the descriptor's position, so threads must not share a descriptor.
"""

import os
import sys
from collections.abc import Sequence

if sys.platform == "win32":
    BINARY = os.O_BINARY

    def read_at(descriptor: int, length: int, offset: int) -> bytes:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, length)

    def write_at(descriptor: int, parts: Sequence[memoryview], offset: int) -> int:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.write(descriptor, parts[0] if len(parts) == 1 else b"".join(parts))

    def sync_folder(folder: str) -> None:
        """Windows cannot open a folder. NTFS commits a file's entry when the file is synced."""

else:
    BINARY = 0
    read_at = os.pread

    def write_at(descriptor: int, parts: Sequence[memoryview], offset: int) -> int:
        return os.pwritev(descriptor, parts, offset)

    def sync_folder(folder: str) -> None:
        """Make a folder's entries durable."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync(descriptor: int) -> None:
    """Make a file's bytes durable. On macOS, `fsync` would leave them in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)
