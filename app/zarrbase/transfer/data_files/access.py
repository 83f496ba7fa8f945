"""Reads a data file, which lies on a disk or in a bucket, whole or by byte range."""

import io
import os
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from zarrbase.errors import InvalidError, UnavailableError, ZarrbaseError
from zarrbase.formats import buckets, locations
from zarrbase.formats.checksums import stamp_of
from zarrbase.transfer.trees import PIECE_BYTES, Link, Source, Value

_BUFFER_BYTES = 64 << 10  # The metadata of a file is scattered, so reading further seldom helps.


@dataclass(frozen=True, slots=True)
class DataFile:
    """One version of a file. Reads raise InvalidError once it has changed."""

    location: str
    stamp: str
    source: FileRanges = field(compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.location.replace(os.sep, "/").rpartition("/")[2]

    @property
    def size(self) -> int:
        return locations.size_in(self.stamp)

    @property
    def is_local(self) -> bool:
        return not locations.is_url(self.location)

    def read(self, offset: int, size: int) -> bytes:
        """Read `size` bytes, or as many as the file has from `offset` on."""
        if (size := min(size, self.size - offset)) <= 0:
            return b""
        with translated(self.location):
            if self.is_local:
                with Path(self.location).open("rb") as file:
                    file.seek(offset)
                    data, stamp = file.read(size), stamp_of(os.fstat(file.fileno()))
            else:
                store, key = self.source.stores.of(self.location)
                reply = store.get(key, options={"range": (offset, offset + size)})
                stamp, data = buckets.stamp_of(reply.meta), bytes(reply.bytes())
        if len(data) != size or locations.version_in(stamp) != locations.version_in(self.stamp):
            raise self._changed()
        return data

    def opened(self) -> str | BinaryIO:
        """Return what a library can open: the path, or a file object for a bucket's object."""
        return self.location if self.is_local else io.BufferedReader(_Object(self), _BUFFER_BYTES)

    def check_unchanged(self) -> None:
        if self.is_local and self.source.file(self.location).stamp != self.stamp:
            raise self._changed()

    def value(self, key: str, offset: int, size: int) -> Value:
        return Value(key, size, self.stamp, f"{offset} {self.location}", self.source)

    def _changed(self) -> InvalidError:
        return InvalidError(
            f"{self.location} changed while it was being read; run the command again"
        )


class FileRanges(Source):
    """Provides the values that `DataFile.value` makes, which are byte ranges of files."""

    def __init__(self) -> None:
        self.stores = buckets.Stores()

    def file(self, location: str) -> DataFile:
        """Return the file at a location. Raises InvalidError if there is none."""
        with translated(location):
            if not locations.is_url(location):
                return DataFile(location, stamp_of(Path(location).stat()), self)
            store, key = self.stores.of(location)
            return DataFile(location, buckets.stamp_of(store.head(key)), self)

    def pieces(self, value: Value) -> Iterator[bytes]:
        offset, _, location = value.name.partition(" ")
        file = DataFile(location, value.stamp, self)
        for start in range(0, value.size, PIECE_BYTES):
            yield file.read(int(offset) + start, min(PIECE_BYTES, value.size - start))

    def link_of(self, value: Value) -> Link | None:
        offset, _, location = value.name.partition(" ")
        return location, int(offset)


class _Object(io.RawIOBase):
    def __init__(self, file: DataFile) -> None:
        self._file, self._position, self.name = file, 0, file.name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        target: Any = memoryview(buffer).cast("B")
        data = self._file.read(self._position, len(target))
        target[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def translated(location: str) -> Iterator[None]:
    """Turn a failure to read a location into an error that names it."""
    from obstore.exceptions import BaseError

    try:
        yield
    except ZarrbaseError:
        raise
    except FileNotFoundError:
        raise InvalidError(f"there is no file at {location}") from None
    except (BaseError, OSError, ValueError) as error:
        if locations.is_url(location):
            raise UnavailableError(f"cannot read {location}: {buckets.summary(error)}") from None
        raise InvalidError(f"cannot read {location}: {getattr(error, 'strerror', error)}") from None
