"""Turns the whole documents that zarr's handles write into edits that the server can merge."""

import asyncio
import json
from collections.abc import Callable
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from zarr.core.buffer import Buffer

from zarrbase.client.store import appends, callers, handle_hooks, handle_state, merge_base, shrinks
from zarrbase.client.store.appends import Documents, Reservation
from zarrbase.client.store.callers import Saver
from zarrbase.client.store.handle_state import Record
from zarrbase.client.store.merge_base import Base, Memory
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

type Puts = dict[str, Put]  # A node's writes, by the last names of their keys.

# Threads that share a handle take turns, so that each edit builds on the one before.
_turns = PerLoop[WeakValueDictionary[int, asyncio.Lock]](WeakValueDictionary)


class Handles:
    """The handles of the Store at `root`. Keys and paths are whole."""

    def __init__(self, root: str, memory: Memory | None = None) -> None:
        self._root, self.memory = root, memory or Memory()
        self._reservations = WeakSet[Reservation]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Handles, (self._root, self.memory)

    async def open(self, channel: Channel, view: batch.View, key: str) -> Fetched | None:
        """A document from which zarr may make a handle."""
        path, name = keys.parent_of(key), keys.name_of(key)
        found = self._reserved(path)
        if name not in found and name == keys.ZATTRS:
            found = await channel.read_node(path, name, view)
        elif name not in found:
            found = {name: await channel.read(view, batch.Read(key))}
        fetched = found[name]
        if name == keys.ZMETADATA and fetched and (members := fetched.found.members):
            self.memory.add(Base(path, 0, {name: fetched.data.tobytes()}, members))
        elif name in (keys.ZARR_JSON, keys.ZATTRS) and (base := Base.read(path, found)):
            is_editable_group = view == "live" and _is_group(base)
            if is_editable_group and name == keys.ZARR_JSON and callers.is_requiring_group():
                return None  # zarr then goes on to create it, and so joins it.
            self.memory.add(base)
            if is_editable_group:
                handle_hooks.watch_callers(self.adopt)
        return fetched

    def adopt(self, handle: Any) -> None:
        """Give a new handle its base now, before a later read can be mistaken for it."""
        host = registry.host_of(handle.store)
        if host is None or host.handles is not self or handle_state.at(handle.store_path):
            return
        if (record := handle_state.of(handle)).base or record.candidates:
            return
        found = self.memory.versions(keys.join(self._root, handle.path), _serial_of(handle))
        if any(not base.texts for base in found):
            record.candidates = found  # They are within a group, and are parsed only if needed.
            return
        is_v3 = handle.metadata.zarr_format == 3
        found = [base for base in found if (base.name == keys.ZARR_JSON) == is_v3]
        if len(found) == 1 and found[0].holders > 0 and self.memory.is_whole:
            record.base = found[0]
        elif found:
            best, differences = merge_base.best_fit(found, handle.metadata, set())
            record.base = None if differences else best
        if record.base:
            self.memory.release(record.base)

    def recall(
        self, record: Record, path: str, metadata: Any, serial: int | None, changed: set[int] | None
    ) -> Base | None:
        """The base of a handle that was not adopted, if the Store remembers it.

        An array has the `serial` of its opening. A group could have come from any read that fits
        it, and takes the oldest, so that it cannot overwrite what it has not seen.
        """
        found = record.candidates or self.memory.versions(path, serial)
        if serial is None:
            found = [base for base in reversed(found) if base.holders > 0] or found
            self.memory.outdate(path)
        best, differences = merge_base.best_fit(found, metadata, changed)
        # A value that differs was changed in place, unless the right base has been forgotten.
        record.base = best if self.memory.is_whole or not differences else None
        record.candidates = []
        return record.base

    def hold_back(self, key: str) -> bool:
        """Keep a delete for the resize that it is for, so that a refused one deletes nothing."""
        array, shape = callers.deleting_array() or (None, None)
        if array is None or keys.is_metadata_key(key):
            return False
        if shape is None and isinstance(array.codec_pipeline, ChunkPipeline):
            raise InvalidError(
                f"{key} was not deleted, since this version of zarr deletes chunks in a way that "
                "zarrbase does not know; upgrade zarrbase"
            )
        if shape is not None:
            handle_state.of(array).hold_back(array.shape, shape, key)
        return shape is not None

    async def save(
        self, channel: Channel, key: str, value: Buffer, make: Callable[[str, Buffer], Put]
    ) -> None:
        """Store a value at a document's key. `make` gives the write for a key and a value.

        The two documents of a v2 node are stored together, by the call for the first.
        """
        path, name = keys.parent_of(key), keys.name_of(key)
        saver = callers.saver(name, value)
        given = saver.documents if saver else {name: value}
        if name == keys.ZATTRS and len(given) > 1:
            return
        puts = {
            n: make(keys.join(path, n), v) for n, v in given.items() if n in keys.DOCUMENT_NAMES
        }
        if saver is None or not (saver.handle or documents.parse(key, value.to_bytes())):
            await channel.write([puts[name]])
        elif not saver.is_edit or puts.keys() == {keys.ZATTRS}:
            await self._create(channel, path, puts, saver)
        else:
            async with _turns.get().setdefault(
                id(record := handle_state.of(saver.handle)), asyncio.Lock()
            ):
                await self._edit(channel, path, puts, saver, record)

    async def _create(self, channel: Channel, path: str, puts: Puts, saver: Saver) -> None:
        """The server refuses it if the node exists and differs, so it is safe for any caller."""
        edit = Edit(merges.new_identity(), creates=True)
        joined = await channel.write([put.but(edit=edit) for put in puts.values()])
        base = Base(path, joined.get(path, edit.identity), _texts(puts))
        if saver.handle is not None and not saver.is_edit:
            handle_state.begin(saver.handle, base)
            pipeline = getattr(saver.handle, "codec_pipeline", None)
            if saver.call and isinstance(pipeline, ChunkPipeline):
                pipeline.created_by(saver.call, path)
        elif puts.keys() != {keys.ZATTRS}:
            self.memory.add(base)
            handle_hooks.watch_callers(self.adopt)

    async def _edit(
        self, channel: Channel, path: str, puts: Puts, saver: Saver, record: Record
    ) -> None:
        held, metadata = Base(path, 0, _texts(puts)), saver.handle.metadata
        named = None if saver.names is None else set(map(fingerprint, saver.names))
        changed = None if named is None else named | record.stored.keys()
        base = (
            record.base
            or self.recall(record, path, metadata, _serial_of(saver.handle), changed)
            or record.rebase(path, await _present(channel, held), metadata, changed, self.memory)
        )
        if record.unsure and (now := await _present(channel, held)):
            record.stored |= {a: v for a, v in record.unsure.items() if now.attributes.get(a) == v}
        seen: handle_state.Values = {**base.attributes, **record.stored}
        # A repair saves a v2 array's structure alone.
        has_attributes = keys.ZARR_JSON in puts or keys.ZATTRS in puts
        changes = (
            record.changes(seen, held.attributes, named, metadata.attributes)
            if has_attributes
            else {}
        )
        if saver.only_adds:
            record.stored |= {a: None for a, value in changes.items() if value is None}
            changes = {a: value for a, value in changes.items() if value is not None}
        is_resized = saver.resizes and list(metadata.shape) != held.shape
        expected = {attribute: seen.get(attribute) for attribute in changes}
        edit = Edit(base.identity, False, expected, list(metadata.shape) if is_resized else None)
        record.unsure, writes = changes, [put.but(edit=edit) for put in puts.values()]
        try:
            if is_resized:
                await self._resize(channel, saver, record, base, held, writes)
            elif saver.append:
                record.reservation = await appends.reserve(channel, base, saver.append, writes)
                self._reservations.add(record.reservation)
            elif changes or not (saver.consolidates and _was_consolidated(base)):
                await channel.write(writes)
        except ConflictError:
            record.refused, record.unsure = record.refused | changes, {}
            raise
        record.stored, record.unsure = record.stored | changes, {}
        record.refused = {a: value for a, value in record.refused.items() if a not in changes}

    async def _resize(
        self,
        channel: Channel,
        saver: Saver,
        record: Record,
        base: Base,
        held: Base,
        puts: list[Put],
    ) -> None:
        array, shape = saver.handle, held.shape or []
        deleted = record.take_held_back(array.shape, shape)
        if (reservation := self._reservation()) and reservation.covers_resize(base.path, shape):
            if not reservation.shapes:
                self._reservations.discard(reservation)
        elif saver.clears_outside:
            puts += [Put.of(key, "delete", b"") for key in deleted]
            await shrinks.save(channel, array, base, shape, puts)
        else:
            await channel.write(puts)
        if isinstance(array.codec_pipeline, ChunkPipeline):
            array.codec_pipeline.resized(held.contents[held.name])

    def _reserved(self, path: str) -> Documents:
        """A variable's documents, as the append that is calling is to see them."""
        is_reserved = any(path in each.documents for each in self._reservations)
        reservation = self._reservation() if is_reserved else None
        return reservation.documents.get(path, {}) if reservation else {}

    def _reservation(self) -> Reservation | None:
        group = callers.appending_group() if self._reservations else None
        record = None if group is None else handle_state.at(group.store_path)
        return record.reservation if record else None


async def _present(channel: Channel, node: Base) -> Base | None:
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
    """The server keeps only that mark, so consolidating again would change nothing."""
    return base.contents.get(keys.ZARR_JSON, {}).get(documents.CONSOLIDATED) is not None


def _texts(puts: Puts) -> dict[str, bytes]:
    return {name: put.data.tobytes() for name, put in puts.items()}
