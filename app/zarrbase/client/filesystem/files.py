"""Reads and writes one key as a file."""

import errno
import mmap
import os
import tempfile
from collections.abc import Buffer
from dataclasses import dataclass
from typing import IO, Any

from fsspec.asyn import sync
from fsspec.spec import AbstractBufferedFile

from zarrbase.client.transport import batches, folders
from zarrbase.client.transport.batches import Put
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.errors import InvalidError
from zarrbase.formats import keys
from zarrbase.formats.wire import batch


@dataclass(frozen=True, slots=True)
class Place:
    """A key or a folder, on a server's main line or branch, now or at a version."""

    endpoint: Endpoint
    key: str

    @property
    def writable(self) -> Endpoint:
        if self.endpoint.scope:
            raise InvalidError("a past version cannot be written; leave @as_of out of the URL")
        return self.endpoint

    async def pinned(self) -> Place:
        """Return the place at its present version, so that several reads agree."""
        if self.endpoint.scope:
            return self
        revision = await folders.pin(self.endpoint, keys.parent_of(self.key), None)
        return Place(self.endpoint.within("as_of", revision), self.key)

    async def sizes(self, wanted: list[str]) -> list[int | None]:
        reads = [batch.Read(key, 0, 0) for key in wanted]
        found = await batches.read(self.endpoint, "stored", reads) if reads else []
        return [one.found.size if one else None for one in found]

    async def read(self, start: int | None = None, end: int | None = None) -> bytes | None:
        """Return the bytes that a slice selects, or None if there is no such key."""
        if not self.key:
            return None
        [found] = await batches.read(
            self.endpoint, "stored", [batch.Read(self.key, start or 0, end)]
        )
        return found.data.tobytes() if found else None

    async def write(self, data: Buffer, only_if_absent: bool = False) -> bool:
        """Store the bytes, and return False if another value was there first."""
        put = Put.of(keys.check_key(self.key), "create" if only_if_absent else "set", data)
        if only_if_absent and await self.sizes([self.key]) != [None]:
            return False
        await batches.write(self.writable, [put])
        return not only_if_absent or await self.read() == put.data.tobytes()

    async def delete(self) -> None:
        await batches.write(self.writable, [Put.of(self.key, "delete", b"")])


class File(AbstractBufferedFile):  # type: ignore[misc]
    """A reader sees the version that it opened. A writer's bytes are stored when it closes."""

    def __init__(self, filesystem: Any, path: str, mode: str, **options: Any) -> None:
        self._place: Place = sync(filesystem.loop, filesystem.place_of, path)
        if mode == "rb":
            self._place = sync(filesystem.loop, self._place.pinned)
            [options["size"]] = sync(filesystem.loop, self._place.sizes, [self._place.key])
            if options["size"] is None:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        super().__init__(filesystem, path, mode, **options)

    def _fetch_range(self, start: int, end: int) -> bytes:
        data: bytes = sync(self.fs.loop, self._place.read, start, end)
        return data

    def _initiate_upload(self) -> None:
        self._spool = tempfile.TemporaryFile(prefix="zarrbase-")  # noqa: SIM115

    def _upload_chunk(self, final: bool = False) -> bool:
        self._spool.write(self.buffer.getbuffer())
        if final and self.autocommit:
            self.commit()
        return True

    def commit(self) -> None:
        with self._spool:
            self._spool.flush()
            self.fs.pipe_file(
                self.path, mapped(self._spool), mode="create" if self.mode == "xb" else "overwrite"
            )

    def discard(self) -> None:
        self._spool.close()


def mapped(file: IO[bytes]) -> memoryview:
    """Return a file's bytes, without reading them into memory."""
    is_empty = not os.fstat(file.fileno()).st_size
    return memoryview(b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
