"""Reads files and objects under the server's link roots, and nothing outside them.

A location is an absolute path, or a URL such as `s3://bucket/key`. This module never writes.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from zarrbase.blobs.storage import Span
from zarrbase.errors import AccessError, InvalidError, UnavailableError
from zarrbase.formats import buckets, locations
from zarrbase.formats.checksums import stamp_of

_READS_IN_FLIGHT = 64
_NOTHING = memoryview(b"")
_NO_ROOTS = "; start the server with --link-root"


class Reading(NamedTuple):
    """The bytes of a span and their file's stamp, or else the `failure`, such as "has gone"."""

    data: memoryview = _NOTHING
    stamp: str = ""
    failure: str | None = None


class LinkRoots:
    """The folders and bucket prefixes whose files may be linked.

    Locations that start with one of `excluded` are the catalog's own, and may never be.
    """

    def __init__(self, roots: Iterable[str] = (), excluded: Iterable[str] = ()) -> None:
        self.roots = [real(root) for root in roots]
        self._excluded, self._stores = tuple(excluded), buckets.Stores()
        self._readers = ThreadPoolExecutor(_READS_IN_FLIGHT, "zarrbase-linked")

    def root_of(self, location: str) -> str | None:
        """Return the first root that contains a location, which must have no symlinks."""
        if f"{location}/".startswith(self._excluded):
            return None
        return next((root for root in self.roots if locations.is_within(location, root)), None)

    def resolve(self, given: Iterable[str]) -> list[str]:
        """Return each location without symlinks. Raises AccessError or InvalidError."""
        found, real_folder = [], cache(real)
        for location in given:
            folder, _, name = locations.check(location).rpartition("/")
            if locations.is_url(location) or name in (".", "..") or os.path.islink(location):  # noqa: PTH114
                found.append(real(location))
            else:
                found.append(f"{real_folder(folder or '/').rstrip('/')}/{name}")
            if self.root_of(locations.check(found[-1])) is None:
                raise self._refusal(location)
        return found

    def read(self, spans: Sequence[Span]) -> list[Reading]:
        """Read spans, whose names are locations. An empty span gives only the stamp.

        Raises AccessError for a location outside the roots, and UnavailableError if a bucket fails.
        """
        remote = self._readers.map(
            self._read_object, [s for s in spans if locations.is_url(s.name)]
        )
        local = self._read_files(s for s in spans if not locations.is_url(s.name))
        found = iter(list(local))
        return [next(remote if locations.is_url(span.name) else found) for span in spans]

    def _read_files(self, spans: Iterable[Span]) -> Iterator[Reading]:
        for folder, some in groupby(spans, lambda span: span.name.rpartition("/")[0]):
            with ExitStack() as exits:
                parent = None
                for location, same in groupby(some, lambda span: span.name):
                    root, wanted = self._checked_root(location), list(same)
                    try:
                        parent = parent or _open_folder(root, folder, exits)
                        yield from _read_file(parent, location.rpartition("/")[2], wanted)
                    except FileNotFoundError, NotADirectoryError:
                        yield from [Reading(failure="has gone")] * len(wanted)
                    except OSError as error:
                        failure = f"cannot be read by the server ({error.strerror})"
                        yield from [Reading(failure=failure)] * len(wanted)

    def _read_object(self, span: Span) -> Reading:
        from obstore.exceptions import BaseError

        self._checked_root(span.name)
        try:
            store, key = self._stores.of(span.name)
            options: Any = {"range": (span.offset, span.offset + span.length)}
            reply = store.get(key, options=options if span.length else {"head": True})
            stamp = buckets.stamp_of(reply.meta)
            return Reading(memoryview(reply.bytes() if span.length else b""), stamp)
        except FileNotFoundError:
            return Reading(failure="has gone")
        except (BaseError, OSError, ValueError) as error:
            if buckets.is_past_the_end(error):
                return Reading(failure="has changed")
            raise UnavailableError(f"cannot read {span.name}: {buckets.summary(error)}") from None

    def _checked_root(self, location: str) -> str:
        if (root := self.root_of(location)) is None:
            raise self._refusal(location)
        return root

    def _refusal(self, location: str) -> AccessError:
        hint = "" if self.roots else _NO_ROOTS
        return AccessError(f"{location} is not under a link root of the server{hint}")


def real(location: str) -> str:
    """Return a location with no symlinks and no final slash. Raises InvalidError."""
    if locations.is_url(locations.check(location)):
        return location if location.endswith("://") else location.removesuffix("/")
    try:
        return os.path.realpath(location)
    except ValueError as error:
        raise InvalidError(f"{location!r} is not a path: {error}") from None


def _open_folder(root: str, folder: str, exits: ExitStack) -> int:
    """Open a folder one name at a time, so no symlink is followed, even one just created."""
    descriptor = exits.enter_context(_opened(root, None))
    for name in filter(None, folder[len(root) :].split("/")):
        descriptor = exits.enter_context(_opened(name, descriptor))
    return descriptor


def _read_file(parent: int, name: str, spans: list[Span]) -> list[Reading]:
    with _opened(name, parent) as descriptor:
        if not stat.S_ISREG((before := os.fstat(descriptor)).st_mode):
            return [Reading(failure="is not a regular file")] * len(spans)
        parts = [os.pread(descriptor, span.length, span.offset) for span in spans]
        if (stamp := stamp_of(os.fstat(descriptor))) != stamp_of(before):
            return [Reading(failure="changed while it was being read")] * len(spans)
    return [Reading(memoryview(part), stamp) for part in parts]


@contextmanager
def _opened(name: str, parent: int | None) -> Iterator[int]:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
