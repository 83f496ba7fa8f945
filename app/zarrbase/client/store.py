"""A zarr-python Store that is a view of the server's tree at one path."""

import asyncio
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from collections.abc import Buffer as BytesLike
from contextlib import aclosing
from typing import Any, Self

from zarr.abc import store as abc
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.storage import StorePath

from zarrbase.client import ahead, callers, chunks, consolidation, folders, metadata
from zarrbase.client.batches import Fetched, Put
from zarrbase.client.callers import Reading
from zarrbase.client.channels import Channel
from zarrbase.client.endpoint import DEFAULT_RETRY_SECONDS, Endpoint, resolve
from zarrbase.client.handles import Handles
from zarrbase.client.loops import blocking
from zarrbase.errors import InvalidError, NotFoundError, ZarrbaseError
from zarrbase.formats import batch, keys
from zarrbase.formats.moments import Moment
from zarrbase.formats.slices import slice_of


class Store(abc.Store):
    """The keys under `path` on a zarrbase server. `Catalog.store` is the usual way to get one.

    A write returns once it is durable, and every read sees all writes that have returned. A failure
    is always an error, never an absent key. A pickled Store holds its token.

    With `as_of`, which is a tag, a revision's number or a time, it is read-only and has a
    `revision`. That raises ExpiredError for a moment that is past what is kept.
    """

    supports_writes = True
    supports_deletes = True
    supports_listing = True

    def __init__(
        self,
        url: str | None = None,
        path: str = "",
        *,
        token: str | None = None,
        read_only: bool = False,
        as_of: Moment | None = None,
        retry_seconds: float = DEFAULT_RETRY_SECONDS,
    ) -> None:
        super().__init__(read_only=read_only or as_of is not None)
        endpoint, self.path = resolve(url, token, retry_seconds), keys.clean_path(path)
        self.revision: int | None = None
        if as_of is not None:
            self.revision = blocking(folders.pin)(endpoint, self.path, as_of)
            endpoint = endpoint.within("as_of", self.revision)
        self.channel, self.handles = Channel(endpoint), Handles(self.path)

    @classmethod
    def at(cls, endpoint: Endpoint, path: str, **options: Any) -> Self:
        token, seconds = endpoint.token or "", endpoint.retry_seconds
        return cls(endpoint.url, path, token=token, retry_seconds=seconds, **options)

    @property
    def endpoint(self) -> Endpoint:
        return self.channel.endpoint

    def __repr__(self) -> str:
        past = "" if self.revision is None else f", as_of={self.revision}"
        return f"zarrbase.Store({self.endpoint.url!r}, {self.path!r}{past})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity()[:2])

    def with_read_only(self, read_only: bool = False) -> Self:
        if self.revision is not None and not read_only:
            raise InvalidError(f"{self!r} shows the past, which cannot be written")
        other = copy.copy(self)
        other._read_only, other._is_open = read_only, False
        return other

    async def store_meta_async(self, key: str, document: Mapping[str, Any]) -> None:
        """Store a dict at a metadata key such as `zarr.json`. Raises InvalidError."""
        await self.store_meta_many_async({key: document})

    async def store_meta_many_async(self, documents: Mapping[str, Mapping[str, Any]]) -> None:
        """Store documents by key, all of them or none. Raises InvalidError."""
        self._check_writable()
        await self.channel.store_documents({self._key(k): doc for k, doc in documents.items()})

    async def load_meta_async(self, key: str, *, attributes: bool = True) -> dict[str, Any]:
        """The document at a metadata key, types intact. Raises KeyError if there is none."""
        return await metadata.load(await self.channel.ready(), self._key(key), attributes)

    async def load_meta_many_async(self, wanted: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The documents at those of the keys that have one, as they all were at one moment."""
        names = {self._key(key): key for key in wanted}
        found = await metadata.load_many(await self.channel.ready(), [*names])
        return {names[key]: document for key, document in found.items()}

    async def store_bytes_async(self, key: str, data: BytesLike) -> None:
        """Store bytes at a key."""
        await self._write(key, "set", data)

    async def load_bytes_async(self, key: str) -> bytes:
        """The bytes stored at a key. Raises KeyError if there are none."""
        fetched = await self.channel.read("stored", batch.Read(self._key(key)))
        if fetched is None:
            raise NotFoundError(f"there is no value at {self._key(key)!r}")
        return fetched.data.tobytes()

    store_meta = blocking(store_meta_async)
    store_meta_many = blocking(store_meta_many_async)
    load_meta = blocking(load_meta_async)
    load_meta_many = blocking(load_meta_many_async)
    store_bytes = blocking(store_bytes_async, batched=True)
    load_bytes = blocking(load_bytes_async, batched=True)

    async def get(
        self,
        key: str,
        prototype: BufferPrototype | None = None,
        byte_range: abc.ByteRequest | None = None,
    ) -> Buffer | None:
        buffer = (prototype or default_buffer_prototype()).buffer
        if byte_range is None and (early := ahead.of_caller(self, self._read, self._check_array)):
            fetched = await early.take(key)
            return buffer.from_bytes(fetched.data.data) if fetched else None
        name = None if self._read_only or byte_range else keys.name_of(str(key))
        if name == keys.ZATTRS:
            fetched = await self.handles.open_v2(self.channel, keys.check_key(key))
        else:
            fetched = await self._read(key, *slice_of(byte_range))
        if name is not None:
            chunks.note_read(fetched)
        if fetched is None:
            if (place := callers.reader()) is not None:
                await self._check_array(place)
            return None
        if name == keys.ZARR_JSON and fetched.found.identity is not None:
            data = self.handles.open_v3(key, fetched)
            return None if data is None else buffer.from_bytes(data)
        if fetched.found.consolidated and byte_range is None:
            data = consolidation.usable(key, fetched.data.tobytes())
            return None if data is None else buffer.from_bytes(data)
        return buffer.from_bytes(fetched.data.data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, abc.ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def get_ranges(
        self, key: str, byte_ranges: Sequence[abc.ByteRequest | None], **options: Any
    ) -> AsyncIterator[Sequence[tuple[int, Buffer | None]]]:
        """A failure within a shard is raised as any other is, and not in an exception group."""
        try:
            async with aclosing(super().get_ranges(key, byte_ranges, **options)) as groups:  # type: ignore[type-var]
                async for group in groups:
                    yield group
        except BaseExceptionGroup as failures:
            if isinstance(first := failures.exceptions[0], ZarrbaseError):
                raise first from None
            raise

    async def _get_many(
        self, requests: Iterable[tuple[str, BufferPrototype, abc.ByteRequest | None]]
    ) -> AsyncGenerator[tuple[str, Buffer | None]]:
        wanted = list(requests)
        values = await asyncio.gather(*(self.get(*request) for request in wanted))
        for (key, _, _), value in zip(wanted, values, strict=True):
            yield key, value

    async def exists(self, key: str) -> bool:
        if keys.name_of(str(key)) == keys.ZGROUP and callers.reading() is Reading.TO_REQUIRE_GROUP:
            return False
        return await self._read(key, 0, 0) is not None

    async def getsize(self, key: str) -> int:
        if (fetched := await self._read(key, 0, 0)) is None:
            raise FileNotFoundError(self._key(key))
        return fetched.found.size

    async def getsize_prefix(self, prefix: str) -> int:
        return (await folders.usage(await self.channel.ready(), self._folder(prefix))).bytes

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        if keys.name_of(whole := self._key(key)) in keys.DOCUMENT_NAMES and isinstance(
            value, Buffer
        ):
            await self.handles.save(self.channel, key, value, self._document)
        else:
            await self._write_chunk(whole, "set", _bytes_of(value))

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        self._check_writable()
        # zarr offers each new node's parents again.
        if not self.channel.is_known(self._key(key)):
            await self._write(key, "create", _bytes_of(value))

    async def delete(self, key: str) -> None:
        self._check_writable()
        if not chunks.hold_back(whole := self._key(key)):
            await self._write_chunk(whole, "delete", b"")

    async def delete_dir(self, prefix: str) -> None:
        self._check_writable()
        await self.channel.clear(self._folder(prefix))

    async def is_empty(self, prefix: str) -> bool:
        return await self.channel.is_empty(self._folder(prefix))

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        """The keys in the folder `prefix`, at any depth. Listing `a` never gives `ab`."""
        skip = len(keys.prefix_of(self.path))
        async for key in folders.keys_under(await self.channel.ready(), self._folder(prefix)):
            yield key[skip:]

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        async for name in folders.names_in(await self.channel.ready(), self._folder(prefix)):
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    def _identity(self) -> tuple[object, ...]:
        return self.endpoint.url, self.path, self.endpoint.scope

    def _key(self, key: str) -> str:
        return keys.check_key(keys.prefix_of(self.path) + key if isinstance(key, str) else key)

    def _folder(self, prefix: str) -> str:
        return keys.join(self.path, keys.clean_path(prefix))

    def _read(self, key: str, start: int = 0, stop: int | None = None) -> Awaitable[Fetched | None]:
        # A writable handle with consolidated metadata would miss new children and undo resizes.
        view: batch.View = "snapshot" if self._read_only else "live"
        item = batch.Read(self._key(key), start, stop)
        return (
            chunks.read_part(self.channel, view, item)
            if start or stop
            else self.channel.read(view, item)
        )

    async def _check_array(self, place: StorePath) -> None:
        if place.store is self:  # A wrapper may give its keys other names.
            await chunks.check_array(self.channel, self.path, place)

    async def _write(self, key: str, action: batch.Action, data: BytesLike) -> None:
        self._check_writable()
        await self.channel.write([Put.of(self._key(key), action, data)])

    def _write_chunk(self, whole: str, action: batch.Action, data: BytesLike) -> Awaitable[object]:
        place = callers.chunk_place()
        if place and callers.has_given_up():
            raise InvalidError(f"{whole} was not written, since its assignment has failed")
        guard = chunks.guard_for(place, whole) if place else None
        put = Put.of(whole, action, data, None, guard)
        # A wrapper or a subclass might swallow the error of a call that stands for others.
        kind = type(self)
        if guard and place and place.store is self and (kind.set, kind.delete) == _OWN_WRITES:
            return self.channel.write_chunk(put, guard.call)
        return self.channel.write([put])

    def _document(self, key: str, value: Buffer) -> Put:
        """The write for a value at a document's key."""
        return Put.of(self._key(key), "set", _bytes_of(value))


_OWN_WRITES = Store.set, Store.delete


def _bytes_of(value: Buffer) -> memoryview:
    if not isinstance(value, Buffer):
        raise TypeError(f"set takes a zarr Buffer, not {type(value).__name__}; see store_bytes")
    return value.as_numpy_array().data
