"""Gives clients presigned URLs, so that they can read and write a bucket directly.

A presigned URL gives access to a whole object until it expires. So one is issued only to read a
blob that holds a single value, or to write an inbox blob, which is copied before any row refers to
it.
"""

from collections import deque
from contextlib import suppress

from zarrbase import limits
from zarrbase.blobs import reader
from zarrbase.blobs.packer import Location
from zarrbase.blobs.storage import Kind, Remote, Storage, kind_of, new_blob_name
from zarrbase.errors import CorruptionError, UnavailableError, UploadError
from zarrbase.formats.wire import batch

_READ_SECONDS, _WRITE_SECONDS = 60, 900


def for_reading(remote: Remote, at: Location, positions: range) -> batch.Direct | None:
    if len(positions) < limits.DIRECT_BYTES or kind_of(at.blob) is not Kind.SINGLE:
        return None
    urls = remote.sign("GET", [at.blob], _READ_SECONDS)
    return batch.Direct(urls[0], at.checksum, positions.start, positions.stop) if urls else None


def for_writing(remote: Remote, count: int) -> list[batch.Slot]:
    names = [new_blob_name(Kind.INBOX) for _ in range(count)]
    return list(map(batch.Slot, names, remote.sign("PUT", names, _WRITE_SECONDS), strict=False))


def adopt(storage: Storage, key: str, size: int, upload: batch.Upload) -> Location:
    """Move an upload to a blob that no client can write, and verify it. Raises UploadError."""
    if storage.remote is None or kind_of(upload.name) is not Kind.INBOX:
        raise UploadError(f"{key} names an upload that /uploads did not issue")
    limits.check(f"the upload for {key}", size, limits.MOST_DIRECT_BYTES)
    at = Location(new_blob_name(Kind.SINGLE), 0, size, upload.checksum)
    to_delete = [upload.name, at.blob]
    try:
        if (copied := storage.remote.copy(upload.name, at.blob)) is None:
            raise UploadError(f"the upload for {key} is not in the bucket")
        if copied.size != at.end or size < limits.DIRECT_BYTES:
            raise UploadError(f"the upload for {key} has {copied.size:,} bytes, not {at.end:,}")
        # If the bucket's ETag matches the client's MD5, the bytes are intact, and reading one block
        # is enough to verify the checksum.
        positions = range(1 if upload.md5 == copied.etag else size)
        deque(reader.read(storage, [reader.Part(key, at, positions)]), 0)
        to_delete.pop()
        return at
    except CorruptionError:
        raise UploadError(f"the upload for {key} fails its checksum") from None
    finally:
        with suppress(UnavailableError):  # gc deletes anything left behind.
            storage.delete(to_delete)
