"""Stores blobs as objects in S3, Google Cloud Storage or Azure, through obstore."""

from collections.abc import Buffer, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, Literal

import obstore
from obstore.exceptions import BaseError
from obstore.store import from_url

from zarrbase import limits
from zarrbase.blobs.storage import Blob, Copied, Remote, Span, is_blob_name, new_blob_name
from zarrbase.errors import SetupError, StorageFullError, UnavailableError
from zarrbase.formats.buckets import is_past_the_end, options, summary

_PART_BYTES = 16 * limits.MIB
_PARTS_IN_FLIGHT = 4
_READS_IN_FLIGHT = 64


class Bucket:
    """Chunk storage in a bucket.

    Credentials and endpoints come from the provider's usual environment variables.
    """

    def __init__(self, url: str) -> None:
        self.location = url
        self.remote: Remote | None = self
        try:
            self._store = from_url(url, **options(url))
        except (BaseError, ValueError) as error:
            raise SetupError(f"cannot use {url} for chunks: {summary(error)}") from error
        self._readers = ThreadPoolExecutor(_READS_IN_FLIGHT, "zarrbase-bucket")

    def create(self, name: str | None = None) -> _Object:
        return _Object(self._store, name or new_blob_name())

    def read(self, spans: Sequence[Span]) -> list[memoryview | None]:
        others = self._readers.map(self._read, spans[1:])
        return [*map(self._read, spans[:1]), *others]

    def blobs(self) -> Iterator[Blob]:
        # Some providers do not list in order, so each top folder (18 hours of blobs) is sorted
        # here.
        with _translated():
            for folder in sorted(self._store.list_with_delimiter()["common_prefixes"]):
                pages = self._store.list(folder, chunk_size=1000) if len(folder) == 4 else ()
                found = [
                    Blob(item["path"], item["size"], item["last_modified"].timestamp())
                    for page in pages
                    for item in page
                    if is_blob_name(item["path"])
                ]
                yield from sorted(found, key=lambda blob: blob.name)

    def check_room(self, size: int) -> None:
        pass  # A bucket does not report its free space.

    def delete(self, names: Sequence[str]) -> None:
        list(self._readers.map(self._delete, filter(is_blob_name, names)))

    def stop_appending(self) -> None:
        pass  # Objects are never appended to.

    def sign(self, method: Literal["GET", "PUT"], names: list[str], seconds: int) -> list[str]:
        store: Any = self._store
        with suppress(BaseError, ValueError):
            return list(obstore.sign(store, method, names, timedelta(seconds=seconds)))
        return []

    def copy(self, source: str, target: str) -> Copied | None:
        with _translated(), suppress(FileNotFoundError):
            self._store.copy(source, target)
            found = self._store.head(target)
            return Copied(found["size"], found["e_tag"] and found["e_tag"].strip('"'))
        return None

    def _delete(self, name: str) -> None:
        # Delete one at a time: GCS and Azure fail a bulk delete if one object is missing.
        with _translated(), suppress(FileNotFoundError):
            self._store.delete(name)

    def _read(self, span: Span) -> memoryview | None:
        with _translated():
            try:
                data = self._store.get_range(span.name, start=span.offset, length=span.length)
            except FileNotFoundError:
                return None
            except BaseError as error:
                if is_past_the_end(error):
                    return memoryview(b"")
                raise
            return memoryview(data)


class _Object:
    """Writes one object: with a single PUT if it comes all at once, else by multipart upload."""

    def __init__(self, store: obstore.store.ObjectStore, name: str) -> None:
        self._store = store
        self.name, self.offset = name, 0
        self._upload: obstore.WritableFile | None = None

    def write(self, parts: Sequence[Buffer]) -> None:
        with _translated():
            if self._upload is None:
                self._upload = obstore.open_writer(
                    self._store,
                    self.name,
                    buffer_size=_PART_BYTES,
                    max_concurrency=_PARTS_IN_FLIGHT,
                )
            self._upload.write(b"".join(parts))

    def finish(self, parts: Sequence[Buffer]) -> None:
        with _translated():
            if self._upload is None:
                self._store.put(self.name, b"".join(parts), use_multipart=False)
            else:
                self._upload.write(b"".join(parts))
                self._upload.close()

    def abandon(self) -> None:
        # obstore cannot abort an upload. The parts never become an object, and the bucket's
        # lifecycle rule expires them.
        self._upload = None


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        if "507 Insufficient Storage" in str(error):
            raise StorageFullError("the chunk storage is full") from error
        raise UnavailableError(f"the chunk storage failed: {summary(error)}") from error
