"""What a place for blobs must offer."""

import re
import secrets
import time
from collections.abc import Buffer, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, Protocol

from xxhash import xxh32_hexdigest

_BLOB_NAME = re.compile(r"[0-9a-f]{4}/[0-9a-f]{2}/[0-9a-f]{30}")


class Kind(IntEnum):
    """What a blob may hold, which its name tells."""

    SHARED = 0
    SINGLE = 1  # One value, from its start.
    INBOX = 2  # A client's upload, to which no row ever refers.


@dataclass(frozen=True, slots=True)
class Span:
    """Some bytes of one file."""

    name: str
    offset: int
    length: int


@dataclass(frozen=True, slots=True)
class Blob:
    """`modified` is in seconds since 1970."""

    name: str
    size: int
    modified: float


class Writer(Protocol):
    """Bytes going to the file `name`, from `offset` on. After `finish` they never change."""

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
    """A storage that clients may be able to reach themselves."""

    def sign(self, method: Literal["GET", "PUT"], names: list[str], seconds: int) -> list[str]:
        """A URL for each object, or none if these credentials cannot sign."""

    def copy(self, source: str, target: str) -> Copied | None:
        """Within the storage. None if the source is missing."""


class Storage(Protocol):
    """A directory or a bucket. Failures are UnavailableError or StorageFullError."""

    location: str
    remote: Remote | None

    def create(self, name: str | None = None) -> Writer:
        """Start some bytes of a blob, or the file `name`, which appears when it is finished."""

    def read(self, spans: Sequence[Span]) -> list[memoryview | None]:
        """The bytes of each span: fewer if its file is short, and None if it is missing."""

    def blobs(self) -> Iterator[Blob]:
        """The blobs, and no other file, in the order of their names."""

    def delete(self, names: Sequence[str]) -> None:
        """Delete those of the blobs that exist."""

    def check_room(self, size: int) -> None:
        """Raise StorageFullError if this many more bytes would leave no room for upkeep."""

    def stop_appending(self) -> None:
        """Put later bytes in new blobs."""


def new_blob_name(kind: Kind = Kind.SHARED) -> str:
    """The time in seconds, cut into folders of 18 hours and of 4 minutes, then 80 random bits."""
    now = f"{int(time.time()):08x}"
    return _signed(f"{now[:4]}/{now[4:6]}/{now[6:]}{secrets.token_hex(10)}", kind)


def kind_of(name: str) -> Kind | None:
    """A name ends in its own checksum, so that nobody else's file is taken for a blob."""
    kinds = Kind if _BLOB_NAME.fullmatch(name) else ()
    return next((kind for kind in kinds if name == _signed(name[:-8], kind)), None)


def is_blob_name(name: str) -> bool:
    return kind_of(name) is not None


def _signed(stem: str, kind: Kind) -> str:
    return stem + xxh32_hexdigest(stem.encode(), kind)
