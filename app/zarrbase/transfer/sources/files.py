"""Lists and reads the files of a Zarr store in a directory, a zip file or a bucket."""

import os
import re
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from zarrbase.errors import InvalidError, UnavailableError
from zarrbase.formats import buckets, locations
from zarrbase.formats.checksums import stamp_of
from zarrbase.formats.locations import version_in
from zarrbase.transfer.data_files.access import DataFile, FileRanges, translated
from zarrbase.transfer.report import Report, brief
from zarrbase.transfer.trees import PIECE_BYTES, Link, Source, Value, sorted_values

_TOOL_FOLDERS = {"__MACOSX", ".git", ".ipynb_checkpoints"}
# Matches the names of files that operating systems and editors leave behind.
CLUTTER = re.compile(
    r"\.DS_Store|Thumbs\.db|desktop\.ini|\._.*|.*~|\.?#.*|\..*\.sw[a-p]|.*_\$folder\$"
    r"|(?:\.z[a-z]+|zarr\.json)\.(?:bak|orig)",
    re.DOTALL,
)


class Files(Source):
    """A source made of files.

    `unreadable` gives the reason for each file or folder that could not be listed. A folder's key
    ends in a slash.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self.unreadable: dict[str, str] = {}

    @abstractmethod
    def walk(self, report: Report) -> Iterator[Value]:
        """Yield the files sorted by key. The keys have not been validated."""

    def close(self) -> None:
        pass

    def _changed(self, value: Value) -> InvalidError:
        return InvalidError(f"{value.name} changed while it was being read; run the command again")


class Directory(Files):
    """The files in a local directory. Symlinks are followed."""

    def walk(self, report: Report) -> Iterator[Value]:
        return self._walk(self.location, "", (os.path.realpath(self.location),), report)

    def pieces(self, value: Value) -> Iterator[bytes]:
        try:
            with open(value.name, "rb", buffering=0) as file:  # noqa: PTH123  # A Path is slower.
                for start in range(0, value.size, PIECE_BYTES):
                    piece = file.read(length := min(PIECE_BYTES, value.size - start))
                    if len(piece) != length or stamp_of(os.fstat(file.fileno())) != value.stamp:
                        raise self._changed(value)
                    yield piece
        except OSError as error:
            raise InvalidError(f"cannot read {value.name}: {error.strerror}") from None

    def link_of(self, value: Value) -> Link | None:
        return value.name, 0

    def _walk(
        self, folder: str, prefix: str, above: tuple[str, ...], report: Report
    ) -> Iterator[Value]:
        try:
            with os.scandir(folder) as listed:
                found = sorted((e.name + "/" if e.is_dir() else e.name, e) for e in listed)
        except OSError as error:
            self.unreadable[prefix] = f"it cannot be listed: {error.strerror}"
            return
        for name, entry in found:
            key = prefix + name
            if entry.name in _TOOL_FOLDERS:
                report.note(key, "skipped: it belongs to another program")
            elif name.endswith("/"):
                real = (
                    os.path.realpath(entry) if entry.is_symlink() else f"{above[-1]}/{entry.name}"
                )
                if real in above:
                    report.note(key, "skipped: it is a symlink to a folder that contains it")
                else:
                    yield from self._walk(entry.path, key, (*above, real), report)
            elif not entry.is_file():
                self.unreadable[key] = "it is a broken symlink, or not a regular file"
            elif not os.access(entry, os.R_OK):
                self.unreadable[key] = "it cannot be read: Permission denied"
            else:
                status = os.stat(entry)  # noqa: PTH116  # On Windows, a listing may be out of date.
                yield Value(key, status.st_size, stamp_of(status), entry.path, self)


class Zip(Files):
    """The files in a zip file. If they are all in one top folder, that is removed from the keys.

    If several entries have the same name, the last one counts, as in zarr.
    """

    def __init__(self, location: str) -> None:
        super().__init__(location)
        with self._translated(location):
            self._zip = zipfile.ZipFile(location)

    def walk(self, report: Report) -> Iterator[Value]:
        names = {i.filename.replace("\\", "/").removeprefix("./"): i for i in self._zip.infolist()}
        for folder in {name.partition("/")[0] for name in names} & _TOOL_FOLDERS:
            report.note(f"{folder}/", "skipped: it belongs to another program")
            names = {n: info for n, info in names.items() if not n.startswith(f"{folder}/")}
        tops = {"".join(name.partition("/")[:2]) for name in names if name}
        tops = {top for top in tops if top.endswith("/") or not CLUTTER.fullmatch(top)}
        top = tops.pop() if len(tops) == 1 and next(iter(tops)).endswith("/") else ""
        for key, info in sorted((name.removeprefix(top), i) for name, i in names.items() if name):
            if key and not key.endswith("/"):
                yield Value(key, info.file_size, str(info.CRC), info.filename, self)

    def pieces(self, value: Value) -> Iterator[bytes]:
        with (
            self._translated(f"{value.name} in {self.location}"),
            self._zip.open(value.name) as file,
        ):
            rest = value.size
            while piece := file.read(PIECE_BYTES):
                rest -= len(piece)
                yield piece
            if rest:
                raise EOFError("it is shorter than the zip file says")

    def close(self) -> None:
        self._zip.close()

    @contextmanager
    def _translated(self, what: str) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InvalidError(f"cannot read {what}: {brief(error)}") from None


class Bucket(Files):
    """The objects under a bucket's prefix.

    Credentials and endpoints come from the provider's usual environment variables.
    """

    def __init__(self, location: str) -> None:
        from obstore.store import from_url

        super().__init__(location)
        with translated(self.location):
            self._store = from_url(buckets.quoted(location), **buckets.options(location))
        self._readers = ThreadPoolExecutor(32, "zarrbase-import")

    def walk(self, report: Report) -> Iterator[Value]:
        return sorted_values(self, self._list())  # Not every bucket lists in order.

    def _list(self) -> Iterator[Value]:
        with translated(self.location):
            for found in (found for page in self._store.list(chunk_size=1000) for found in page):
                key, stamp = found["path"], buckets.stamp_of(found)
                # Skip directory markers: empty objects, whose final slash obstore removes.
                if not found["size"] and not key.rpartition("/")[2].startswith((".z", "zarr.json")):
                    continue
                yield Value(key, found["size"], stamp, key, self)

    def pieces(self, value: Value) -> Iterator[bytes]:
        with translated(self.location):
            reply = self._store.get(value.name)
            if version_in(buckets.stamp_of(reply.meta)) != version_in(value.stamp):
                raise self._changed(value)
            yield from map(bytes, reply.stream(PIECE_BYTES))

    def exists(self) -> bool:
        """Return whether the location is an object, or a prefix with any."""
        if next(self._list(), None) is not None:
            return True
        with suppress(InvalidError):
            return FileRanges().file(self.location) is not None
        return False

    def link_of(self, value: Value) -> Link | None:
        return f"{self.location}/{value.name}", 0

    def read_many(self, values: Sequence[Value]) -> list[bytes]:
        return list(self._readers.map(Value.read, values))

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)


def exists(location: str) -> bool:
    """Return whether there is a file or a folder at a location, on a disk or in a bucket."""
    if not locations.is_url(location):
        return Path(location).exists()
    with closing(Bucket(location)) as bucket:
        return bucket.exists()


def open_files(location: str, ranges: FileRanges) -> Files | DataFile:
    """Open the directory, zip file or bucket prefix at `location`, or else return the file."""
    if "://" in location:
        if locations.is_url(location) and location.count("/") > 2:
            with suppress(InvalidError, UnavailableError):
                if (file := ranges.file(location)).size:  # An empty object may mark a folder.
                    return file
        return Bucket(location)
    if not (path := Path(location)).exists():
        raise InvalidError(f"there is no file or folder at {location!r}")
    if path.is_dir():
        return Directory(location)
    return Zip(location) if (file := ranges.file(location)).read(0, 2) == b"PK" else file
