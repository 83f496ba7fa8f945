"""What a zarr handle saw when it was opened, which is the base of its first change.

A v3 document carries a receipt that names the read. v2 has no room for one, so the Store remembers
what it has given out. A handle gets its base as it is returned, or else the latest that fits it.
"""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache
from xxhash import xxh3_64_hexdigest

from zarrbase import limits
from zarrbase.client import batches
from zarrbase.client.batches import Fetched
from zarrbase.client.endpoint import Endpoint
from zarrbase.errors import ExpiredError, NoMomentError
from zarrbase.formats import batch, documents, keys, merging, nodes
from zarrbase.formats.merging import Prints

_MOST_VERSIONS = 16  # Of one node.
# In attributes, counting each version as a few. Dask pickles a Store for each task.
_MOST_KEPT, _MOST_PICKLED = 500_000, 2_000

# The documents that receipts name, by their digest, to spare a first change a round trip.
_read = LRUCache[str, bytes](32 * limits.MIB, len)
_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Base:
    """A node as some handle has it. `layout` is what no handle can change."""

    identity: int
    layout: int
    shape: list[int] | None
    attributes: Prints

    @staticmethod
    def of(identity: int, contents: Mapping[str, dict[str, Any]]) -> "Base":
        """From a node's parsed documents, by the last names of their keys."""
        name = next(n for n in (keys.ZARR_JSON, keys.ZARRAY, keys.ZGROUP) if n in contents)
        structure, holder = contents[name], name if name == keys.ZARR_JSON else keys.ZATTRS
        found = nodes.outline(name, "array" if "shape" in structure else "group", structure, None)
        layout = merging.fingerprint([found.kind, found.dtype, found.chunks, found.codecs])
        attributes = documents.attributes_in(holder, contents.get(holder, {}))
        return Base(identity, layout, found.shape, merging.prints_of(attributes))

    @staticmethod
    def read(found: Mapping[str, Fetched | None]) -> "Base | None":
        """From what was fetched, or None if that is no node."""
        given = {n: f for n, f in found.items() if f and f.found.revision is not None}
        makers = [f.found.identity for n, f in given.items() if n != keys.ZATTRS]
        if not makers or makers[0] is None:
            return None
        return Base.of(makers[0], {n: json.loads(f.data.tobytes()) for n, f in given.items()})


def with_receipt(data: bytes, found: batch.Found) -> bytes:
    """A v3 document, with a member that zarr will write back."""
    digest = xxh3_64_hexdigest(data)
    with _lock:
        if len(data) <= _read.maxsize // 4:
            _read[digest] = data
    receipt = f'{{"must_understand":false,"read":"{found.identity}.{found.revision}.{digest}"}}'
    return data.rstrip()[:-1] + f',"{documents.RECEIPT}":{receipt}}}'.encode()


async def redeem(endpoint: Endpoint, key: str, receipt: Any) -> tuple[int, Base | None]:
    """The identity in a receipt, and the node as it was read, unless that has expired."""
    identity, revision, digest = receipt["read"].split(".")
    with _lock:
        data = _read.get(digest)
    if data is None and int(revision):
        try:
            fetched = await batches.read(
                endpoint.within("as_of", revision), "live", batch.Read(key)
            )
        except (ExpiredError, NoMomentError):
            fetched = None
        data = fetched.data.tobytes() if fetched else None
    if data is None or xxh3_64_hexdigest(data) != digest:
        return int(identity), None
    return int(identity), Base.of(int(identity), {keys.ZARR_JSON: json.loads(data)})


class Memory:
    """The nodes that a Store has given out with no receipt. It is bounded, as is its pickle."""

    def __init__(self, nodes: dict[str, list[Base]] | None = None, is_whole: bool = True) -> None:
        self._nodes, self._is_whole = nodes or {}, is_whole
        self._weight = sum(map(_weight, self._nodes.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        latest, weight = [], 0
        with _lock:
            for path in reversed(self._nodes):
                if (weight := weight + _weight(self._nodes[path])) > _MOST_PICKLED:
                    break
                latest.append((path, self._nodes[path]))
            return Memory, (dict(latest[::-1]), self._is_whole and len(latest) == len(self._nodes))

    def add(self, path: str, base: Base) -> None:
        with _lock:
            before = self._nodes.pop(path, [])
            versions = [*(other for other in before if other != base), base]
            self._nodes[path] = versions[-_MOST_VERSIONS:]
            self._weight += _weight(self._nodes[path]) - _weight(before)
            self._is_whole &= len(versions) <= _MOST_VERSIONS and self._weight <= _MOST_KEPT
            while self._weight > _MOST_KEPT and len(self._nodes) > 1:
                self._weight -= _weight(self._nodes.pop(next(iter(self._nodes))))

    def latest(self, path: str, shape: list[int] | None, attributes: Prints) -> Base | None:
        """The base of a handle that has just been opened."""
        with _lock:
            versions = reversed(self._nodes.get(path, []))
        return next((b for b in versions if (b.shape, b.attributes) == (shape, attributes)), None)

    def match(self, path: str, held: Base, changed: set[int] | None) -> Base | None:
        """The base of a handle that holds `held` after changing these attributes, or all."""

        def misfit(base: Base) -> int:
            differing = merging.differing(base.attributes, held.attributes)
            return 0 if changed is None else len(differing - changed)

        with _lock:
            versions = self._nodes.get(path, [])
        alike = (b for b in reversed(versions) if (b.layout, b.shape) == (held.layout, held.shape))
        best = min(alike, key=misfit, default=None)
        # A misfit is a value that was changed in place, unless the right base has been forgotten.
        return best if best and (self._is_whole or not misfit(best)) else None


def _weight(versions: list[Base]) -> int:
    return sum(4 + len(base.attributes) for base in versions)
