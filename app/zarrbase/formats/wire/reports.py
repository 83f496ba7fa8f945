"""What the server reports of the trash, of tags and of upkeep. Clients get the same classes."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal


@dataclass(frozen=True, slots=True)
class Deletion:
    """A folder in the trash. It was last there in the revision `as_of`."""

    path: str
    revision: int
    as_of: int
    time: datetime
    author: str
    keys: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Displaced:
    """A folder that stood in the way of a restore, and the users who wrote what it held."""

    path: str
    authors: list[str]
    keys: int
    bytes: int


@dataclass(frozen=True, slots=True)
class OpenTransaction:
    """It reads the revision `base`, and has written `keys` with `bytes`, last at `active`."""

    id: str
    path: str
    author: str
    message: str | None
    base: int
    began: datetime
    active: datetime
    keys: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Tag:
    """The folder at `path` is kept as it was in `revision`. `time` is when the tag was made."""

    path: str
    name: str
    revision: int
    time: datetime
    author: str
    message: str | None


@dataclass(frozen=True, slots=True)
class Purged:
    """What a purge erased or would erase, counting every version of every key.

    The folder was moved from `former_paths`, whose history of it goes too. Its `copies` stay: the
    folders elsewhere that have its nodes or its bytes, by a copy or a move.
    """

    revision: int | None
    versions: int
    bytes: int
    tags: list[Tag]
    former_paths: list[str]
    copies: list[str]


@dataclass(frozen=True, slots=True)
class Hold:
    """What gc cannot reclaim under `path`. `name` is that of a tag, or the id of a transaction."""

    kind: Literal["tag", "transaction"]
    path: str
    name: str
    versions: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Collected:
    """What gc did or would do. The history starts at the revision `horizon`.

    `problems` says why a blob that should have gone is still there.
    """

    horizon: int
    versions: int
    deleted_blobs: int
    compacted_blobs: int
    freed_bytes: int
    problems: list[str]
    holds: list[Hold]


@dataclass(frozen=True, slots=True)
class Damage:
    """`state` is `present`, `past` or `uncommitted`."""

    key: str
    revision: int
    state: str
    message: str


@dataclass(slots=True)
class Checked:
    """How many versions of keys were read. `problems` has the first of the `damaged` ones."""

    versions: int = 0
    bytes: int = 0
    damaged: int = 0
    problems: list[Damage] = field(default_factory=list)
