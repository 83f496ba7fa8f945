"""What a place for blobs must offer."""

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
    """A file being written. It may be read only after `finish`."""

    def write(self, parts: Sequence[Buffer]) -> None: ...

    def finish(self, parts: Sequence[Buffer]) -> None:
        """Write the last parts, and return once the whole file is durable."""

    def abandon(self) -> None:
        """Drop an unfinished file. Never raises."""


class Storage(Protocol):
    """A directory or a bucket. Failures are UnavailableError or StorageFullError."""

    location: str

    def create(self, name: str) -> Writer:
        """Start a file. No I/O happens before its first write."""

    def read(self, spans: Sequence[Span]) -> list[memoryview | None]:
        """The bytes of each span: fewer if its file is short, and None if it is missing."""
