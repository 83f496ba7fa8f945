"""The codec pipeline of one array handle, which zarr gives a whole selection in each call."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NoReturn, Self

from msgspec.structs import replace
from zarr.abc.codec import Codec, GetResult
from zarr.abc.store import Store
from zarr.core.buffer import NDBuffer

from zarrbase.client.store import handle_hooks, handle_state, write_order
from zarrbase.client.store.merge_base import Base
from zarrbase.client.store.pipeline import fields, geometry, selection_batches
from zarrbase.client.store.pipeline.access import ChunkAccess
from zarrbase.client.store.pipeline.codecs import Codecs
from zarrbase.client.store.pipeline.creation import Creation
from zarrbase.client.store.pipeline.reader import Reader
from zarrbase.client.store.pipeline.registry import ChunkPipeline, PipelineHost
from zarrbase.client.store.pipeline.slots import Item
from zarrbase.client.store.pipeline.writer import Assignment, Piece, Writer
from zarrbase.errors import ConflictError
from zarrbase.formats import keys
from zarrbase.formats.metadata import merges
from zarrbase.formats.wire import batch


class Pipeline(ChunkPipeline):
    """The codec pipeline of an array on `store`, which is the Store `host` or a wrapper of it.

    `is_direct` means that nothing overrides the host's own `get`, `set` and `delete`.
    """

    def __init__(self, metadata: Any, store: Store, host: PipelineHost, is_direct: bool) -> None:
        self.serial = host.handles.cache.serial
        self._metadata, self._store, self._host = metadata, store, host
        self._root = host.path if is_direct else None
        self._codecs = Codecs(metadata)
        self._creation: Creation | None = None
        handle_hooks.watch_this_task(host.handles.adopt)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_creation": None}

    async def read(
        self, batch_info: Iterable[Item], out: NDBuffer, drop_axes: tuple[int, ...] = ()
    ) -> tuple[GetResult, ...]:
        if not (items := list(batch_info)):
            return ()
        array = await self._array(self._grid.array_path(items[0][0].path))

        async def read_within(reach: Sequence[int]) -> tuple[GetResult, ...]:
            wanted = array and replace(array, reach=tuple(reach), grid=self._grid.signature)
            access = ChunkAccess(self._store, self._host.channel, self._root, wanted)
            return await Reader(access, self._codecs, out, drop_axes).read(items)

        try:
            results = await read_within(self._grid.shape)
        except ConflictError:
            # The array may have shrunk and still hold the selection. That takes longer to work out.
            if (reach := self._grid.reach_of_all(items)) == list(self._grid.shape):
                raise
            results = await read_within(reach)
        await fields.note_read(items, out)
        return results

    async def write(
        self, batch_info: Iterable[Item], value: NDBuffer, drop_axes: tuple[int, ...] = ()
    ) -> None:
        if self._store.read_only or self._host.read_only:
            raise ValueError("store was opened in read-only mode and does not support writing")
        if not (items := list(batch_info)):
            return
        changed = fields.changed_since_read(items, value)
        value = value if changed is None else value.copy()
        pieces = [
            Piece(item, value, drop_axes, weight, changed, changed is not None or not item[4])
            for item, weight in zip(
                items, geometry.for_each_spec(items, selection_batches.weight_of), strict=True
            )
        ]
        if self._creation and self._creation.has_succeeded:
            self._creation = None
        if self._creation:
            await self._creation.write(pieces, partial(self._assign, self._creation))
        else:
            await self._assign(None, pieces)

    def resized(self, document: dict[str, Any]) -> None:
        self._grid.resize(document["shape"], document.get("chunk_grid"))

    def created_by(self, call: asyncio.Task[Any], path: str, number: int) -> None:
        self._creation = Creation(call, number)
        write_order.of(self._host.channel.endpoint.url).add_creation(path, self._creation.ended)

    async def _assign(self, creation: Creation | None, pieces: Sequence[Piece]) -> None:
        """Store the pieces of one assignment.

        They join the write order before anything is awaited. A creation is already in that order.
        """
        url = self._host.channel.endpoint.url
        order = write_order.WriteOrder() if creation else write_order.of(url)
        assignment = Assignment(order, self._host.path, pieces)
        # The history shows the revisions that share this number as one change.
        call = creation.number if creation else merges.new_identity()
        await assignment.store(self._writer(self._grid.array_path(pieces[0].key), call))

    async def _writer(self, path: str, call: int) -> Writer:
        array = await self._array(path)
        access = ChunkAccess(self._store, self._host.channel, self._root, array, True)
        node = array.node if array else keys.join(keys.join(self._host.path, path), self._document)
        identity, grid = (array.identity, self._grid.signature) if array else (None, None)
        guard = batch.Guard(node, identity, call, grid=grid)
        return Writer(access, self._codecs, self._grid, path, guard)

    async def _array(self, path: str) -> batch.Array | None:
        """Identify the array that this handle opened, or return None if a wrapper hides it."""
        host, metadata = self._host, self._metadata
        state, full_path = handle_state.shared(metadata, host, path), keys.join(host.path, path)
        base = state.base or host.handles.find_base(state, full_path, metadata, self.serial, set())
        if base is None:
            is_hidden, now = await self._read_current(path)
            if is_hidden:
                return None
            base = state.base or state.rebase(full_path, now, metadata, set(), host.handles.cache)
        return batch.Array(keys.join(base.path, self._document), base.identity)

    async def _read_current(self, path: str) -> tuple[bool, Base | None]:
        """Return whether a wrapper hides the node's document, and the node as it is now.

        A wrapper may keep the document under another key, or as other bytes.
        """
        host, key = self._host, keys.join(keys.join(self._host.path, path), self._document)
        if self._root is None:
            access = ChunkAccess(self._store, host.channel, None, None)
            shown, stored_at = await access.locate(keys.join(path, self._document))
            key = stored_at or key
        folder = keys.parent_of(key)
        now = Base.read(folder, await host.channel.read_node(folder, self._document))
        return self._root is None and shown and now is None, now

    @cached_property
    def _grid(self) -> geometry.Grid:
        return geometry.Grid(self._metadata)

    @property
    def _document(self) -> str:
        return keys.ZARR_JSON if self._metadata.zarr_format == 3 else keys.ZARRAY

    # The rest of zarr's interface concerns the codecs alone.

    @classmethod
    def from_codecs(cls, codecs: Iterable[Codec]) -> NoReturn:
        raise NotImplementedError("this pipeline is made for an array on a zarrbase Store")

    def evolve_from_array_spec(self, array_spec: Any) -> Self:
        return self

    def __iter__(self) -> Iterator[Codec]:
        yield from self._codecs.pipeline

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._codecs.pipeline, name)

    @property
    def supports_partial_decode(self) -> bool:
        return bool(self._codecs.pipeline.supports_partial_decode)

    @property
    def supports_partial_encode(self) -> bool:
        return bool(self._codecs.pipeline.supports_partial_encode)

    def validate(self, **array: Any) -> None:
        self._codecs.pipeline.validate(**array)

    def compute_encoded_size(self, byte_length: int, array_spec: Any) -> int:
        return int(self._codecs.pipeline.compute_encoded_size(byte_length, array_spec))

    async def decode(self, chunk_bytes_and_specs: Any) -> Any:
        return await self._codecs.pipeline.decode(chunk_bytes_and_specs)

    async def encode(self, chunk_arrays_and_specs: Any) -> Any:
        return await self._codecs.pipeline.encode(chunk_arrays_and_specs)
