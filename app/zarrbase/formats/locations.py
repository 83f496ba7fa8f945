"""The locations and stamps of linked files.

A location is an absolute path or a bucket's URL. A stamp is a file's size, its version and the time
of its last change. The version is a modification time, or an ETag in a bucket.
"""

import re

from zarrbase import limits
from zarrbase.errors import InvalidError

SCHEMES = ("s3://", "gs://", "az://")
_UNSTORABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_BUCKET = re.compile(r"[\w.-]*", re.ASCII)


def is_url(location: str) -> bool:
    return location.startswith(SCHEMES)


def check(location: str) -> str:
    """Return the location, or raise InvalidError if it is malformed."""
    if _UNSTORABLE.search(location) or len(location.encode()) > limits.LOCATION_BYTES:
        raise InvalidError(f"{location[:300]!r} is not a printable name of a usual length")
    if is_url(location):
        bucket, *names = location.partition("://")[2].removesuffix("/").split("/")
        # Some servers resolve dots in a key, which would lead out of a link root.
        if not _BUCKET.fullmatch(bucket) or {"", ".", ".."} & set(names) or bucket in (".", ".."):
            raise InvalidError(f"{location} is not a plain URL of the form s3://bucket/key")
    elif not location.startswith("/"):
        raise InvalidError(f"{location!r} is not an absolute path, or an s3, gs or az URL")
    return location


def is_within(location: str, folder: str) -> bool:
    return f"{location}/".startswith(folder.removesuffix("/") + "/")


def common_folder(first: str, last: str) -> str:
    """Return the deepest folder that contains two locations, or the location if they are one."""
    while not is_within(last, first) and first:
        first = first.rpartition("/")[0]
    return first or "/"


def size_in(stamp: str) -> int:
    return int(stamp.partition(" ")[0])


def version_in(stamp: str) -> str:
    """Return the size and the version in a stamp, which a `chmod` does not change."""
    return stamp.rpartition(" ")[0]


def change_time(stamp: str) -> int:
    """Return the time in a stamp, in nanoseconds."""
    return int(stamp.rpartition(" ")[2])
