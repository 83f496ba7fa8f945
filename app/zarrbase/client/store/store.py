"""`Store`, the zarr-python store that reads and writes one folder of a zarrbase server."""

import asyncio
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from collections.abc import Buffer as BytesLike
from contextlib import aclosing
from typing import Any, Self

from zarr.abc import store as abc
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.storage import FsspecStore

from zarrbase.client.store import callers, consolidation, handle_hooks, write_order
from zarrbase.client.store.handles import Handles
from zarrbase.client.store.pipeline import access, registry
from zarrbase.client.store.pipeline.pipeline import Pipeline
from zarrbase.client.transport import addresses, folders, typed_requests
from zarrbase.client.transport.batches import Fetched, Put
from zarrbase.client.transport.channels import Channel
from zarrbase.client.transport.endpoint import DEFAULT_RETRY_SECONDS, Endpoint, resolve
from zarrbase.client.transport.event_loops import blocking
from zarrbase.errors import InvalidError, NotFoundError, ZarrbaseError
from zarrbase.formats import keys, urls
from zarrbase.formats.slices import slice_of
from zarrbase.formats.versions import Version
from zarrbase.formats.wire import batch


class Store(registry.PipelineHost):
    """A zarr store for the keys under `path` on a zarrbase server.

    Pass it wherever zarr or xarray takes a store. `Catalog.store` is the usual way to get one.
    `url`, `token` and `retry_seconds` are as in `connect`. With `as_of`, which is a tag, a
    revision's number or a time, the Store is read-only and shows that version, whose number is its
    `revision`. It raises `ExpiredError` if the version is no longer kept. With `branch`, it reads
    and writes that branch, and raises `InvalidError` if there is none.

    Outside a transaction, a write returns once it is durable, and every later read sees it. A
    failure always raises, and is never reported as an absent key. A Store can be shared by threads,
    pickled, and used after a fork. A pickled Store holds its token, so keep the pickle secret.

    Keys are relative to `path`. The methods that store and load documents and bytes block, even
    inside a running event loop such as Jupyter's. Each has an async form whose name ends in
    `_async`.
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
        branch: str | None = None,
        retry_seconds: float = DEFAULT_RETRY_SECONDS,
    ) -> None:
        super().__init__(read_only=read_only or as_of is not None)
        endpoint, self.path = resolve(url, token, retry_seconds), keys.clean_path(path)
        self.revision: int | None = None
        if branch is not None:
            endpoint = folders.on_branch(endpoint, self.path, branch)
        if as_of is not None:
            self.revision = blocking(folders.pin)(endpoint, self.path, as_of)
            endpoint = endpoint.within("as_of", self.revision)
        self.channel, self.handles = Channel(endpoint), Handles(self.path)

    @classmethod
    def at(cls, endpoint: Endpoint, path: str, **options: Any) -> Self:
        """Create a Store at `path` with the URL, token, retry time and branch of an `endpoint`.

        `options` are `read_only` and `as_of`. This is mainly for zarrbase's own use.
        """
        token, seconds = endpoint.token or "", endpoint.retry_seconds
        options = {"token": token, "retry_seconds": seconds, "branch": endpoint.branch, **options}
        return cls(endpoint.url, path, **options)

    @classmethod
    def on(cls, endpoint: Endpoint, path: str, read_only: bool = False) -> Self:
        """Create a Store whose branch and version are an `endpoint`'s. It makes no request."""
        store = cls.at(endpoint, path, read_only=read_only or bool(endpoint.scope), branch=None)
        store.follow(endpoint)
        return store

    def follow(self, endpoint: Endpoint) -> None:
        """Send the Store's requests to `endpoint`, which names the same version more exactly."""
        as_of = dict(endpoint.scope).get("as_of", "")
        self.channel, self.revision = Channel(endpoint), int(as_of) if as_of.isdigit() else None

    @property
    def url(self) -> str:
        """The `zarrbase://` URL of the Store's path, on its branch and at its version."""
        return urls.url_of(self.endpoint.url, self.path, self.revision, self.endpoint.branch)

    @property
    def endpoint(self) -> Endpoint:
        """The server's `url`, the `token`, and the version or transaction that requests go to."""
        return self.channel.endpoint

    def __repr__(self) -> str:
        past = "" if self.revision is None else f", as_of={self.revision}"
        branch = "" if self.endpoint.branch is None else f", branch={self.endpoint.branch!r}"
        return f"zarrbase.Store({self.endpoint.url!r}, {self.path!r}{past}{branch})"

    def __str__(self) -> str:
        # zarr calls this whenever it makes an array, even from metadata that it already holds, so
        # this is the last chance to install the pipeline.
        registry.install()
        return repr(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity()[:2])

    def with_read_only(self, read_only: bool = False) -> Self:
        if self.revision is not None and not read_only:
            raise InvalidError(f"{self!r} shows a past version; open it without as_of to write")
        other = copy.copy(self)
        abc.Store.__init__(other, read_only=read_only)
        if read_only != self.read_only:
            other.handles = Handles(self.path)
        return other

    def codec_pipeline(self, metadata: Any, outermost: abc.Store) -> Pipeline:
        """Build the codec pipeline of a new array handle. zarr calls this, through `registry`."""
        inner = registry.behind_url(outermost) if type(outermost) is FsspecStore else outermost
        kind, is_unwrapped = type(self), inner is self
        is_direct = is_unwrapped and (kind.get, kind.set, kind.delete) == _OWN_METHODS
        return Pipeline(metadata, outermost, self, is_direct)

    async def store_meta_async(self, key: str, document: Mapping[str, Any]) -> None:
        """Store a dict as the whole metadata document at `key`, keeping its attributes' types.

        The last part of `key` is `zarr.json`, `.zarray`, `.zgroup` or `.zattrs`. The document
        replaces what is there, with no merging. Raises `InvalidError` for any other key, for a
        value that cannot be stored, or for a data type and a codec that do not go together.
        """
        await self.store_meta_many_async({key: document})

    async def store_meta_many_async(self, documents: Mapping[str, Mapping[str, Any]]) -> None:
        """Store several metadata documents atomically. `documents` maps each key to its dict.

        Raises `InvalidError`, and stores none of them, if `store_meta` would refuse any one.
        """
        self._check_writable()
        await self.channel.store_documents({self._key(k): doc for k, doc in documents.items()})

    async def load_meta_async(self, key: str, *, attributes: bool = True) -> dict[str, Any]:
        """Return the metadata document at `key` as a dict, with its attributes' types.

        `attributes=False` fetches the structure alone. Raises `NotFoundError`, which is a
        `KeyError`, if there is no document.
        """
        return await typed_requests.load(await self.channel.ready(), self._key(key), attributes)

    async def load_meta_many_async(self, wanted: Iterable[str]) -> dict[str, dict[str, Any]]:
        """Return the metadata documents at the keys in `wanted`, as a dict by key.

        They are read atomically, with their attributes' types. Keys with no document are left out.
        """
        names = {self._key(key): key for key in wanted}
        found = await typed_requests.load_many(await self.channel.ready(), [*names])
        return {names[key]: document for key, document in found.items()}

    async def store_bytes_async(self, key: str, data: BytesLike) -> None:
        """Store `data` at `key`, replacing any value there.

        `data` is `bytes` or any other buffer, such as a numpy array. Raises `InvalidError` if it is
        not, or if the key is malformed.
        """
        await self._write(key, "set", data)

    async def load_bytes_async(self, key: str) -> bytes:
        """Return the bytes stored at `key`. Raises `NotFoundError` if the key does not exist."""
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
        full_key = self._key(key)
        if call := access.current.get():
            fetched = await call.get(batch.Read(full_key, *slice_of(byte_range)))
        elif byte_range is None and keys.is_metadata_key(full_key):
            fetched = await self.handles.open(self.channel, self._view, full_key)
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
        """Read several ranges of a value. A zarrbase error is raised bare, not in a group."""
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
        full_key = self._key(key)
        if keys.name_of(full_key) in keys.DOCUMENT_NAMES and isinstance(value, Buffer):
            await self.handles.save(self.channel, full_key, value, self._document)
        else:
            await self._write(key, "set", _bytes_of(value))

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        self._check_writable()
        # zarr calls this for every parent of each new node, so skip those known to exist.
        if not self.channel.is_known(self._key(key)):
            await self._write(key, "create", _bytes_of(value))

    async def delete(self, key: str) -> None:
        self._check_writable()
        if access.current.get() or not self.handles.defer_delete(self._key(key)):
            await self._write(key, "delete", b"")

    async def delete_dir(self, prefix: str) -> None:
        self._check_writable()
        await self.channel.clear(self._folder(prefix))

    async def is_empty(self, prefix: str) -> bool:
        return await self.channel.is_empty(self._folder(prefix))

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        """Yield the keys in the folder `prefix`, at any depth. Listing `a` never gives `ab`."""
        skip = len(keys.prefix_of(self.path))
        async for key in folders.keys_under(await self.channel.ready(), self._folder(prefix)):
            yield key[skip:]

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        if callers.is_xarray_consolidating():
            return  # The server consolidates, so xarray need not walk the tree.
        handle_hooks.watch_listing(self.handles.adopt)
        async for name in folders.names_in(await self.channel.ready(), self._folder(prefix)):
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    def _identity(self) -> tuple[object, ...]:
        return self.endpoint.url, self.path, self.endpoint.query

    def _key(self, key: str) -> str:
        """Turn a key relative to this Store into a checked key from the catalog's root."""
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
        """Build the write of a metadata document at an absolute key. `to_zarr` overrides this."""
        return Put.of(key, "set", _bytes_of(value))


_OWN_METHODS = Store.get, Store.set, Store.delete


def from_url(store: Any) -> Any:
    """Return the Store for a `zarrbase://` URL, and any other argument unchanged."""
    if not urls.is_url(store):
        return store
    address = urls.parse(store)
    return Store.on(blocking(addresses.endpoint_of)(address), address.path)


def _bytes_of(value: Buffer) -> memoryview:
    if not isinstance(value, Buffer):
        raise TypeError(f"set takes a zarr Buffer, not {type(value).__name__}; see store_bytes")
    return value.as_numpy_array().data
