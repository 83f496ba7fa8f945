"""A local cache of a transaction's keys, which lets its only writer skip requests to the server."""

import json
from enum import Enum

import numpy as np
from msgspec.structs import replace

from zarrbase import limits
from zarrbase.client.transport.batches import Fetched, Put
from zarrbase.formats import checksums, keys
from zarrbase.formats.metadata import documents
from zarrbase.formats.metadata.merges import Edit
from zarrbase.formats.wire import batch, guards, ranges
from zarrbase.formats.wire.guards import ArrayState

_MOST_KEYS, _MOST_BYTES = 200_000, 32 * limits.MIB
# The server rewrites a document that contains these, so the written bytes cannot be cached.
_REWRITTEN = documents.CONSOLIDATED.encode(), documents.RECEIPT.encode()


class Unknown(Enum):
    """Stands for a value that the overlay does not hold, and says how to get it."""

    SENT = "The server has it, if it exists."
    UNSENT = "The server will have it once all writes have been sent."


class Overlay:
    """What is known locally of the keys of a transaction at `path`.

    `listed` has all the keys that were there when it began, or is None if they are unknown. In a
    folder whose listing is complete, a key that the overlay lacks is absent. `version` counts
    metadata changes, so that a read which raced with one is not cached.
    """

    def __init__(self, path: str, listed: list[str] | None) -> None:
        self._known: dict[str, Fetched | Unknown | None] = {}
        self._complete = set() if listed is None else {path}
        self._used: set[str] = set()  # The folders that may have a known key.
        self._bytes = 0
        self._expected: set[tuple[object, ...]] = set()
        self._identities: dict[str, int | None] = {}  # Of nodes changed by edits alone.
        self.arrays: dict[str, ArrayState] = {}  # By the keys of their documents.
        self.version = 0
        for key in listed or ():
            self.note(key, Unknown.SENT)

    @property
    def is_full(self) -> bool:
        return len(self._known) + len(self._expected) > _MOST_KEYS or self._bytes > _MOST_BYTES

    def get(self, key: str) -> Fetched | Unknown | None:
        if key in self._known:
            return self._known[key]
        return None if self._is_complete(keys.parent_of(key)) else Unknown.SENT

    def is_surely_empty(self, path: str) -> bool:
        return path not in self._used and self._is_complete(path)

    def needs_answer(self, write: batch.Write) -> bool:
        """Return whether the writer must wait for the server, as the write may join or conflict.

        An edit by a stale handle is recognised because it expects the same old values as the
        earlier edit that made the handle stale.
        """
        if write.guard is not None:
            return not self._surely_holds(write.key, write.guard)
        if (edit := write.edit) is None:
            return False
        known = self.get(write.key)
        if edit.creates:
            return known is not None
        expected: set[tuple[object, ...]] = {(write.key, *item) for item in edit.attributes.items()}
        expected |= set() if edit.shape is None else {(write.key, *edit.shape, None)}
        is_repeated = not self._expected.isdisjoint(expected)
        self._expected |= expected
        if isinstance(known, Fetched):
            self._identities[write.key] = known.found.identity
        is_same_node = known is not None and self._identities.get(write.key) == edit.identity
        return is_repeated or not is_same_node

    def note(self, key: str, value: Fetched | Unknown | None) -> None:
        self._known[key] = value
        if keys.is_metadata_key(key):
            self.version += 1
            self._bytes += value.found.size if isinstance(value, Fetched) else 0
        if value is not None and (folder := keys.parent_of(key)) not in self._used:
            self._used.update(keys.lineage_of(folder))

    def note_read(self, key: str, value: Fetched | None, version: int) -> None:
        """Cache a document that was requested at `version`, unless metadata has changed since."""
        if self.version == version and not self.is_full:
            self.note(key, value)
            self.version = version

    def note_array(self, key: str, fetched: Fetched | None) -> ArrayState | None:
        if fetched is None or fetched.found.identity is None:
            return None
        state = ArrayState.of(fetched.found.identity, json.loads(fetched.data.tobytes()))
        return self.arrays.setdefault(key, state)

    def note_change(self, key: str) -> None:
        """Note a write whose effect only the server knows."""
        self.arrays.pop(key, None)
        self._identities.pop(key, None)
        self.note(key, Unknown.UNSENT)

    def note_write(self, put: Put) -> None:
        """Note a write that has yet to be sent."""
        write, value = put.write, None
        if write.action == "clear":
            self._clear(write.key)
            return
        if write.edit and not write.edit.creates:
            self._note_edit(put, write.edit)
            return
        self.arrays.pop(write.key, None)
        if write.action != "delete":
            is_new = write.edit and write.edit.creates and self.get(write.key) is None
            is_verbatim = not keys.is_metadata_key(write.key) or (
                is_new and not any(mark in put.data.tobytes() for mark in _REWRITTEN)
            )
            if write.action == "create" or not is_verbatim:
                self.note_change(write.key)
                return
            identity = write.edit.identity if write.edit else None
            found = batch.Found(write.size, write.size, False, 0, identity)
            value = Fetched(found, np.frombuffer(put.data, np.uint8))
        self.note(write.key, value)

    def release(self, put: Put) -> None:
        """Free the bytes of a chunk that has been sent, unless it has been written again."""
        key = put.write.key
        value = None if keys.is_metadata_key(key) else self._known.get(key)
        if isinstance(value, Fetched) and getattr(value.data.base, "obj", None) is put.data.obj:
            self._known[key] = Unknown.SENT

    def forget(self) -> None:
        """Empty the overlay. Call this only once all writes have been sent."""
        self._known, self._complete, self._used, self._bytes = {}, set(), set(), 0
        self._expected, self._identities, self.arrays = set(), {}, {}
        self.version += 1

    def _note_edit(self, put: Put, edit: Edit) -> None:
        """Note an edit. The merged document is unknown here, but the array's state is known."""
        key = put.write.key
        if edit.shape is not None and keys.name_of(key) != keys.ZATTRS:
            self.arrays[key] = ArrayState.of(edit.identity, json.loads(put.data.tobytes()))
        elif isinstance(known := self.get(key), Fetched):
            self.note_array(key, known)
        self.note(key, Unknown.UNSENT)

    def _surely_holds(self, key: str, guard: batch.Guard) -> bool:
        array = self.arrays.get(guard.node)
        if array is None or guards.conflict_with(guard, array):
            return False
        if not guards.depends_on_chunk(guard, array):
            return True
        known = self.get(key)
        return not isinstance(known, Unknown) and guard.seen == (known and _checksum(known))

    def _clear(self, path: str) -> None:
        if path in self._used:
            prefix = keys.prefix_of(path)
            self._known = {k: v for k, v in self._known.items() if not k.startswith(prefix)}
            self.arrays = {k: v for k, v in self.arrays.items() if not k.startswith(prefix)}
            self._used = {folder for folder in self._used if not keys.is_within(folder, path)}
        self._complete.add(path)
        self.version += 1

    def _is_complete(self, path: str) -> bool:
        while path and path not in self._complete:
            path = keys.parent_of(path)
        return path in self._complete


def part_of(whole: Fetched, item: batch.Read) -> Fetched:
    """Answer a read from a whole value that is held locally."""
    if item.stop is None and not item.start and keys.is_metadata_key(item.key):
        return whole
    span = ranges.clamp(item.start, item.stop, whole.found.size)
    if item.entries is not None:
        span = range(whole.found.size)  # The reader accepts a whole shard in place of parts.
    found = whole.found if whole.found.revision else replace(whole.found, checksum=_checksum(whole))
    # A copy, since a codec may write to it.
    return Fetched(found, whole.data[span.start : span.stop].copy())


def _checksum(whole: Fetched) -> int:
    return checksums.of_value(whole.data.data)
