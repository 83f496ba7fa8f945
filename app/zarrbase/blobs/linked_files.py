"""Reads linked files: files that the catalog refers to in place, without copying them.

They are never written, and must lie under a link root. The `Location` of a linked file has its real
path as the blob, and a checksum of that path and the file's size and timestamps.
"""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path

from zarrbase.blobs.packer import Location
from zarrbase.errors import AccessError, CorruptionError, InvalidError, UnavailableError
from zarrbase.formats import checksums

# File timestamps advance in ticks, so a file this recent could change again and keep the same ones.
_TICK_NANOSECONDS = 20_000_000
_NO_ROOTS = "; start the server with --link-root"


class LinkedFiles:
    def __init__(self, roots: Iterable[Path] = ()) -> None:
        self._roots = [os.path.realpath(root.expanduser()).rstrip("/") + "/" for root in roots]

    def locate(self, files: Iterable[str]) -> list[Location]:
        """Return the location of each absolute path. Raises AccessError or InvalidError."""
        found = []
        for folder, some in groupby(files, os.path.dirname):
            if not folder.startswith("/") or "\x00" in folder:
                raise InvalidError(f"{folder!r} is not an absolute path")
            try:
                with self._folder(real := os.path.realpath(folder)) as descriptor:
                    found += [
                        self._locate(real, descriptor, file.rpartition("/")[2]) for file in some
                    ]
            except (OSError, ValueError) as error:
                reason = (
                    f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
                )
                raise InvalidError(f"the server cannot link a file in {folder}: {reason}") from None
        return found

    def read(self, key: str, at: Location, positions: range) -> bytes:
        """Read part of a linked file. Raises CorruptionError if it has changed or is missing."""
        folder, _, name = at.blob.rpartition("/")
        try:
            with self._folder(folder) as parent, _opened(name, parent) as descriptor:
                data = os.pread(descriptor, len(positions), positions.start)
                # Stat after the read, so that a change during the read is detected too.
                is_same = _stamp(at.blob, os.fstat(descriptor)) == at.checksum
        except FileNotFoundError, NotADirectoryError, IsADirectoryError:
            raise stale(key, at, "has gone") from None
        except OSError as error:
            raise stale(key, at, f"cannot be read ({error.strerror})") from None
        if not is_same:
            raise stale(key, at, "has changed")
        if len(data) != len(positions):
            raise UnavailableError(f"the read of {at.blob} was cut short")
        return data

    def _locate(self, folder: str, descriptor: int, name: str) -> Location:
        path = f"{folder.rstrip('/')}/{name}"
        status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            return self.locate([os.path.realpath(path, strict=True)])[0]
        if not stat.S_ISREG(status.st_mode) or not path.isprintable():
            raise InvalidError(f"{path!r} is not a regular file with a printable name")
        if not os.access(name, os.R_OK, dir_fd=descriptor):
            raise InvalidError(f"the server's user may not read {path}")
        if 0 <= (age := time.time_ns() - status.st_ctime_ns) < _TICK_NANOSECONDS:
            time.sleep((_TICK_NANOSECONDS - age) / 1e9)
        return Location(path, 0, status.st_size, _stamp(path, status))

    @contextmanager
    def _folder(self, path: str) -> Iterator[int]:
        """Open a folder under a link root, and yield its descriptor.

        It is opened one component at a time, so no symlink is followed, even one that was just
        created.
        """
        root = next((root for root in self._roots if f"{path}/".startswith(root)), None)
        if root is None:
            hint = "" if self._roots else _NO_ROOTS
            raise AccessError(f"{path} is not under a link root of the server{hint}")
        with ExitStack() as exits:
            descriptor = exits.enter_context(_opened(root, None))
            for name in filter(None, path[len(root) :].split("/")):
                descriptor = exits.enter_context(_opened(name, descriptor))
            yield descriptor


def verify(key: str, at: Location) -> None:
    """Raise CorruptionError if a linked file has changed or is missing, without reading it."""
    try:
        if _stamp(at.blob, os.lstat(at.blob)) != at.checksum:
            raise stale(key, at, "has changed")
    except OSError:
        raise stale(key, at, "has gone") from None


def stale(key: str, at: Location, how: str) -> CorruptionError:
    return CorruptionError(
        f"{key} is linked to {at.blob}, which {how}; import it again with --link"
    )


@contextmanager
def _opened(name: str, parent: int | None) -> Iterator[int]:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _stamp(path: str, status: os.stat_result) -> int:
    return checksums.of_link(path, checksums.stamp_of(status))
