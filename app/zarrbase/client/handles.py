"""Turns the whole documents that zarr's handles write into edits that the server can merge."""

import asyncio
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any
from weakref import WeakValueDictionary

from zarr.core.buffer import Buffer
from zarr.storage import StorePath

from zarrbase import limits
from zarrbase.client import bases, callers
from zarrbase.client.bases import Base, Memory
from zarrbase.client.batches import Fetched, Put
from zarrbase.client.callers import Saver
from zarrbase.client.channels import Channel
from zarrbase.client.loops import PerLoop
from zarrbase.errors import ConflictError
from zarrbase.formats import batch, documents, keys, merging
from zarrbase.formats.merging import Clash, Edit, fingerprint

_V2 = (keys.ZARRAY, keys.ZGROUP, keys.ZATTRS)
# Threads that share a handle take turns, so that each edit builds on the one before.
_turns = PerLoop[WeakValueDictionary[tuple[int, str], asyncio.Lock]](WeakValueDictionary)


@dataclass(slots=True)
class _Record:
    """What one handle has seen and done, as fingerprints, with None for an absent attribute.

    `refused` has the values that the handle still holds after a conflict.
    """

    base: Base | None = None
    stored: dict[int, int | None] = field(default_factory=dict)
    refused: dict[int, int | None] = field(default_factory=dict)


def _record(place: StorePath) -> _Record:
    """It is kept on the handle's own path object, so that it is pickled and freed with it."""
    record: _Record = vars(place).setdefault("_zarrbase_record", _Record())
    return record


def mirror(node: Any, values: Mapping[str, Any], removed: Iterable[str] | None) -> None:
    """Give a handle plain values that are stored already. None removes all others."""
    own = node.metadata.attributes
    removed = list(own if removed is None else removed)
    for name in removed:
        own.pop(name, None)
    own.update(values)
    _record(node.store_path).stored |= dict.fromkeys(map(fingerprint, removed))
    _record(node.store_path).stored |= merging.prints_of(values)


class Handles:
    """The handles of one Store. Keys are whole."""

    def __init__(self, memory: Memory | None = None) -> None:
        self._memory = memory or Memory()
        self._left_out: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Handles, (self._memory,)

    async def open(self, channel: Channel, key: str) -> bytes | None:
        """The `zarr.json` or `.zattrs` from which zarr may make a handle."""
        path, name = keys.parent_of(key), keys.name_of(key)
        found = await _fetch(channel, path, name)
        if name == keys.ZATTRS and (base := Base.read(found)):
            self._memory.add(path, base)
        if (own := found[name]) is None:
            return None
        data, is_node = own.data.tobytes(), own.found.identity is not None
        return bases.with_receipt(data, own.found) if is_node and name == keys.ZARR_JSON else data

    def leave_out(self, key: str) -> None:
        """Delete a chunk with the resize that follows, so that a refused resize deletes none."""
        self._left_out.append(key)

    async def save(self, channel: Channel, put: Put, value: Buffer) -> None:
        """Store a document that zarr wrote as `value`. Raises ConflictError."""
        key, saver = put.write.key, callers.saver_of(value)
        given = saver.documents if saver else {keys.name_of(key): value}
        contents = {n: json.loads(v.to_bytes()) for n, v in given.items() if n != keys.ZMETADATA}
        if saver is None or saver.handle is None:
            await self._create(channel, put, _record(saver.place) if saver else None, contents)
        elif contents.keys() == {keys.ZATTRS}:
            pass  # Only a repair saves one v2 document alone, and it has no attribute to mend.
        else:
            async with _turns.get().setdefault((id(saver.place), key), asyncio.Lock()):
                await self._edit(channel, put, saver, contents)

    async def _create(
        self, channel: Channel, put: Put, record: _Record | None, contents: dict[str, Any]
    ) -> None:
        path, name = keys.parent_of(put.write.key), keys.name_of(put.write.key)
        if name == keys.ZATTRS:
            identity = record.base.identity if record and record.base else merging.new_identity()
            await channel.write([put.editing(Edit(identity, creates=True))])
            return
        base = Base.of(merging.new_identity(), contents)
        if record:
            record.base, record.stored, record.refused = base, {}, {}
        joined = await channel.write([put.editing(Edit(base.identity, creates=True))])
        base = replace(base, identity=joined.get(path, base.identity))
        if record:
            record.base = base
        elif name == keys.ZARR_JSON:
            self._memory.add(_filed(path, contents[name].get(documents.RECEIPT)), base)

    async def _edit(
        self, channel: Channel, put: Put, saver: Saver, contents: dict[str, Any]
    ) -> None:
        key, record = put.write.key, _record(saver.place)
        held, name = Base.of(0, contents), keys.name_of(key)
        shape = list(saver.handle.shape) if saver.resizes else held.shape
        named = None if saver.names is None else set(map(fingerprint, saver.names))
        deletes = self._take_left_out(key) if saver.resizes and name != keys.ZATTRS else []
        if record.base is None:
            receipt = contents.get(keys.ZARR_JSON, {}).get(documents.RECEIPT)
            mine = None if named is None else named | record.stored.keys()
            record.base = await self._base(channel, key, receipt, replace(held, shape=shape), mine)
        seen: dict[int, Any] = {**record.base.attributes, **record.stored}
        changes = {
            attribute: now
            for attribute in (
                seen | held.attributes if name in (keys.ZARR_JSON, keys.ZATTRS) else ()
            )
            if (
                (now := held.attributes.get(attribute)) != seen.get(attribute)
                and (named is None or record.refused.get(attribute, -1) != now)
            )
            or attribute in (named or ())
        }
        is_resize = shape != held.shape and name != keys.ZATTRS
        expected = {attribute: seen.get(attribute) for attribute in changes}
        edit = Edit(record.base.identity, False, expected, shape if is_resize else None)
        try:
            for puts in batched([put.editing(edit), *deletes], limits.BATCH_KEYS // 2):
                await channel.write(puts)
        except ConflictError:
            record.refused |= changes
            raise
        record.stored |= changes
        record.refused = {a: now for a, now in record.refused.items() if a not in changes}

    async def _base(
        self, channel: Channel, key: str, receipt: Any, held: Base, changed: set[int] | None
    ) -> Base:
        path, identity = keys.parent_of(key), None
        base = self._memory.match(_filed(path, receipt), held, changed)
        if receipt is not None and base is None:
            identity, base = await bases.redeem(channel.endpoint, key, receipt)
        if base is not None:
            return base
        # With no base, the handle changes only what its user named, from how that is now.
        now = Base.read(await _fetch(channel, path, keys.name_of(key)))
        if now is None or now.layout != held.layout:
            raise Clash("replaced" if now else "deleted or moved").error(path)
        if changed is not None:
            others = {a: value for a, value in held.attributes.items() if a not in changed}
            named = {a: value for a, value in now.attributes.items() if a in changed}
            now = replace(now, attributes=others | named)
        return now if identity is None else replace(now, identity=identity)

    def _take_left_out(self, key: str) -> list[Put]:
        prefix = keys.prefix_of(keys.parent_of(key))
        taken = [chunk for chunk in self._left_out if chunk.startswith(prefix)]
        self._left_out = [chunk for chunk in self._left_out if not chunk.startswith(prefix)]
        return [Put.of(chunk, "delete", b"") for chunk in taken]


def _filed(path: str, receipt: Any) -> str:
    """A node that is made from another's metadata has that one's receipt, and is told by it."""
    return path if receipt is None else f"{path}\n{receipt}"


async def _fetch(channel: Channel, path: str, name: str) -> dict[str, Fetched | None]:
    """The documents of the node that has one of this name."""
    if name == keys.ZARR_JSON:
        return {name: await channel.read("live", batch.Read(keys.join(path, name)))}
    reads = (channel.read("live", batch.Read(keys.join(path, other))) for other in _V2)
    return dict(zip(_V2, await asyncio.gather(*reads), strict=True))
