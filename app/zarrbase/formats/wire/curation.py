"""The server's reports on schemas, quotas and space. Clients share them."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class FolderSchema:
    """The JSON Schema of the folder at `path`, for the datasets in it that match `query`."""

    path: str
    schema: dict[str, Any]
    query: str
    enforce: bool


@dataclass(frozen=True, slots=True)
class Quota:
    """The folder at `path` may hold `bytes`, and holds `used`: None if you may not read it."""

    path: str
    bytes: int
    used: int | None


@dataclass(frozen=True, slots=True)
class UserUsage:
    """The bytes that one user wrote in a folder: present, replaced or deleted, and linked.

    `user` is None for values from release 0.1.0 whose author is no longer on record.
    """

    user: str | None
    live_bytes: int = 0
    history_bytes: int = 0
    linked_bytes: int = 0
