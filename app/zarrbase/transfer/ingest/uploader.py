"""Uploads a tree's documents and values into a transaction, several requests at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched

from zarrbase import limits
from zarrbase.client.transport import batches, http
from zarrbase.client.transport.batches import Put
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import run
from zarrbase.client.transport.streams import Stream
from zarrbase.formats import keys, locations
from zarrbase.formats.metadata import consolidated
from zarrbase.formats.metadata.documents import Document
from zarrbase.transfer.trees import PIECE_BYTES, Value, batches_of

_THREADS = 4
_LINKS_AT_ONCE, _LINKED_BYTES = 2000, 256 * limits.MIB


def in_parallel[T, R](work: Callable[[T], R], jobs: Iterable[T]) -> Iterator[tuple[T, R]]:
    """Run `work` on threads, and yield each job with its result, in order.

    Only a few jobs are started ahead, so memory use is bounded.
    """
    with ThreadPoolExecutor(_THREADS, "zarrbase-transfer") as pool:
        waiting = deque[tuple[T, Future[R]]]()
        try:
            for job in jobs:
                waiting.append((job, pool.submit(work, job)))
                while waiting and (len(waiting) > _THREADS or waiting[0][1].done()):
                    first, future = waiting.popleft()
                    yield first, future.result()
            for job, future in waiting:
                yield job, future.result()
        finally:
            pool.shutdown(cancel_futures=True)


class Uploader:
    """Writes keys relative to `path`. With `link`, it links the values that can be linked."""

    def __init__(
        self, endpoint: Endpoint, path: str, link: bool = False, checksums: bool = True
    ) -> None:
        self._endpoint, self._prefix = endpoint, keys.prefix_of(path)
        self._link, self._checksums = link, checksums

    def values(self, values: Iterable[Value], on_done: Callable[[int], None]) -> int:
        """Write the values, and return how many of them were linked in the same way before."""
        unchanged = 0
        for some, same in in_parallel(self._write, self._batches(values)):
            on_done(sum(value.size for value in some))
            unchanged += same
        return unchanged

    def data(self, key: str, data: bytes) -> None:
        run(batches.send(self._endpoint, [Put.of(self._prefix + key, "set", data)]))

    def copy(self, sources: Iterable[tuple[str, str]]) -> None:
        """Give each key the value that its source had when the transaction began, or none."""
        for some in batched(sources, _LINKS_AT_ONCE, strict=False):
            named = {self._prefix + key: self._prefix + source for key, source in some}
            run(http.post(self._endpoint, "/keys/copy", keys=named))

    def documents(self, given: Mapping[str, Document], provenances: Mapping[str, str]) -> None:
        puts: list[Put] = []
        size = 0
        for key, document in given.items():
            text = document.text
            if document.consolidated:
                text = consolidated.attach(text, consolidated.UNLISTED)
            put = Put.of(self._prefix + key, "set", text.encode(), document.types_text)
            if puts and (size + put.write.size > 2 * PIECE_BYTES or len(puts) >= 1000):
                run(batches.send(self._endpoint, puts))
                puts, size = [], 0
            puts.append(put.but(provenance=provenances.get(key)))
            size += put.write.size
        if puts:
            run(batches.send(self._endpoint, puts))

    def delete(self, deleted: Iterable[str]) -> None:
        for some in batched(deleted, limits.PAGE_ITEMS, strict=False):
            puts = [Put.of(self._prefix + key, "delete", b"") for key in some]
            run(batches.send(self._endpoint, puts))

    def _batches(self, values: Iterable[Value]) -> Iterator[list[Value]]:
        """Group the values into requests, each of which has only links or only bytes."""
        if not self._link:
            yield from batches_of(values)
            return
        for some in batched(values, _LINKS_AT_ONCE, strict=False):
            links, others, size = list[Value](), list[Value](), 0
            for value in some:
                (links if (is_linked := value.link is not None) else others).append(value)
                # The server reads what it links, and one request should not take long.
                if (size := size + value.size * is_linked) >= _LINKED_BYTES:
                    yield links
                    links, size = [], 0
            yield from filter(None, [links])
            yield from batches_of(others)

    def _write(self, some: list[Value]) -> int:
        if self._link and some[0].link:
            return self._send_links(some)
        self._send(some)
        return 0

    def _send(self, some: list[Value]) -> None:
        first, stream = some[0], None
        if first.size > 2 * PIECE_BYTES and first.source.is_stored:
            puts = [Put.of(self._prefix + first.key, "set", b"").but(size=first.size)]
            stream = Stream(first.size, lambda: first.source.pieces(first))
        else:
            read = zip(some, first.source.read_many(some), strict=True)
            puts = [Put.of(self._prefix + value.key, "set", data) for value, data in read]
        run(batches.send(self._endpoint, puts, stream))

    def _send_links(self, some: list[Value]) -> int:
        files: dict[tuple[str, str], dict[str, tuple[int, int]]] = {}
        for value in some:
            if link := value.link:
                ranges = files.setdefault((link[0], value.stamp), {})
                ranges[self._prefix + value.key] = link[1], value.size
        items = [
            {"file": file, "version": locations.version_in(stamp), "keys": ranges}
            for (file, stamp), ranges in files.items()
        ]
        reply = run(http.post(self._endpoint, "/links", ranges=items, checksums=self._checksums))
        return int(reply["unchanged"])
