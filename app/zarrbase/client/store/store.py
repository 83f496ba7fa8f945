"""A zarr-python Store that is a view of the server's tree at one path."""

import asyncio
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from collections.abc import Buffer as BytesLike
from contextlib import aclosing
from typing import Any, Self

from zarr.abc import store as abc
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype

from zarrbase.client.store import callers, consolidation, handle_hooks, write_order
from zarrbase.client.store.handles import Handles
from zarrbase.client.store.pipeline import access, registry
from zarrbase.client.store.pipeline.pipeline import Pipeline
from zarrbase.client.transport import folders, typed_requests
from zarrbase.client.transport.batches import Fetched, Put
from zarrbase.client.transport.channels import Channel
from zarrbase.client.transport.endpoint import DEFAULT_RETRY_SECONDS, Endpoint, resolve
from zarrbase.client.transport.event_loops import blocking
from zarrbase.errors import InvalidError, NotFoundError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.formats.slices import slice_of
from zarrbase.formats.versions import Version
from zarrbase.formats.wire import batch


class Store(registry.Host):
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
        as_of: Version | None = None,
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

    def __str__(self) -> str:
        # zarr asks for this as it makes any array, even from metadata that it holds already.
        registry.install()
        return repr(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity()[:2])

    def with_read_only(self, read_only: bool = False) -> Self:
        if self.revision is not None and not read_only:
            raise InvalidError(f"{self!r} shows the past, which cannot be written")
        other = copy.copy(self)
        abc.Store.__init__(other, read_only=read_only)
        if read_only != self.read_only:
            other.handles = Handles(self.path)
        return other

    def codec_pipeline(self, metadata: Any, outermost: abc.Store) -> Pipeline:
        """zarr calls this, through `registry`, for each array handle that it makes."""
        kind = type(outermost)
        is_direct = outermost is self and (kind.get, kind.set, kind.delete) == _OWN_METHODS
        return Pipeline(metadata, outermost, self, is_direct)

    async def store_meta_async(self, key: str, document: Mapping[str, Any]) -> None:
        """Store a dict at a metadata key such as `zarr.json`. Raises InvalidError."""
        await self.store_meta_many_async({key: document})

    async def store_meta_many_async(self, documents: Mapping[str, Mapping[str, Any]]) -> None:
        """Store documents by key, all of them or none. Raises InvalidError."""
        self._check_writable()
        await self.channel.store_documents({self._key(k): doc for k, doc in documents.items()})

    async def load_meta_async(self, key: str, *, attributes: bool = True) -> dict[str, Any]:
        """The document at a metadata key, types intact. Raises KeyError if there is none."""
        return await typed_requests.load(await self.channel.ready(), self._key(key), attributes)

    async def load_meta_many_async(self, wanted: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The documents at those of the keys that have one, as they all were at one moment."""
        names = {self._key(key): key for key in wanted}
        found = await typed_requests.load_many(await self.channel.ready(), [*names])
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
        whole = self._key(key)
        if call := access.current.get():
            fetched = await call.get(batch.Read(whole, *slice_of(byte_range)))
        elif byte_range is None and keys.is_metadata_key(whole):
            fetched = await self.handles.open(self.channel, self._view, whole)
            registry.install()
        else:
            fetched = await self._read(key, *slice_of(byte_range))
        if fetched is None:
            return None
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
            if isinstance(first := failures.exceptions[0], ZarrbaseError | access.TornReadError):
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
        if keys.name_of(str(key)) == keys.ZGROUP and callers.is_requiring_group():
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
            await self.handles.save(self.channel, whole, value, self._document)
        else:
            await self._write(key, "set", _bytes_of(value))

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        self._check_writable()
        # zarr offers each new node's parents again.
        if not self.channel.is_known(self._key(key)):
            await self._write(key, "create", _bytes_of(value))

    async def delete(self, key: str) -> None:
        self._check_writable()
        if access.current.get() or not self.handles.hold_back(self._key(key)):
            await self._write(key, "delete", b"")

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
        if callers.is_xarray_consolidating():
            return  # The server consolidates, so there is no need to walk the tree for that.
        handle_hooks.watch_listing(self.handles.adopt)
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

    @property
    def _view(self) -> batch.View:
        # A writable handle with consolidated metadata would miss new children and undo resizes.
        return "snapshot" if self.read_only else "live"

    async def _read(self, key: str, start: int = 0, stop: int | None = None) -> Fetched | None:
        return await self.channel.read(self._view, batch.Read(self._key(key), start, stop))

    async def _write(self, key: str, action: batch.Action, data: BytesLike) -> None:
        self._check_writable()
        put, call = Put.of(self._key(key), action, data), access.current.get()
        if call and call.guard:
            await call.access.channel.write([put.but(guard=call.guard)])
        else:
            await write_order.after(write_order.of(self.endpoint.url).before([put.write.key]))
            await self.channel.write([put])

    def _document(self, key: str, value: Buffer) -> Put:
        """The write for a value at a document's key, which is whole."""
        return Put.of(key, "set", _bytes_of(value))


_OWN_METHODS = Store.get, Store.set, Store.delete


def _bytes_of(value: Buffer) -> memoryview:
    if not isinstance(value, Buffer):
        raise TypeError(f"set takes a zarr Buffer, not {type(value).__name__}; see store_bytes")
    return value.as_numpy_array().data
