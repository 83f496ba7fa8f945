"""The in-memory model of a transfer: a tree of metadata documents and a sorted stream of values."""

import heapq
import marshal
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import batched, pairwise
from operator import attrgetter

from xxhash import xxh3_128

from zarrbase import limits
from zarrbase.formats import keys
from zarrbase.formats.metadata.documents import Document

PIECE_BYTES = 4 * limits.MIB

type Link = tuple[str, int]  # The location of a file, and an offset in it.


@dataclass(slots=True)
class Value:
    """A chunk or other file in a source, whose bytes are read on demand.

    `name` is how the source addresses it, and `stamp` changes whenever its bytes do.
    """

    key: str
    size: int
    stamp: str
    name: str
    source: Source

    def read(self) -> bytes:
        return b"".join(self.source.pieces(self))

    @property
    def link(self) -> Link | None:
        return self.source.link_of(self)


class Source(ABC):
    """Provides the bytes of values.

    Reads may come from several threads. A failed read raises InvalidError that names the value.
    """

    # False if values are made on demand, so that their sizes are only estimates.
    is_stored = True

    @abstractmethod
    def pieces(self, value: Value) -> Iterator[bytes]: ...

    def read_many(self, values: Sequence[Value]) -> list[bytes]:
        return [value.read() for value in values]

    def link_of(self, value: Value) -> Link | None:
        """Return where the server can read a value's bytes, or None if they must be sent."""
        return None


@dataclass(slots=True)
class Tree:
    """The data to transfer: documents by key, and a function that yields the other values by key.

    `fingerprint` changes whenever the source does. `parts` has the locations of any other files
    that belong to a file, as those of one OME-TIFF image do.
    """

    fingerprint: str
    documents: dict[str, Document] = field(default_factory=dict)
    values: Callable[[], Iterator[Value]] = lambda: iter(())
    parts: set[str] = field(default_factory=set)

    def kinds(self) -> dict[str, str]:
        """Return the kind of each node by its path. A v3 document takes precedence over v2."""
        found = ((key, self.documents[key].kind) for key in sorted(self.documents))
        return {keys.parent_of(key): kind for key, kind in found if kind}


class Listing:
    """A list of a source's values that can be iterated repeatedly. A long one spills to disk."""

    def __init__(self, source: Source, values: Iterable[Value], memory_mib: int = 16) -> None:
        self._source, self._ends = source, [0]
        self._file = tempfile.SpooledTemporaryFile(memory_mib * limits.MIB)  # noqa: SIM115
        digest = xxh3_128()
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for some in batched(values, 1000, strict=False):
                data = marshal.dumps([(v.key, v.size, v.stamp, v.name) for v in some], 2)
                digest.update(data)
                self._ends.append(self._ends[-1] + self._file.write(data))
            on_failure.pop_all()
        self.fingerprint = digest.hexdigest()

    def __iter__(self) -> Iterator[Value]:
        for start, end in pairwise(self._ends):
            self._file.seek(start)
            for key, size, stamp, name in marshal.loads(self._file.read(end - start)):
                yield Value(key, size, stamp, name, self._source)

    def close(self) -> None:
        self._file.close()


class Owners:
    """Finds which of the given paths is a key's nearest ancestor, such as the array of a chunk."""

    def __init__(self, paths: Container[str]) -> None:
        self._paths = paths
        self._last: tuple[str | None, str | None] = None, None

    def of(self, key: str) -> str | None:
        if (folder := keys.parent_of(key)) != self._last[0]:
            above = (path for path in reversed(keys.lineage_of(folder)) if path in self._paths)
            self._last = folder, next(above, None)
        return self._last[1]


def in_order(*sorted_values: Iterable[Value]) -> Iterator[Value]:
    return heapq.merge(*sorted_values, key=attrgetter("key"))


def sorted_values(source: Source, values: Iterable[Value]) -> Iterator[Value]:
    """Yield the values sorted by key. Sorted runs spill to disk, so memory use stays small."""
    with ExitStack() as exits:
        runs = (
            sorted(some, key=attrgetter("key")) for some in batched(values, 100_000, strict=False)
        )
        yield from in_order(*(exits.enter_context(closing(Listing(source, r, 1))) for r in runs))


def batches_of(values: Iterable[Value]) -> Iterator[list[Value]]:
    """Group consecutive values of one source into batches that fit in one request.

    A large value gets a batch to itself.
    """
    batch: list[Value] = []
    size = 0
    for value in values:
        is_full = len(batch) >= 1000 or size + value.size > 2 * PIECE_BYTES
        if batch and (is_full or value.source is not batch[0].source):
            yield batch
            batch, size = [], 0
        batch.append(value)
        size += value.size
    if batch:
        yield batch


def contents_of(batch: list[Value]) -> Iterable[Iterable[bytes]]:
    """Return the pieces of each value in a batch. A large value is streamed."""
    first = batch[0]
    if first.size > 2 * PIECE_BYTES:
        return [first.source.pieces(first)]
    return [[data] for data in first.source.read_many(batch)]
