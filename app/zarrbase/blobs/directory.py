"""Stores blobs as files in a directory."""

import errno
import os
import shutil
import time
from collections.abc import Buffer, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from zarrbase import limits
from zarrbase.blobs.descriptors import BINARY, read_at, sync, sync_folder, write_at
from zarrbase.blobs.storage import Blob, Remote, Span, is_blob_name, new_blob_name
from zarrbase.errors import StorageFullError, UnavailableError

# Creating a file costs more than filling it, so later writes are appended to a recent, small blob.
YOUNG_SECONDS = 10
_SHORT_BYTES = 4 * limits.MIB
# Each write starts on a fresh page, so that a power cut during it cannot tear an earlier one.
_PAGE_BYTES = 4096
_MOST_PARTS_PER_CALL = 1024  # IOV_MAX


@dataclass(frozen=True, slots=True)
class _End:
    """The offset at which the next write to a file starts, and when the file was created."""

    name: str
    offset: int
    made: float


class Directory:
    remote: Remote | None = None

    def __init__(self, root: Path) -> None:
        self.location = str(root.absolute())
        self._durable_folders = {""}
        # Only the process that created a file appends to it. A write takes the file's end out of
        # this list, so no two writes append to one file at once.
        self._ends: list[_End] = []

    def create(self, name: str | None = None) -> _File:
        with _translated():
            while name is None and (end := self._take_end()):
                with suppress(FileNotFoundError):
                    return _File(self.location, end, self._ends.append)
            end = _End(new_blob_name(), 0, time.time())
            self._ensure_folder(end.name.rpartition("/")[0])
            if name is None:
                return _File(self.location, end, self._ends.append)
            self._ensure_folder(name.rpartition("/")[0])
            return _NamedFile(self.location, end, name)

    def read(self, spans: Sequence[Span]) -> list[memoryview | None]:
        with _translated():
            return [self._read(span) for span in spans]

    def blobs(self) -> Iterator[Blob]:
        with _translated():
            yield from self._blobs_in("", 2)

    def delete(self, names: Sequence[str]) -> None:
        with _translated():
            for name in filter(is_blob_name, names):
                Path(self.location, name).unlink(missing_ok=True)
            for folder in {name.rpartition("/")[0] for name in names}:
                with suppress(FileNotFoundError):
                    sync_folder(f"{self.location}/{folder}")

    def check_room(self, size: int) -> None:
        with _translated():
            total, _, free = shutil.disk_usage(self.location)
        # SQLite may share the disk, and needs room even to delete. So does gc.
        if free - size < min(limits.RESERVED_BYTES, total // 4) and total:
            raise StorageFullError("the chunk storage is full")

    def stop_appending(self) -> None:
        self._ends.clear()

    def _blobs_in(self, prefix: str, depth: int) -> Iterator[Blob]:
        with os.scandir(f"{self.location}/{prefix}") as listed:
            found = sorted(listed, key=lambda entry: entry.name)
        for entry in found:
            name = prefix + entry.name
            if depth and len(entry.name) == 2 * depth and entry.is_dir(follow_symlinks=False):
                yield from self._blobs_in(f"{name}/", depth - 1)
            elif is_blob_name(name) and entry.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):  # An upload was abandoned just now.
                    status = entry.stat()
                    yield Blob(name, status.st_size, status.st_mtime)

    def _take_end(self) -> _End | None:
        with suppress(IndexError):
            while True:
                end = self._ends.pop()
                if 0 <= time.time() - end.made < YOUNG_SECONDS:
                    return end
        return None

    def _ensure_folder(self, folder: str) -> None:
        """Create a folder below the root, durably.

        A missing root is an error, and is not recreated.
        """
        if folder not in self._durable_folders:
            parent = folder.rpartition("/")[0]
            self._ensure_folder(parent)
            Path(self.location, folder).mkdir(exist_ok=True)
            sync_folder(f"{self.location}/{parent}")
            self._durable_folders.add(folder)

    def _read(self, span: Span) -> memoryview | None:
        try:
            descriptor = os.open(f"{self.location}/{span.name}", os.O_RDONLY | BINARY)
        except FileNotFoundError:
            return None
        try:
            return memoryview(read_at(descriptor, span.length, span.offset))
        finally:
            os.close(descriptor)


class _File:
    def __init__(self, root: str, end: _End, offer: Callable[[_End], None] | None) -> None:
        self.name, self.offset = end.name, end.offset
        self._end, self._offer = end, offer
        self._path = f"{root}/{end.name}"
        self._position = end.offset
        flags = os.O_WRONLY if end.offset else os.O_WRONLY | os.O_CREAT | os.O_EXCL
        self._descriptor = os.open(self._path, flags | BINARY, 0o666)

    def write(self, parts: Sequence[Buffer]) -> None:
        views = [memoryview(part) for part in parts]
        first = 0
        with _translated():
            while first < len(views):
                some = views[first : first + _MOST_PARTS_PER_CALL]
                written = write_at(self._descriptor, some, self._position)
                self._position += written
                while first < len(views) and written >= len(views[first]):
                    written -= len(views[first])
                    first += 1
                if written:
                    views[first] = views[first][written:]

    def finish(self, parts: Sequence[Buffer]) -> None:
        self.write(parts)
        with _translated():
            sync(self._descriptor)
            if not self.offset:
                sync_folder(self._path.rpartition("/")[0])
            self._close()
        if self._offer and 0 < self._position < _SHORT_BYTES:
            self._offer(replace(self._end, offset=-(-self._position // _PAGE_BYTES) * _PAGE_BYTES))

    def abandon(self) -> None:
        if self._descriptor >= 0:
            with suppress(OSError):
                self._close()
                if self.offset:
                    os.truncate(self._path, self.offset)
                else:
                    Path(self._path).unlink()

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        os.close(descriptor)


class _NamedFile(_File):
    """Writes a file under a temporary blob name, and renames it when it is finished.

    The blob name lets gc find and delete the file after a crash.
    """

    def __init__(self, root: str, end: _End, name: str) -> None:
        super().__init__(root, end, None)
        self.name, self._target = name, Path(root, name)

    def finish(self, parts: Sequence[Buffer]) -> None:
        super().finish(parts)
        with _translated():
            Path(self._path).replace(self._target)
            sync_folder(str(self._target.parent))


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StorageFullError("the chunk storage is full") from error
        raise UnavailableError(f"the chunk storage failed: {error.strerror}") from error
