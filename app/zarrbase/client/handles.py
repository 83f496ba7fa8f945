"""Turns the whole documents that zarr's handles write into edits that the server can merge."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import replace
from itertools import batched
from typing import Any
from weakref import WeakValueDictionary

from zarr.core.buffer import Buffer

from zarrbase import limits
from zarrbase.client import bases, callers, chunks, records
from zarrbase.client.bases import Base, Memory, State
from zarrbase.client.batches import Fetched, Put
from zarrbase.client.callers import Reading, Saver
from zarrbase.client.channels import Channel
from zarrbase.client.loops import PerLoop
from zarrbase.client.records import Record
from zarrbase.errors import ConflictError
from zarrbase.formats import batch, documents, keys, merging
from zarrbase.formats.merging import Clash, Edit, fingerprint

type Puts = dict[str, Put]  # A node's writes, by the last names of their keys.

_V2 = (keys.ZARRAY, keys.ZGROUP, keys.ZATTRS)
# Threads that share a handle take turns, so that each edit builds on the one before.
_turns = PerLoop[WeakValueDictionary[int, asyncio.Lock]](WeakValueDictionary)


class Handles:
    """The handles of the Store at `root`. Keys are relative to that."""

    def __init__(self, root: str, memory: Memory | None = None) -> None:
        self._root, self._memory = root, memory or Memory()

    def __reduce__(self) -> tuple[Any, ...]:
        return Handles, (self._root, self._memory)

    async def open_v2(self, channel: Channel, key: str) -> Fetched | None:
        """The `.zattrs` from which zarr may make a handle."""
        found = await self._fetch(channel, keys.parent_of(key), keys.ZATTRS)
        if base := Base.read(found):
            self._memory.add(keys.parent_of(key), base)
            callers.when_opened(self._adopt)
        return found[keys.ZATTRS]

    def open_v3(self, key: str, node: Fetched) -> bytes | None:
        """A node's `zarr.json`, as the caller is to get it."""
        data, why = node.data.tobytes(), callers.reading()
        if why is Reading.TO_REQUIRE_GROUP and json.loads(data)["node_type"] == "group":
            return None
        if why in (Reading.TO_OPEN, Reading.BY_USER) and callers.when_opened(self._adopt):
            self._memory.add(
                keys.parent_of(key), Base(node.found.identity or 0, {keys.ZARR_JSON: data})
            )
        elif why is Reading.TO_OPEN:
            return bases.with_receipt(data, node.found)
        return data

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
        if saver is None and not (callers.is_zarr() and documents.parse(key, value.to_bytes())):
            await channel.write([puts[name]])
        elif saver is None or saver.handle is None or puts.keys() == {keys.ZATTRS}:
            await self._create(channel, path, puts, saver)
        else:
            async with _turns.get().setdefault(
                id(record := records.of(saver.handle)), asyncio.Lock()
            ):
                await self._edit(channel, path, puts, saver, record)

    def _adopt(self, handle: Any) -> None:
        """Give a new handle its base now, before a later read can be mistaken for it."""
        store = handle.store
        while not hasattr(store, "handles") and hasattr(store, "_store"):
            store = store._store  # As in zarr's WrapperStore.
        is_new = getattr(store, "handles", None) is self and records.at(handle.store_path) is None
        if is_new and (base := self._memory.take(handle.path, handle.metadata)):
            records.begin(handle.store_path, base)

    async def _create(self, channel: Channel, path: str, puts: Puts, saver: Saver | None) -> None:
        edit = Edit(merging.new_identity(), creates=True)
        joined = await channel.write([put.but(edit=edit) for put in puts.values()])
        base = Base(joined.get(keys.join(self._root, path), edit.identity), _texts(puts))
        if saver and saver.handle is None:
            records.begin(saver.place, base)
        elif keys.ZARR_JSON in puts:
            self._memory.add(path, base)
            callers.when_opened(self._adopt)

    async def _edit(
        self, channel: Channel, path: str, puts: Puts, saver: Saver, record: Record
    ) -> None:
        written = Base(0, _texts(puts))
        held, metadata = written.state, saver.handle.metadata
        shape = list(metadata.shape) if saver.resizes else held.shape
        named = None if saver.names is None else set(map(fingerprint, saver.names))
        deleted = chunks.take_left_out(record, metadata, held.shape or []) if saver.resizes else []
        base = record.base or await self._find_base(
            channel, path, written.name, replace(held, shape=shape), named, saver, record
        )
        if record.unsure and (now := Base.read(await self._fetch(channel, path, written.name))):
            record.stored |= {
                a: v for a, v in record.unsure.items() if now.state.attributes.get(a) == v
            }
        seen: records.Values = {**base.state.attributes, **record.stored}
        # A repair saves a v2 array's structure alone.
        has_attributes = keys.ZARR_JSON in puts or keys.ZATTRS in puts
        record.unsure = changes = (
            record.changes(seen, held.attributes, named, metadata.attributes)
            if has_attributes
            else {}
        )
        if saver.only_adds:
            record.stored |= {a: None for a, value in changes.items() if value is None}
            record.unsure = changes = {a: v for a, v in changes.items() if v is not None}
        expected = {attribute: seen.get(attribute) for attribute in changes}
        edit = Edit(base.identity, False, expected, None if shape == held.shape else shape)
        writes = [put.but(edit=edit) for put in puts.values()]
        try:
            writes += [Put.of(key, "delete", b"") for key in deleted]
            for some in batched(writes, limits.BATCH_KEYS // 2):
                await channel.write(some)
        except ConflictError:
            record.refused, record.unsure = record.refused | changes, {}
            raise
        record.stored, record.unsure = record.stored | changes, {}
        record.refused = {a: value for a, value in record.refused.items() if a not in changes}

    async def _find_base(
        self,
        channel: Channel,
        path: str,
        name: str,
        held: State,
        named: set[int] | None,
        saver: Saver,
        record: Record,
    ) -> Base:
        changed = None if named is None else named | record.stored.keys()
        if receipt := bases.receipt_of(saver.handle.metadata):
            key = keys.join(keys.join(self._root, path), name)
            record.base = await bases.redeem(channel.endpoint, key, receipt)
        record.base = record.base or self._memory.match(path, held, changed)
        if record.base is None:
            # With no base, the handle changes only what its user named, from how that is now.
            now = Base.read(await self._fetch(channel, path, name))
            if now is None or now.state.layout != held.layout:
                raise Clash("replaced" if now else "deleted or moved").error(
                    keys.join(self._root, path)
                )
            others = merging.differing(now.state.attributes, held.attributes) - (changed or set())
            record.stored |= {} if changed is None else {a: held.attributes.get(a) for a in others}
            record.base = Base(int(receipt[0]) if receipt else now.identity, now.texts)
        return record.base

    async def _fetch(self, channel: Channel, path: str, name: str) -> dict[str, Fetched | None]:
        """The documents of the node that has one of this name."""
        folder, names = keys.join(self._root, path), [name] if name == keys.ZARR_JSON else _V2
        reads = (channel.read("live", batch.Read(keys.join(folder, other))) for other in names)
        return dict(zip(names, await asyncio.gather(*reads), strict=True))


def _texts(puts: Puts) -> dict[str, bytes]:
    return {name: put.data.tobytes() for name, put in puts.items()}
