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
from zarrbase.formats import keys
from zarrbase.formats.metadata import consolidated
from zarrbase.formats.metadata.documents import Document
from zarrbase.transfer.trees import PIECE_BYTES, Value, batches_of

_THREADS = 4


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
    """Writes keys relative to `path`. With `link`, it registers files instead of sending them."""

    def __init__(self, endpoint: Endpoint, path: str, link: bool = False) -> None:
        self._endpoint, self._prefix, self._link = endpoint, keys.prefix_of(path), link

    def values(self, values: Iterable[Value], on_done: Callable[[int], None]) -> None:
        jobs = map(list, batched(values, 2000, strict=False)) if self._link else batches_of(values)
        for some, _ in in_parallel(self._send_links if self._link else self._send, jobs):
            on_done(sum(value.size for value in some))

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

    def _send(self, some: list[Value]) -> None:
        first, stream = some[0], None
        if first.size > 2 * PIECE_BYTES and first.source.is_stored:
            puts = [Put.of(self._prefix + first.key, "set", b"").but(size=first.size)]
            stream = Stream(first.size, lambda: first.source.pieces(first))
        else:
            read = zip(some, first.source.read_many(some), strict=True)
            puts = [Put.of(self._prefix + value.key, "set", data) for value, data in read]
        run(batches.send(self._endpoint, puts, stream))

    def _send_links(self, some: list[Value]) -> None:
        if files := {self._prefix + v.key: v.name for v in some if v.source.is_stored}:
            run(http.post(self._endpoint, "/links", files=files))
        for made in batches_of(value for value in some if not value.source.is_stored):
            self._send(made)
