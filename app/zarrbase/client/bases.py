"""What a zarr handle saw when it was opened, which is the base of its first change.

The Store remembers what it gives out, until a blocking call returns the handle and it is handed
over. A handle from zarr's async API is never seen so. In v3 its document carries a receipt that
names the read; in v2, which has no room for one, it takes the latest read that fits it.
"""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xxhash import xxh3_64_hexdigest

from zarrbase import limits
from zarrbase.client import batches
from zarrbase.client.batches import Fetched
from zarrbase.client.endpoint import Endpoint
from zarrbase.errors import ExpiredError, NoMomentError
from zarrbase.formats import batch, documents, keys, merging, nodes
from zarrbase.formats.merging import Prints

_MOST_VERSIONS = 16  # Of one node.
_MOST_BYTES, _MOST_PICKLED_BYTES = 64 * limits.MIB, 64 << 10  # Dask pickles a Store for each task.

_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class State:
    """A node, as fingerprints. `layout` is what no handle can change."""

    layout: int
    shape: list[int] | None
    attributes: Prints


@dataclass
class Base:
    """A node's documents, by the last names of their keys. Most are never looked into."""

    identity: int
    texts: dict[str, bytes]
    holders: int = field(default=0, compare=False)  # Reads that no handle has been seen for.

    @staticmethod
    def read(found: Mapping[str, Fetched | None]) -> "Base | None":
        """From what was fetched, or None if that is no node."""
        given = {n: f for n, f in found.items() if f and f.found.revision is not None}
        makers = [f.found.identity for n, f in given.items() if n != keys.ZATTRS]
        if not makers or makers[0] is None:
            return None
        return Base(makers[0], {name: each.data.tobytes() for name, each in given.items()})

    @property
    def name(self) -> str:
        """That of the document with its structure."""
        return next(n for n in (keys.ZARR_JSON, keys.ZARRAY, keys.ZGROUP) if n in self.texts)

    @cached_property
    def state(self) -> State:
        name, contents = self.name, {n: json.loads(text) for n, text in self.texts.items()}
        structure, holder = contents[name], name if name == keys.ZARR_JSON else keys.ZATTRS
        found = nodes.outline(name, "array" if "shape" in structure else "group", structure, None)
        layout = merging.fingerprint([found.kind, found.dtype, found.chunks, found.codecs])
        attributes = documents.attributes_in(holder, contents.get(holder, {}))
        return State(layout, found.shape, merging.prints_of(attributes))


def with_receipt(data: bytes, found: batch.Found) -> bytes:
    """A v3 document, with a member that zarr will write back."""
    read = f"{found.identity}.{found.revision}.{xxh3_64_hexdigest(data)}"
    receipt = f'{{"must_understand":false,"read":"{read}"}}'
    return data.rstrip()[:-1] + f',"{documents.RECEIPT}":{receipt}}}'.encode()


def receipt_of(metadata: Any) -> list[str] | None:
    """The identity, the revision and the digest of the read that a handle came from."""
    receipt = getattr(metadata, "extra_fields", {}).get(documents.RECEIPT)
    return None if receipt is None else str(receipt["read"]).split(".")


async def redeem(endpoint: Endpoint, key: str, receipt: list[str]) -> Base | None:
    """The node as it was read, unless that has expired or was never published."""
    identity, revision, digest = receipt
    try:
        fetched = await batches.read(endpoint.within("as_of", revision), "live", batch.Read(key))
    except (ExpiredError, NoMomentError):
        return None
    data = fetched.data.tobytes() if fetched else b""
    return (
        Base(int(identity), {keys.ZARR_JSON: data}) if xxh3_64_hexdigest(data) == digest else None
    )


class Memory:
    """The reads whose handles have not been seen. It is bounded, as is its pickle."""

    def __init__(self, nodes: dict[str, list[Base]] | None = None, is_whole: bool = True) -> None:
        self._nodes, self._is_whole = nodes or {}, is_whole
        self._weight = sum(map(_weight, self._nodes.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        latest, weight = [], 0
        with _lock:
            for path in reversed(self._nodes):
                if (weight := weight + _weight(self._nodes[path])) > _MOST_PICKLED_BYTES:
                    break
                latest.append((path, self._nodes[path]))
            return Memory, (dict(latest[::-1]), self._is_whole and len(latest) == len(self._nodes))

    def add(self, path: str, base: Base) -> None:
        with _lock:
            known = self._nodes.get(path, [])
            base = next((other for other in known if other == base), base)
            base.holders += 1
            versions = [*(other for other in known if other is not base), base]
            self._keep(path, versions[-_MOST_VERSIONS:])
            self._is_whole &= len(versions) <= _MOST_VERSIONS and self._weight <= _MOST_BYTES
            while self._weight > _MOST_BYTES and len(self._nodes) > 1:
                self._keep(next(iter(self._nodes)), [])

    def take(self, path: str, metadata: Any) -> Base | None:
        """The base of a handle that has just been opened."""
        with _lock:
            is_v3 = metadata.zarr_format == 3
            known = self._nodes.get(path, [])
            found = [base for base in known if (keys.ZARR_JSON in base.texts) == is_v3]
            if len(found) > 1:
                shape = list(metadata.shape) if hasattr(metadata, "shape") else None
                held = shape, merging.prints_of(metadata.attributes)
                found = [b for b in found if (b.state.shape, b.state.attributes) == held]
            if not found:
                return None
            found[-1].holders -= 1
            self._keep(path, [base for base in known if base.holders > 0])
            return found[-1]

    def match(self, path: str, held: State, changed: set[int] | None) -> Base | None:
        """The base of a handle that holds `held` after changing these attributes, or all."""

        def misfit(base: Base) -> int:
            differing = merging.differing(base.state.attributes, held.attributes)
            return 0 if changed is None else len(differing - changed)

        with _lock:
            versions = reversed(self._nodes.get(path, []))
        alike = (
            b for b in versions if (b.state.layout, b.state.shape) == (held.layout, held.shape)
        )
        best = min(alike, key=misfit, default=None)
        # A misfit is a value that was changed in place, unless the right base has been forgotten.
        return best if best and (self._is_whole or not misfit(best)) else None

    def _keep(self, path: str, versions: list[Base]) -> None:
        self._weight += _weight(versions) - _weight(self._nodes.pop(path, []))
        if versions:
            self._nodes[path] = versions


def _weight(versions: list[Base]) -> int:
    return sum(200 + sum(map(len, base.texts.values())) for base in versions)
