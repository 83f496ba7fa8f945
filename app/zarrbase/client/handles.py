"""Turns the whole documents that zarr's handles write into edits that the server can merge."""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping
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
from zarrbase.client.callers import Reading, Saver
from zarrbase.client.channels import Channel
from zarrbase.client.loops import PerLoop
from zarrbase.errors import ConflictError
from zarrbase.formats import batch, documents, keys, merging
from zarrbase.formats.merging import Clash, Edit, fingerprint

type Puts = dict[str, Put]  # A node's writes and its parsed documents, by the last names of keys.
type Contents = dict[str, dict[str, Any]]

_RECORD = "_zarrbase_record"
_V2 = (keys.ZARRAY, keys.ZGROUP, keys.ZATTRS)
# Threads that share a handle take turns, so that each edit builds on the one before.
_turns = PerLoop[WeakValueDictionary[int, asyncio.Lock]](WeakValueDictionary)


@dataclass(slots=True)
class _Record:
    """What one handle has seen and done, as fingerprints, with None for an absent attribute.

    `refused` has the values that the handle still holds after a conflict.
    """

    base: Base | None = None
    # Most new nodes are never edited, so their base is not worked out before.
    created: tuple[int, dict[str, bytes]] | None = None
    stored: dict[int, int | None] = field(default_factory=dict)
    refused: dict[int, int | None] = field(default_factory=dict)

    def changes(
        self, seen: dict[int, int | None], held: merging.Prints, named: set[int] | None
    ) -> dict[int, int | None]:
        """What the user named, and what else differs, as after a change in place."""
        differing = {a for a in seen | held if seen.get(a) != held.get(a)}
        if named is not None:
            differing -= {a for a, value in self.refused.items() if value == held.get(a)}
        return {attribute: held.get(attribute) for attribute in differing | (named or set())}


def _record(place: StorePath) -> _Record:
    """It is kept on the handle's own path object, so that it is pickled and freed with it."""
    record: _Record = vars(place).setdefault(_RECORD, _Record())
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


def open_v3(node: Fetched) -> bytes | None:
    """A node's `zarr.json` as the caller gets it: with a receipt if it may make a handle."""
    data, why = node.data.tobytes(), callers.reading()
    if why is Reading.TO_REQUIRE_GROUP and json.loads(data)["node_type"] == "group":
        return None
    return bases.with_receipt(data, node.found) if why is Reading.TO_OPEN else data


class Handles:
    """The handles of one Store. Keys are whole."""

    def __init__(self, memory: Memory | None = None) -> None:
        self._memory = memory or Memory()
        self._left_out: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Handles, (self._memory,)

    async def open_v2(self, channel: Channel, key: str) -> Fetched | None:
        """The `.zattrs` from which zarr may make a handle."""
        found = await _fetch(channel, keys.parent_of(key), keys.ZATTRS)
        if base := Base.read(found):
            self._memory.add(keys.parent_of(key), base)
            callers.when_opened(self._adopt)
        return found[keys.ZATTRS]

    def leave_out(self, key: str) -> None:
        """Delete a chunk with the resize that follows, so that a refused resize deletes none."""
        self._left_out.append(key)

    async def save(
        self, channel: Channel, key: str, value: Buffer, make: Callable[[str, Buffer], Put]
    ) -> None:
        """Store a document from zarr. `make` gives the write for one of its node's, by name.

        The two documents of a v2 node are stored together, by the call for the first.
        """
        path, name, saver = keys.parent_of(key), keys.name_of(key), callers.saver_of(value)
        given = saver.documents if saver else {name: value}
        if name == keys.ZATTRS and len(given) > 1:
            return
        puts = {n: make(n, v) for n, v in given.items() if n in keys.DOCUMENT_NAMES}
        if puts.keys() == {keys.ZATTRS}:
            await channel.write([puts[name].editing(Edit(merging.new_identity(), creates=True))])
        elif saver is None or saver.handle is None:
            await self._create(channel, path, puts, saver)
        else:
            async with _turns.get().setdefault(id(saver.place), asyncio.Lock()):
                await self._edit(channel, path, puts, saver)

    def _adopt(self, handle: Any) -> None:
        """Give a new v2 handle its base now, before a later read can be mistaken for it."""
        store, record = handle.store, _record(handle.store_path)
        is_own = getattr(store, "handles", None) is self and handle.metadata.zarr_format == 2
        if is_own and not (record.base or record.created):
            shape = list(handle.shape) if hasattr(handle, "shape") else None
            held = merging.prints_of(handle.metadata.attributes)
            record.base = self._memory.latest(keys.join(store.path, handle.path), shape, held)

    async def _create(self, channel: Channel, path: str, puts: Puts, saver: Saver | None) -> None:
        edit = Edit(merging.new_identity(), creates=True)
        joined = await channel.write([put.editing(edit) for put in puts.values()])
        identity, texts = joined.get(path, edit.identity), _texts(puts)
        if saver:
            vars(saver.place)[_RECORD] = _Record(created=(identity, texts))
        elif keys.ZARR_JSON in texts:
            contents = _parsed(texts)
            self._memory.add(_filed(path, contents), Base.of(identity, contents))

    async def _edit(self, channel: Channel, path: str, puts: Puts, saver: Saver) -> None:
        record, contents = _record(saver.place), _parsed(_texts(puts))
        held = Base.of(0, contents)
        shape = list(saver.handle.shape) if saver.resizes else held.shape
        named = None if saver.names is None else set(map(fingerprint, saver.names))
        deletes = self._take_left_out(path) if saver.resizes else []
        if record.created:
            record.base, record.created = (
                Base.of(record.created[0], _parsed(record.created[1])),
                None,
            )
        if record.base is None:
            mine = None if named is None else named | record.stored.keys()
            record.base = await self._base(
                channel, path, contents, replace(held, shape=shape), mine
            )
        # A repair saves a v2 array's structure alone.
        has_attributes = not contents.keys().isdisjoint((keys.ZARR_JSON, keys.ZATTRS))
        seen: dict[int, int | None] = {**record.base.attributes, **record.stored}
        changes = record.changes(seen, held.attributes, named) if has_attributes else {}
        expected = {attribute: seen.get(attribute) for attribute in changes}
        edit = Edit(record.base.identity, False, expected, None if shape == held.shape else shape)
        writes = [*(put.editing(edit) for put in puts.values()), *deletes]
        try:
            for some in batched(writes, limits.BATCH_KEYS // 2):
                await channel.write(some)
        except ConflictError:
            record.refused |= changes
            raise
        record.stored |= changes
        record.refused = {a: now for a, now in record.refused.items() if a not in changes}

    async def _base(
        self, channel: Channel, path: str, contents: Contents, held: Base, changed: set[int] | None
    ) -> Base:
        base, identity = self._memory.match(_filed(path, contents), held, changed), None
        name = next(iter(contents))
        if base is None and (receipt := contents[name].get(documents.RECEIPT)):
            identity, base = await bases.redeem(channel.endpoint, keys.join(path, name), receipt)
        if base is not None:
            return base
        # With no base, the handle changes only what its user named, from how that is now.
        now = Base.read(await _fetch(channel, path, name))
        if now is None or now.layout != held.layout:
            raise Clash("replaced" if now else "deleted or moved").error(path)
        if changed is not None:
            others = {a: value for a, value in held.attributes.items() if a not in changed}
            named = {a: value for a, value in now.attributes.items() if a in changed}
            now = replace(now, attributes=others | named)
        return now if identity is None else replace(now, identity=identity)

    def _take_left_out(self, path: str) -> list[Put]:
        prefix = keys.prefix_of(path)
        taken = [chunk for chunk in self._left_out if chunk.startswith(prefix)]
        self._left_out = [chunk for chunk in self._left_out if not chunk.startswith(prefix)]
        return [Put.of(chunk, "delete", b"") for chunk in taken]


def _texts(puts: Puts) -> dict[str, bytes]:
    return {name: put.data.tobytes() for name, put in puts.items()}


def _parsed(texts: dict[str, bytes]) -> Contents:
    return {name: json.loads(text) for name, text in texts.items()}


def _filed(path: str, contents: Contents) -> str:
    """A node that is made from another's metadata has that one's receipt, and is told by it."""
    receipt = contents.get(keys.ZARR_JSON, {}).get(documents.RECEIPT)
    return path if receipt is None else f"{path}\n{receipt}"


async def _fetch(channel: Channel, path: str, name: str) -> dict[str, Fetched | None]:
    """The documents of the node that has one of this name."""
    if name == keys.ZARR_JSON:
        return {name: await channel.read("live", batch.Read(keys.join(path, name)))}
    reads = (channel.read("live", batch.Read(keys.join(path, other))) for other in _V2)
    return dict(zip(_V2, await asyncio.gather(*reads), strict=True))
