"""The merge base of a zarr handle: the metadata that it saw when it was opened.

The base is what the handle's edits are compared with, and it identifies the array that the handle's
chunks belong to. zarr does not say which read a handle came from. So the Store caches the documents
that it returns, and a handle takes its base from those.
"""

import json
import threading
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from zarr.core.metadata import ArrayV2Metadata, ArrayV3Metadata

from zarrbase import limits
from zarrbase.client.transport.batches import Fetched
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents, merges
from zarrbase.formats.metadata.merges import AttributeHashes

_MOST_VERSIONS = 16  # For each node.
_MOST_BYTES, _MOST_PICKLED_BYTES = 64 * limits.MIB, 64 << 10  # Dask pickles a Store for each task.

_lock = threading.Lock()


@dataclass
class Base:
    """One version of the metadata of the node at the absolute `path`.

    `texts` has its documents by name, such as `zarr.json`. For a consolidated group, `members` has
    the identities of the arrays below it.
    """

    path: str
    identity: int
    texts: dict[str, bytes]
    members: dict[str, int] | None = None
    serial: int = field(default=0, compare=False)  # Its place in its Store's reads.
    unclaimed: int = field(default=0, compare=False)  # Reads not yet matched to a handle.

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.path, self.identity, self.own_texts(), self.members
        return Base, (*fields, self.serial, self.unclaimed)

    @staticmethod
    def read(path: str, found: Mapping[str, Fetched | None]) -> Base | None:
        """Build a base from fetched documents, or return None if they are not those of a node."""
        given = {n: f for n, f in found.items() if f and f.found.revision is not None}
        structural = [f.found for n, f in given.items() if n != keys.ZATTRS]
        if not structural or structural[0].identity is None:
            return None
        texts = {name: each.data.tobytes() for name, each in given.items()}
        return Base(path, structural[0].identity, texts, structural[0].members)

    def own_texts(self) -> dict[str, bytes]:
        return self.texts

    @cached_property
    def contents(self) -> dict[str, dict[str, Any]]:
        return {name: json.loads(text) for name, text in self.texts.items()}

    @property
    def name(self) -> str:
        """The name of the document with the node's structure: zarr.json, .zarray or .zgroup."""
        names = self.texts or self.contents
        return next((n for n in (keys.ZARR_JSON, keys.ZARRAY) if n in names), keys.ZGROUP)

    @property
    def shape(self) -> list[int] | None:
        return self.contents.get(self.name, {}).get("shape")

    @cached_property
    def attributes(self) -> AttributeHashes:
        document = keys.ZARR_JSON if self.name == keys.ZARR_JSON else keys.ZATTRS
        content = self.contents.get(document, {})
        return merges.attribute_hashes(documents.attributes_in(document, content))

    def array_metadata(self) -> Any:
        kind = ArrayV3Metadata if self.name == keys.ZARR_JSON else ArrayV2Metadata
        return kind.from_dict(self.contents[self.name])

    def has_layout_of(self, metadata: Any) -> bool:
        """Return whether `metadata` is for the same kind of node, and decodes chunks alike."""
        if (metadata.zarr_format == 3) != (self.name == keys.ZARR_JSON):
            return False
        if self.shape is None or not hasattr(metadata, "shape"):
            return self.shape is None and not hasattr(metadata, "shape")
        try:
            return _layout(self.array_metadata()) == _layout(metadata)
        except ValueError, TypeError, KeyError:
            return False


class _Member(Base):
    """The base of an array in a consolidated group. It is parsed only if the array is used."""

    def __init__(self, group: Base, inner: str, identity: int) -> None:
        super().__init__(keys.join(group.path, inner), identity, {}, serial=group.serial)
        self._group, self._inner = group, inner

    def own_texts(self) -> dict[str, bytes]:
        return {name: json.dumps(content).encode() for name, content in self.contents.items()}

    @cached_property
    def contents(self) -> dict[str, dict[str, Any]]:
        if root := self._group.contents.get(keys.ZARR_JSON):
            return {keys.ZARR_JSON: root[documents.CONSOLIDATED]["metadata"][self._inner]}
        found = self._group.contents[keys.ZMETADATA]["metadata"]
        names = keys.ZARRAY, keys.ZATTRS
        return {name: found.get(keys.join(self._inner, name), {}) for name in names}


def _layout(metadata: Any) -> str:
    content = metadata.to_dict()
    # A rectilinear grid grows with its array.
    is_regular = content.get("chunk_grid", {}).get("name", "regular") == "regular"
    changing = "shape", "attributes", "" if is_regular else "chunk_grid"
    kept = {name: value for name, value in content.items() if name not in changing}
    return json.dumps(kept, sort_keys=True, default=repr)


def best_fit(
    candidates: list[Base], metadata: Any, changed: set[int] | None
) -> tuple[Base | None, int]:
    """Return the candidate that a handle most likely came from, and how far it differs.

    The difference is the number of attributes outside `changed` that do not match, as after a
    mutation in place. If `changed` is None, any attribute may differ. The first candidate wins a
    tie.
    """
    shape = list(metadata.shape) if hasattr(metadata, "shape") else None
    held = merges.attribute_hashes(metadata.attributes)

    def differences(base: Base) -> int:
        return 0 if changed is None else len(merges.differing(base.attributes, held) - changed)

    alike = (base for base in candidates if base.shape == shape and base.has_layout_of(metadata))
    best = min(alike, key=differences, default=None)
    return best, differences(best) if best else 0


class ReadCache:
    """The documents that a Store has returned and that have not yet been matched to a handle.

    Both the cache and its pickle are bounded in size. `is_complete` turns false once either has
    dropped a version.
    """

    def __init__(
        self,
        nodes: dict[str, list[Base]] | None = None,
        is_complete: bool = True,
        serial: int = 0,
        dropped_ids: bytes | None = b"",
    ) -> None:
        """`dropped_ids` packs the identities that pickling dropped. An eviction makes it None."""
        self._nodes, self.is_complete, self.serial = nodes or {}, is_complete, serial
        self._weight = sum(map(_weight, self._nodes.values()))
        self._outdated: set[str] = set()
        self._dropped_ids = dropped_ids

    def __reduce__(self) -> tuple[Any, ...]:
        latest, dropped, weight = [], array("q"), 0
        with _lock:
            for path, versions in reversed(self._nodes.items()):
                if (weight := weight + _weight(versions)) <= _MOST_PICKLED_BYTES:
                    latest.append((path, versions))
                    continue
                for base in versions:
                    dropped.extend([base.identity, *(base.members or {}).values()])
            ids = None if self._dropped_ids is None else self._dropped_ids + dropped.tobytes()
            is_complete = self.is_complete and not dropped
            return ReadCache, (dict(latest[::-1]), is_complete, self.serial, ids)

    def rules_out(self, path: str, now: Base) -> bool:
        """Return whether a handle whose base was dropped surely opened a node other than `now`."""
        if not self._dropped_ids or now.path != path:
            return False
        return now.identity not in memoryview(self._dropped_ids).cast("q")

    def add(self, base: Base) -> None:
        with _lock:
            versions = [] if base.path in self._outdated else [*self._nodes.get(base.path, [])]
            self._outdated.discard(base.path)
            if not versions or versions[-1] != base:
                base.serial = self.serial = self.serial + 1
                versions.append(base)
            versions[-1].unclaimed += 1
            self._keep(base.path, versions[-_MOST_VERSIONS:])
            if len(versions) > _MOST_VERSIONS or self._weight > _MOST_BYTES:
                self.is_complete, self._dropped_ids = False, None
            while self._weight > _MOST_BYTES and len(self._nodes) > 1:
                self._keep(next(iter(self._nodes)), [])

    def mark_outdated(self, path: str) -> None:
        """Let the next read of `path` replace the earlier ones."""
        with _lock:
            self._outdated.add(path)

    def versions(self, path: str, serial: int | None = None) -> list[Base]:
        """Return the node's cached versions up to `serial`, the latest first.

        They include those that were read as members of a consolidated group.
        """
        with _lock:
            found = [base for base in self._nodes.get(path, ()) if base.members is None]
            for folder in keys.ancestors_of(path):
                inner = path[len(keys.prefix_of(folder)) :]
                found += [
                    _Member(group, inner, group.members[inner])
                    for group in self._nodes.get(folder, ())
                    if group.members and inner in group.members
                ]
        found = [base for base in found if serial is None or base.serial <= serial]
        return sorted(found, key=lambda base: -base.serial)

    def release(self, base: Base) -> None:
        """Note that a handle has taken `base`, and drop the versions that are no longer needed.

        A version stays while an older one does, or the older one would look like the latest.
        """
        with _lock:
            base.unclaimed -= 1
            known = self._nodes.get(base.path, [])
            first = next((n for n, other in enumerate(known) if other.unclaimed > 0), len(known))
            self._keep(base.path, known[first:])

    def _keep(self, path: str, versions: list[Base]) -> None:
        self._weight += _weight(versions) - _weight(self._nodes.pop(path, []))
        if versions:
            self._nodes[path] = versions


def _weight(versions: list[Base]) -> int:
    return sum(200 + sum(map(len, base.texts.values())) for base in versions)
