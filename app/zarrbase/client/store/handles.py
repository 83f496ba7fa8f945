"""Turns the whole documents that zarr's handles write into edits that the server can merge."""

import asyncio
import json
from collections.abc import Callable
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from zarr.core.buffer import Buffer

from zarrbase.client.store import appends, callers, handle_hooks, handle_state, merge_base, shrinks
from zarrbase.client.store.appends import Documents, Reservation
from zarrbase.client.store.callers import SaveIntent
from zarrbase.client.store.handle_state import HandleState
from zarrbase.client.store.merge_base import Base, ReadCache
from zarrbase.client.store.pipeline import registry
from zarrbase.client.store.pipeline.registry import ChunkPipeline
from zarrbase.client.transport.batches import Fetched, Put
from zarrbase.client.transport.channels import Channel
from zarrbase.client.transport.event_loops import PerLoop
from zarrbase.errors import ConflictError, InvalidError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents, merges
from zarrbase.formats.metadata.merges import Edit, fingerprint
from zarrbase.formats.wire import batch

type Puts = dict[str, Put]  # A node's writes, by document name, such as `zarr.json`.

# A lock for each handle, so that each thread's edit builds on the one before.
_edit_locks = PerLoop[WeakValueDictionary[int, asyncio.Lock]](WeakValueDictionary)


class Handles:
    """Opens and saves metadata for the zarr handles of the Store at `root`.

    Keys and paths are absolute.
    """

    def __init__(self, root: str, cache: ReadCache | None = None) -> None:
        self._root, self.cache = root, cache or ReadCache()
        self._reservations = WeakSet[Reservation]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Handles, (self._root, self.cache)

    async def open(self, channel: Channel, view: batch.View, key: str) -> Fetched | None:
        """Fetch a document from which zarr may make a handle, and cache it as a possible base."""
        path, name = keys.parent_of(key), keys.name_of(key)
        found = self._reserved(path)
        if name not in found and name == keys.ZATTRS:
            found = await channel.read_node(path, name, view)
        elif name not in found:
            found = {name: await channel.read(view, batch.Read(key))}
        fetched = found[name]
        if name == keys.ZMETADATA and fetched and (members := fetched.found.members):
            self.cache.add(Base(path, 0, {name: fetched.data.tobytes()}, members))
        elif name in (keys.ZARR_JSON, keys.ZATTRS) and (base := Base.read(path, found)):
            is_editable_group = view == "live" and _is_group(base)
            if is_editable_group and name == keys.ZARR_JSON and callers.is_requiring_group():
                return None  # zarr then creates the group, which joins the existing one.
            self.cache.add(base)
            if is_editable_group:
                handle_hooks.watch_callers(self.adopt)
        return fetched

    def adopt(self, handle: Any) -> None:
        """Give a new handle its base now, before a later read can be mistaken for that base."""
        host = registry.host_of(handle.store)
        if host is None or host.handles is not self or handle_state.at(handle.store_path):
            return
        if (state := handle_state.of(handle)).base or state.candidates:
            return
        found = self.cache.versions(keys.join(self._root, handle.path), _serial_of(handle))
        if any(not base.texts for base in found):
            state.candidates = found  # These consolidated members are parsed only if needed.
            return
        is_v3 = handle.metadata.zarr_format == 3
        found = [base for base in found if (base.name == keys.ZARR_JSON) == is_v3]
        if len(found) == 1 and found[0].unclaimed > 0 and self.cache.is_complete:
            state.base = found[0]
        elif found:
            best, differences = merge_base.best_fit(found, handle.metadata, set())
            state.base = None if differences else best
        if state.base:
            self.cache.release(state.base)

    def find_base(
        self,
        state: HandleState,
        path: str,
        metadata: Any,
        serial: int | None,
        changed: set[int] | None,
    ) -> Base | None:
        """Find the base of a handle that `adopt` missed, if the read cache still has it.

        For an array, `serial` identifies the last read before it was opened. A group could have
        come from any read that fits it. It takes the oldest, so that it cannot overwrite what it
        has not seen.
        """
        found = state.candidates or self.cache.versions(path, serial)
        if serial is None:
            found = [base for base in reversed(found) if base.unclaimed > 0] or found
            self.cache.mark_outdated(path)
        best, differences = merge_base.best_fit(found, metadata, changed)
        # A differing value was probably mutated in place. Trust that only if no version has been
        # evicted from the cache.
        state.base = best if self.cache.is_complete or not differences else None
        state.candidates = []
        return state.base

    def defer_delete(self, key: str) -> bool:
        """Defer a chunk's delete until its resize is saved, and return whether it was deferred.

        That way, a resize that the server refuses deletes nothing.
        """
        array, shape = callers.deleting_array() or (None, None)
        if array is None or keys.is_metadata_key(key):
            return False
        if shape is None and isinstance(array.codec_pipeline, ChunkPipeline):
            raise InvalidError(
                f"{key} was not deleted, since this version of zarr deletes chunks in a way that "
                "zarrbase does not know; upgrade zarrbase"
            )
        if shape is not None:
            handle_state.of(array).defer_delete(array.shape, shape, key)
        return shape is not None

    async def save(
        self, channel: Channel, key: str, value: Buffer, make: Callable[[str, Buffer], Put]
    ) -> None:
        """Store a metadata document, as a creation, an edit or a plain write.

        `make` builds the write for a key and a value. The two documents of a v2 node are stored
        together, by the call for the first.
        """
        path, name = keys.parent_of(key), keys.name_of(key)
        intent = callers.save_intent(name, value)
        given = intent.documents if intent else {name: value}
        if name == keys.ZATTRS and len(given) > 1:
            return
        puts = {
            n: make(keys.join(path, n), v) for n, v in given.items() if n in keys.DOCUMENT_NAMES
        }
        if intent is None or not (intent.handle or documents.parse(key, value.to_bytes())):
            await channel.write([puts[name]])
        elif not intent.is_edit or puts.keys() == {keys.ZATTRS}:
            await self._create(channel, path, puts, intent)
        else:
            state = handle_state.of(intent.handle)
            async with _edit_locks.get().setdefault(id(state), asyncio.Lock()):
                await self._edit(channel, path, puts, intent, state)

    async def _create(self, channel: Channel, path: str, puts: Puts, intent: SaveIntent) -> None:
        """Create a node. Any caller may, since an existing node that differs is a conflict."""
        identity = merges.new_identity()
        edit = Edit(identity, creates=True, call=intent.xarray_call or identity)
        joined = await channel.write([put.but(edit=edit) for put in puts.values()])
        base = Base(path, joined.get(path, edit.identity), _texts(puts))
        if intent.handle is not None and not intent.is_edit:
            handle_state.begin(intent.handle, base)
            pipeline = getattr(intent.handle, "codec_pipeline", None)
            if intent.call and isinstance(pipeline, ChunkPipeline):
                pipeline.created_by(intent.call, path, identity)
        elif puts.keys() != {keys.ZATTRS}:
            self.cache.add(base)
            handle_hooks.watch_callers(self.adopt)

    async def _edit(
        self, channel: Channel, path: str, puts: Puts, intent: SaveIntent, state: HandleState
    ) -> None:
        """Send what the handle has changed since its base, for the server to merge."""
        held, metadata = Base(path, 0, _texts(puts)), intent.handle.metadata
        named = None if intent.names is None else set(map(fingerprint, intent.names))
        changed = None if named is None else named | state.stored.keys()
        base = (
            state.base
            or self.find_base(state, path, metadata, _serial_of(intent.handle), changed)
            or state.rebase(path, await _read_current(channel, held), metadata, changed, self.cache)
        )
        if state.unconfirmed and (now := await _read_current(channel, held)):
            state.stored |= {
                a: v for a, v in state.unconfirmed.items() if now.attributes.get(a) == v
            }
        seen: handle_state.Values = {**base.attributes, **state.stored}
        # When zarr repairs a v2 array's metadata, it saves `.zarray` without `.zattrs`.
        changes: handle_state.Values = {}
        if keys.ZARR_JSON in puts or keys.ZATTRS in puts:
            changes = state.changes(seen, held.attributes, named, metadata.attributes)
        if intent.only_adds:
            state.stored |= {a: None for a, value in changes.items() if value is None}
            changes = {a: value for a, value in changes.items() if value is not None}
        is_resized = intent.resizes and list(metadata.shape) != held.shape
        expected = {attribute: seen.get(attribute) for attribute in changes}
        old_shape = list(metadata.shape) if is_resized else None
        edit = Edit(base.identity, False, expected, old_shape, intent.xarray_call)
        state.unconfirmed, writes = changes, [put.but(edit=edit) for put in puts.values()]
        try:
            if is_resized:
                await self._resize(channel, intent, state, base, held, writes)
            elif intent.append:
                state.reservation = await appends.reserve(channel, base, intent.append, writes)
                self._reservations.add(state.reservation)
            elif changes or not (intent.consolidates and _was_consolidated(base)):
                await channel.write(writes)
        except ConflictError:
            state.refused, state.unconfirmed = state.refused | changes, {}
            raise
        state.stored, state.unconfirmed = state.stored | changes, {}
        state.refused = {a: value for a, value in state.refused.items() if a not in changes}

    async def _resize(
        self,
        channel: Channel,
        intent: SaveIntent,
        state: HandleState,
        base: Base,
        held: Base,
        puts: list[Put],
    ) -> None:
        array, shape = intent.handle, held.shape or []
        deleted = state.take_deferred(array.shape, shape)
        if (reservation := self._reservation()) and reservation.covers_resize(base.path, shape):
            if not reservation.shapes:
                self._reservations.discard(reservation)
        elif intent.clears_outside:
            puts += [Put.of(key, "delete", b"") for key in deleted]
            await shrinks.save(channel, array, base, shape, puts)
        else:
            await channel.write(puts)
        if isinstance(array.codec_pipeline, ChunkPipeline):
            array.codec_pipeline.resized(held.contents[held.name])

    def _reserved(self, path: str) -> Documents:
        """Return a variable's documents from before the calling append, if that has reserved it."""
        is_reserved = any(path in each.documents for each in self._reservations)
        reservation = self._reservation() if is_reserved else None
        return reservation.documents.get(path, {}) if reservation else {}

    def _reservation(self) -> Reservation | None:
        group = callers.appending_group() if self._reservations else None
        state = None if group is None else handle_state.at(group.store_path)
        return state.reservation if state else None


async def _read_current(channel: Channel, node: Base) -> Base | None:
    return Base.read(node.path, await channel.read_node(node.path, node.name))


def _serial_of(handle: Any) -> int | None:
    pipeline = getattr(handle, "codec_pipeline", None)
    return pipeline.serial if isinstance(pipeline, ChunkPipeline) else None


def _is_group(base: Base) -> bool:
    text = base.texts.get(keys.ZARR_JSON)
    if text is None or b'"group"' not in text:
        return base.name == keys.ZGROUP
    return b'"array"' not in text or json.loads(text).get("node_type") == "group"


def _was_consolidated(base: Base) -> bool:
    """Return whether the group is marked as consolidated, which is all that the server keeps."""
    return base.contents.get(keys.ZARR_JSON, {}).get(documents.CONSOLIDATED) is not None


def _texts(puts: Puts) -> dict[str, bytes]:
    return {name: put.data.tobytes() for name, put in puts.items()}
