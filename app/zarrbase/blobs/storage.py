"""Defines the interface of chunk storage, and the format of blob names."""

import re
import secrets
import time
from collections.abc import Buffer, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, Protocol

from xxhash import xxh32_hexdigest

# Reading through a gap this long is cheaper than another request.
_GAP_BYTES = 64 << 10
_BLOB_NAME = re.compile(r"[0-9a-f]{4}/[0-9a-f]{2}/[0-9a-f]{30}")


class Kind(IntEnum):
    """What a blob may hold. The kind is encoded in the blob's name."""

    SHARED = 0
    SINGLE = 1  # Exactly one value, at offset 0.
    INBOX = 2  # A client's upload, to which no row ever refers.


@dataclass(frozen=True, slots=True)
class Span:
    """A byte range of one file."""

    name: str
    offset: int
    length: int


@dataclass(frozen=True, slots=True)
class Blob:
    """An entry in a listing of blobs. `modified` is a Unix timestamp."""

    name: str
    size: int
    modified: float


class Writer(Protocol):
    """Writes bytes to the file `name`, starting at `offset`. After `finish` they never change."""

    name: str
    offset: int

    def write(self, parts: Sequence[Buffer]) -> None: ...

    def finish(self, parts: Sequence[Buffer]) -> None:
        """Write the last parts, and return once all are durable."""

    def abandon(self) -> None:
        """Drop unfinished bytes. Never raises."""


@dataclass(frozen=True, slots=True)
class Copied:
    size: int
    etag: str | None


class Remote(Protocol):
    """A storage that clients may be able to access directly, with presigned URLs."""

    def sign(self, method: Literal["GET", "PUT"], names: list[str], seconds: int) -> list[str]:
        """Return a presigned URL for each object, or [] if the credentials cannot sign."""

    def copy(self, source: str, target: str) -> Copied | None:
        """Copy an object within the storage. Returns None if the source is missing."""


class Storage(Protocol):
    """Chunk storage: a directory or a bucket.

    Failures raise UnavailableError or StorageFullError.
    """

    location: str
    remote: Remote | None

    def create(self, name: str | None = None) -> Writer:
        """Return a writer for a blob, or for the file `name`, which appears only when finished."""

    def read(self, spans: Sequence[Span]) -> list[memoryview | None]:
        """Return each span's bytes: fewer if its file is short, and None if it is missing."""

    def blobs(self) -> Iterator[Blob]:
        """Yield the blobs in order of name, skipping all other files."""

    def delete(self, names: Sequence[str]) -> None:
        """Delete these blobs, ignoring any that do not exist."""

    def check_room(self, size: int) -> None:
        """Raise StorageFullError if `size` more bytes would leave no room for maintenance."""

    def stop_appending(self) -> None:
        """Send later writes to new blobs, rather than append them to existing ones."""


def merge(spans: Sequence[Span], spare: int) -> tuple[list[Span], list[tuple[int, int]]]:
    """Merge the spans that lie close together in a file, taking in at most `spare` other bytes.

    Returns the merged spans, and for each given span the index of its merged one and its start
    there.
    """
    merged: list[Span] = []
    places = [(0, 0)] * len(spans)
    for index in sorted(range(len(spans)), key=lambda i: (spans[i].name, spans[i].offset)):
        span = spans[index]
        last = merged[-1] if merged and merged[-1].name == span.name else None
        gap = max(span.offset - last.offset - last.length, 0) if last else 0
        if last and gap <= min(_GAP_BYTES, spare):
            length = max(last.length, span.offset + span.length - last.offset)
            merged[-1] = Span(last.name, last.offset, length)
            spare -= gap
        else:
            merged.append(span)
        places[index] = len(merged) - 1, span.offset - merged[-1].offset
    return merged, places


def new_blob_name(kind: Kind = Kind.SHARED) -> str:
    """Return a new name: the time in seconds, 80 random bits, and a checksum seeded by `kind`.

    The time is split into folders that span 18 hours and 4 minutes.
    """
    now = f"{int(time.time()):08x}"
    return _signed(f"{now[:4]}/{now[4:6]}/{now[6:]}{secrets.token_hex(10)}", kind)


def kind_of(name: str) -> Kind | None:
    """Return the kind of the blob with this name, or None if it is not a blob's name.

    A name ends in its own checksum, so an unrelated file is not mistaken for a blob.
    """
    kinds = Kind if _BLOB_NAME.fullmatch(name) else ()
    return next((kind for kind in kinds if name == _signed(name[:-8], kind)), None)


def is_blob_name(name: str) -> bool:
    return kind_of(name) is not None


def _signed(stem: str, kind: Kind) -> str:
    return stem + xxh32_hexdigest(stem.encode(), kind)
