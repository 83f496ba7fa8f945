"""Passes the calls of zarr's `FsspecStore` on to a zarrbase Store, which keeps its guarantees.

Given a URL, zarr always makes an `FsspecStore`. Each gets a Store of its own, and from then on is a
wrapper of that Store, whose codec pipeline moves the chunks.
"""

from collections.abc import Buffer
from typing import Any

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype

from zarrbase.client.store.callers import FsspecCall
from zarrbase.client.store.pipeline import registry
from zarrbase.client.store.store import Store
from zarrbase.client.transport import addresses

_CREATING = "set_if_not_exists"  # zarr does this by `exists` and `set`, which is not atomic.


async def get(
    filesystem: Any, call: FsspecCall, path: str, start: int | None, end: int | None
) -> bytes | None:
    store, key = await _locate(filesystem, call, path)
    part: ByteRequest | None = None
    if start is not None:
        suffix = SuffixByteRequest(-start) if start < 0 else OffsetByteRequest(start)
        part = suffix if end is None else RangeByteRequest(start, end)
    found = await store.get(key, None, part)
    return None if found is None else found.to_bytes()


async def exists(filesystem: Any, call: FsspecCall, path: str) -> bool:
    store, key = await _locate(filesystem, call, path)
    return call.outer_method != _CREATING and await store.exists(key)


async def set_value(filesystem: Any, call: FsspecCall, path: str, value: Buffer) -> None:
    store, key = await _locate(filesystem, call, path)
    write = store.set_if_not_exists if call.outer_method == _CREATING else store.set
    await write(key, default_buffer_prototype().buffer.from_bytes(memoryview(value)))


async def delete(filesystem: Any, call: FsspecCall, path: str) -> None:
    store, key = await _locate(filesystem, call, path)
    await (store.delete_dir if call.method == "delete_dir" else store.delete)(key)


async def list_dir(filesystem: Any, call: FsspecCall, path: str) -> list[str]:
    store, key = await _locate(filesystem, call, path)
    if call.outer_method == "is_empty":
        return [] if await store.is_empty(key) else [f"{path}/something"]
    return [f"{path}/{name}" if path else name async for name in store.list_dir(key)]


async def _locate(filesystem: Any, call: FsspecCall, path: str) -> tuple[Store, str]:
    """Return the caller's Store, and the key in it."""
    store: Store = registry.behind_url(call.store)
    if not addresses.is_settled(store.endpoint):
        place = await filesystem.place_of(call.store.path)
        if not addresses.is_settled(store.endpoint):  # Another call may have done it meanwhile.
            store.follow(place.endpoint)
    return store, path.removeprefix(call.store.path.rstrip("/")).strip("/")
