"""Validates, joins and splits keys and paths.

A key names a value, and a path names a folder or a node. The root's path is the empty string.
"""

import re
from collections.abc import Iterable
from os.path import commonprefix

from zarrbase import limits
from zarrbase.errors import InvalidKeyError

ZARR_JSON = "zarr.json"
ZARRAY = ".zarray"
ZGROUP = ".zgroup"
ZATTRS = ".zattrs"
ZMETADATA = ".zmetadata"
DOCUMENT_NAMES = (ZARR_JSON, ZARRAY, ZGROUP, ZATTRS)
_METADATA_NAMES = frozenset((*DOCUMENT_NAMES, ZMETADATA))

_BAD_CHARACTER = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
# A fast path: most keys match this, and need no further checks.
_PLAIN_KEY = re.compile(r"(?:\.?+[\w-][\w.-]*+/)*+\.?+[\w-][\w.-]*+", re.ASCII)
_BAD_NAMES = frozenset(("", ".", ".."))


def check_key(key: str) -> str:
    """Return `key`, or raise InvalidKeyError with the key and the reason."""
    if not isinstance(key, str):
        raise InvalidKeyError(f"the key {key!r} is not text")
    if len(key) <= limits.KEY_BYTES and _PLAIN_KEY.fullmatch(key):
        return key
    if found := _BAD_CHARACTER.search(key):
        reason = f"it holds the character {found[0]!r}"
    elif len(key.encode()) > limits.KEY_BYTES:
        reason = f"it is over the limit of {limits.KEY_BYTES:,} bytes"
    elif not _BAD_NAMES.isdisjoint(key.split("/")):
        reason = "a name between slashes is empty, '.' or '..'"
    else:
        return key
    shown = key if len(key) <= 200 else f"{key[:150]}...{key[-47:]}"
    raise InvalidKeyError(f"the key {shown!r} cannot be stored: {reason}")


def clean_path(path: str) -> str:
    """Return `path` without slashes at its ends. Raises InvalidKeyError if it is invalid."""
    if not isinstance(path, str):
        raise InvalidKeyError(f"the path {path!r} is not text")
    path = path.strip("/")
    return path and check_key(path)


def join(path: str, name: str) -> str:
    return f"{path}/{name}" if path and name else path or name


def prefix_of(path: str) -> str:
    """Return the prefix that every key under `path` starts with."""
    return path and path + "/"


def parent_of(key: str) -> str:
    return key.rpartition("/")[0]


def name_of(key: str) -> str:
    return key.rpartition("/")[2]


def ancestors_of(key: str) -> list[str]:
    """Return the paths above `key`, from the root down."""
    names = key.split("/") if key else []
    return ["/".join(names[:count]) for count in range(len(names))]


def lineage_of(path: str) -> list[str]:
    """Return the paths from the root down to `path` itself."""
    return [*ancestors_of(path), path]


def is_within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` or is under it."""
    return path == folder or path.startswith(prefix_of(folder))


def overlap(one: str, other: str) -> bool:
    """Return whether the folders are the same, or one is under the other."""
    return is_within(one, other) or is_within(other, one)


def common_folder(found: Iterable[str]) -> str:
    """Return the deepest folder that contains all the keys."""
    return parent_of(commonprefix(list(found)))  # noqa: RUF071


def is_metadata_key(key: str) -> bool:
    return name_of(key) in _METADATA_NAMES
