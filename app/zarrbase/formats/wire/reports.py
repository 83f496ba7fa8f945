"""The server's reports on the trash, tags, transactions and maintenance. Clients share them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Deletion:
    """An array, group or folder in the trash, which `restore` can bring back.

    `author` deleted it at `time`, in `revision`. `as_of` is the last revision in which it existed.
    `keys` and `bytes` give the size of what was deleted.
    """

    path: str
    revision: int
    as_of: int
    time: datetime
    author: str
    keys: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Displaced:
    """A newer folder that is in the way of a restore, and so is moved to the trash.

    `authors` are the users who wrote its contents, and `keys` and `bytes` give its size.
    """

    path: str
    authors: list[str]
    keys: int
    bytes: int


@dataclass(frozen=True, slots=True)
class OpenTransaction:
    """A transaction on the folder at `path` that has not been committed or aborted.

    It reads the catalog as of the revision `base`. `keys` and `bytes` count what it has written so
    far, and `active` is the time of its last write; it expires 7 days after that. Pass its `id` to
    `abort_transaction` to end it.
    """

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
    """A name for the version of the folder at `path` in `revision`, for use as `as_of`.

    That version is kept for as long as the tag exists, even past the retention period. `time`,
    `author` and `message` describe the making of the tag, not the revision.
    """

    path: str
    name: str
    revision: int
    time: datetime
    author: str
    message: str | None


@dataclass(frozen=True, slots=True)
class Branch:
    """A named line of work on the folder at `path`.

    It shows the main line's revision `base`, with its own changes on top. `id` is the revision that
    started it, and `time`, `author` and `message` describe that start.
    """

    path: str
    name: str
    id: int
    base: int
    time: datetime
    author: str
    message: str | None


@dataclass(frozen=True, slots=True)
class Conflict:
    """One of the `conflicts` of a `ConflictError` from a merge or a revert.

    `kind` says what both sides changed at `path`: an `"attribute"`, which `attribute` names; the
    `"shape"`; the `"cells"` within `regions`, which are tuples of slices; the whole `"node"`; or a
    `"key"` that is not a chunk. A `"dimension"` would differ in length between a dataset's
    variables. `author` and `revision` name the change on the main line, or the later change, where
    they are known. `message` says all this in a line.
    """

    path: str
    kind: str
    attribute: str | None
    regions: list[Any] | None
    author: str | None
    revision: int | None
    message: str


@dataclass(frozen=True, slots=True)
class Purged:
    """What a purge erased, or would erase in a dry run.

    `revision` is the purge's own revision, or None in a dry run. `versions` and `bytes` count every
    stored version of every key, including the history. `tags` are the tags that keep some of the
    data; the purge needs `tags=True` if there are any.

    `former_paths` are the paths from which the folder was moved; its history there is erased too.
    `copies` are other folders that got its nodes or its bytes by a copy or a move. They are not
    erased.
    """

    revision: int | None
    versions: int
    bytes: int
    tags: list[Tag]
    former_paths: list[str]
    copies: list[str]


@dataclass(frozen=True, slots=True)
class Hold:
    """Data under `path` that garbage collection cannot reclaim, because something still needs it.

    If `kind` is `"tag"`, the hold covers all of that folder's tags, and `name` gives one tag's name
    and how many more there are. If it is `"transaction"`, `name` is the transaction's id, and
    if it is `"branch"`, the branch's name. `versions` and `bytes` count the old versions of keys
    and the unpublished writes that are kept.
    """

    kind: Literal["tag", "transaction", "branch"]
    path: str
    name: str
    versions: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Collected:
    """What garbage collection did, or would do in a dry run.

    `horizon` is the retention cutoff: the revision at which the history now starts. `versions`
    counts the old versions of keys that were dropped. A blob is a file or object in the chunk
    storage: `deleted_blobs` were no longer used, and `compacted_blobs` were mostly unused, so their
    remaining values were moved. `freed_bytes` is the space that was reclaimed.

    `problems` has a message for each blob that should have been removed but was not. `holds` lists
    what tags, branches and open transactions keep from being reclaimed, the largest first.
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
    """One version of a key that failed the integrity check. `message` says what is wrong.

    `revision` is the revision that wrote it. `state` is `"present"` for the key's current value,
    `"past"` for one in the history, `"uncommitted"` for one in a transaction, or `"branch"`.
    """

    key: str
    revision: int
    state: str
    message: str


@dataclass(slots=True)
class Checked:
    """The result of an integrity check, which verifies stored sizes and checksums.

    `versions` and `bytes` count the versions of keys that were read, including the history.
    `damaged` counts those that failed, and `problems` describes the first 1,000 of them.
    """

    versions: int = 0
    bytes: int = 0
    damaged: int = 0
    problems: list[Damage] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Linked:
    """The part of a folder that is linked from one link root.

    `keys` and `bytes` give its size. It lies in `files` files, and `source` is the deepest folder
    that holds them all, or the file itself if there is one.
    """

    source: str
    files: int
    keys: int
    bytes: int


@dataclass(slots=True)
class Repointed:
    """The result of `repoint`, which has followed `files` files.

    `left` counts those that were not found at their new location, and `problems` names the first
    1,000. A file counts once for each time that it was linked after a change.
    """

    files: int = 0
    left: int = 0
    problems: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Materialized:
    """The result of `materialize`, which has copied `values` values with `bytes` in all.

    `problems` lists the versions of keys that could not be read. In a response, `next` is the
    `after` for the next request, or None at the end.
    """

    values: int = 0
    bytes: int = 0
    problems: list[Damage] = field(default_factory=list)
    next: str | None = None
