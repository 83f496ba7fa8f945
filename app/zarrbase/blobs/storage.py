"""What a place for blobs must offer."""

import secrets
import time
from collections.abc import Buffer, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Span:
    """Some bytes of one file."""

    name: str
    offset: int
    length: int


class Writer(Protocol):
    """Bytes going to the file `name`, from `offset` on. After `finish` they never change."""

    name: str
    offset: int

    def write(self, parts: Sequence[Buffer]) -> None: ...

    def finish(self, parts: Sequence[Buffer]) -> None:
        """Write the last parts, and return once all are durable."""

    def abandon(self) -> None:
        """Drop unfinished bytes. Never raises."""


class Storage(Protocol):
    """A directory or a bucket. Failures are UnavailableError or StorageFullError."""

    location: str

    def create(self, name: str | None = None) -> Writer:
        """Start the file `name`, or by default some bytes of a blob."""

    def read(self, spans: Sequence[Span]) -> list[memoryview | None]:
        """The bytes of each span: fewer if its file is short, and None if it is missing."""


def new_blob_name() -> str:
    """The time in seconds, cut into folders of 18 hours and of 4 minutes, then 80 random bits."""
    now = f"{int(time.time()):08x}"
    return f"{now[:4]}/{now[4:6]}/{now[6:]}{secrets.token_hex(10)}"
