"""Blobs as files in a directory."""

import errno
import os
from collections.abc import Buffer, Sequence
from contextlib import suppress
from pathlib import Path

from zarrbase.blobs.storage import Span
from zarrbase.errors import StorageFullError, UnavailableError, ZarrbaseError

_MOST_PARTS_PER_CALL = 1024  # IOV_MAX


class Directory:
    def __init__(self, root: Path) -> None:
        self.location = str(root.absolute())
        self._durable_folders = {self.location}

    def create(self, name: str) -> "_File":
        return _File(self, f"{self.location}/{name}")

    def read(self, spans: Sequence[Span]) -> list[memoryview | None]:
        try:
            return [self._read(span) for span in spans]
        except OSError as error:
            raise _translate(error) from error

    def _read(self, span: Span) -> memoryview | None:
        try:
            descriptor = os.open(f"{self.location}/{span.name}", os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            return memoryview(os.pread(descriptor, span.length, span.offset))
        finally:
            os.close(descriptor)

    def ensure_folder(self, folder: str) -> None:
        """Make a folder below the root. A root that has vanished is an error, not made anew."""
        if folder not in self._durable_folders:
            Path(folder).mkdir(exist_ok=True)
            sync_folder(str(Path(folder).parent))
            self._durable_folders.add(folder)


class _File:
    def __init__(self, directory: Directory, path: str) -> None:
        self._directory = directory
        self._path = path
        self._folder = path.rpartition("/")[0]
        self._descriptor: int | None = None

    def write(self, parts: Sequence[Buffer]) -> None:
        try:
            self._write(parts)
        except OSError as error:
            raise _translate(error) from error

    def finish(self, parts: Sequence[Buffer]) -> None:
        try:
            descriptor = self._write(parts)
            os.fsync(descriptor)
            sync_folder(self._folder)
            self._descriptor = None
            os.close(descriptor)
        except OSError as error:
            raise _translate(error) from error

    def abandon(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)
                Path(self._path).unlink()

    def _write(self, parts: Sequence[Buffer]) -> int:
        if self._descriptor is None:
            self._directory.ensure_folder(self._folder)
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        views = [memoryview(part) for part in parts]
        first = 0
        while first < len(views):
            written = os.writev(self._descriptor, views[first : first + _MOST_PARTS_PER_CALL])
            while first < len(views) and written >= len(views[first]):
                written -= len(views[first])
                first += 1
            if written:
                views[first] = views[first][written:]
        return self._descriptor


def sync_folder(folder: str) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _translate(error: OSError) -> ZarrbaseError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StorageFullError("the chunk storage is full")
    return UnavailableError(f"the chunk storage failed: {error.strerror}")
