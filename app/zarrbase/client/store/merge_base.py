"""What a zarr handle saw when it was opened: the base of its edits, and the array of its chunks.

zarr does not say which read a handle came from. So the Store remembers the documents that it gives
out, and a handle takes its base from those.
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

_MOST_VERSIONS = 16  # Of one node.
_MOST_BYTES, _MOST_PICKLED_BYTES = 64 * limits.MIB, 64 << 10  # Dask pickles a Store for each task.

_lock = threading.Lock()


@dataclass
class Base:
    """The documents of the node at `path`, which is whole, by the last names of their keys.

    A consolidated group has the identities of the arrays below it as `members`.
    """

    path: str
    identity: int
    texts: dict[str, bytes]
    members: dict[str, int] | None = None
    serial: int = field(default=0, compare=False)  # Counts the reads of its Store.
    holders: int = field(default=0, compare=False)  # Reads that no handle has been seen for.

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.path, self.identity, self.own_texts(), self.members
        return Base, (*fields, self.serial, self.holders)

    @staticmethod
    def read(path: str, found: Mapping[str, Fetched | None]) -> Base | None:
        """From what was fetched, or None if that is no node."""
        given = {n: f for n, f in found.items() if f and f.found.revision is not None}
        makers = [f.found for n, f in given.items() if n != keys.ZATTRS]
        if not makers or makers[0].identity is None:
            return None
        texts = {name: each.data.tobytes() for name, each in given.items()}
        return Base(path, makers[0].identity, texts, makers[0].members)

    def own_texts(self) -> dict[str, bytes]:
        return self.texts

    @cached_property
    def contents(self) -> dict[str, dict[str, Any]]:
        return {name: json.loads(text) for name, text in self.texts.items()}

    @property
    def name(self) -> str:
        """That of the document with its structure."""
        names = self.texts or self.contents
        return next((n for n in (keys.ZARR_JSON, keys.ZARRAY) if n in names), keys.ZGROUP)

    @property
    def shape(self) -> list[int] | None:
        return self.contents.get(self.name, {}).get("shape")

    @cached_property
    def attributes(self) -> AttributeHashes:
        holder = keys.ZARR_JSON if self.name == keys.ZARR_JSON else keys.ZATTRS
        return merges.prints_of(documents.attributes_in(holder, self.contents.get(holder, {})))

    def array_metadata(self) -> Any:
        kind = ArrayV3Metadata if self.name == keys.ZARR_JSON else ArrayV2Metadata
        return kind.from_dict(self.contents[self.name])

    def has_layout_of(self, metadata: Any) -> bool:
        """Whether a handle with this metadata is of the same kind, and reads chunks alike."""
        if (metadata.zarr_format == 3) != (self.name == keys.ZARR_JSON):
            return False
        if self.shape is None or not hasattr(metadata, "shape"):
            return self.shape is None and not hasattr(metadata, "shape")
        try:
            return _layout(self.array_metadata()) == _layout(metadata)
        except ValueError, TypeError, KeyError:
            return False


class _Member(Base):
    """An array within a consolidated group, which is parsed only if the array is used."""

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
    """The first that a handle could have come from by changing these attributes, or any.

    Also gives the number of other attributes that differ, as after a change in place.
    """
    shape = list(metadata.shape) if hasattr(metadata, "shape") else None
    held = merges.prints_of(metadata.attributes)

    def differences(base: Base) -> int:
        return 0 if changed is None else len(merges.differing(base.attributes, held) - changed)

    alike = (base for base in candidates if base.shape == shape and base.has_layout_of(metadata))
    best = min(alike, key=differences, default=None)
    return best, differences(best) if best else 0


class Memory:
    """The reads whose handles have not been seen. It is bounded, as is its pickle."""

    def __init__(
        self,
        nodes: dict[str, list[Base]] | None = None,
        is_whole: bool = True,
        serial: int = 0,
        left_out: bytes | None = b"",
    ) -> None:
        """`left_out` has the identities of what pickling dropped, unless more was evicted."""
        self._nodes, self.is_whole, self.serial = nodes or {}, is_whole, serial
        self._weight = sum(map(_weight, self._nodes.values()))
        self._outdated: set[str] = set()
        self._left_out = left_out

    def __reduce__(self) -> tuple[Any, ...]:
        latest, dropped, weight = [], array("q"), 0
        with _lock:
            for path, versions in reversed(self._nodes.items()):
                if (weight := weight + _weight(versions)) <= _MOST_PICKLED_BYTES:
                    latest.append((path, versions))
                    continue
                for base in versions:
                    dropped.extend([base.identity, *(base.members or {}).values()])
            left_out = None if self._left_out is None else self._left_out + dropped.tobytes()
            return Memory, (
                dict(latest[::-1]),
                self.is_whole and not dropped,
                self.serial,
                left_out,
            )

    def rules_out(self, path: str, now: Base) -> bool:
        """Whether a handle at `path`, whose base was dropped, surely opened another node."""
        if not self._left_out or now.path != path:
            return False
        return now.identity not in memoryview(self._left_out).cast("q")

    def add(self, base: Base) -> None:
        with _lock:
            versions = [] if base.path in self._outdated else [*self._nodes.get(base.path, [])]
            self._outdated.discard(base.path)
            if not versions or versions[-1] != base:
                base.serial = self.serial = self.serial + 1
                versions.append(base)
            versions[-1].holders += 1
            self._keep(base.path, versions[-_MOST_VERSIONS:])
            if len(versions) > _MOST_VERSIONS or self._weight > _MOST_BYTES:
                self.is_whole, self._left_out = False, None
            while self._weight > _MOST_BYTES and len(self._nodes) > 1:
                self._keep(next(iter(self._nodes)), [])

    def outdate(self, path: str) -> None:
        """Let the next read of `path` replace the earlier ones."""
        with _lock:
            self._outdated.add(path)

    def versions(self, path: str, serial: int | None = None) -> list[Base]:
        """What was read of the node up to `serial`, alone or within a group, the latest first."""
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
        """A handle has taken it. It stays while an older version does, which must not seem last."""
        with _lock:
            base.holders -= 1
            known = self._nodes.get(base.path, [])
            first = next((n for n, other in enumerate(known) if other.holders > 0), len(known))
            self._keep(base.path, known[first:])

    def _keep(self, path: str, versions: list[Base]) -> None:
        self._weight += _weight(versions) - _weight(self._nodes.pop(path, []))
        if versions:
            self._nodes[path] = versions


def _weight(versions: list[Base]) -> int:
    return sum(200 + sum(map(len, base.texts.values())) for base in versions)
