"""Transfers large values straight to and from the server's bucket, by presigned URLs.

After any failure here, the caller goes through the server instead.
"""

import asyncio
import hashlib
import time
from collections.abc import Buffer, Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import numpy.typing as npt

from zarrbase.client.transport import http
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.streams import Stream
from zarrbase.formats import checksums
from zarrbase.formats.wire import batch

_PAUSE_SECONDS = 600
_resumes: dict[str, float] = {}  # When each server's pause ends, by its URL.


def is_usable(endpoint: Endpoint) -> bool:
    return time.monotonic() >= _resumes.get(endpoint.url, 0)


def pause(endpoint: Endpoint) -> None:
    """Stop using presigned URLs for a while: the server has no bucket, or it cannot be reached."""
    _resumes[endpoint.url] = time.monotonic() + _PAUSE_SECONDS


async def download(endpoint: Endpoint, at: batch.Direct, size: int) -> npt.NDArray[np.uint8] | None:
    """Download and verify a range of a value of `size` bytes. Returns None on failure."""
    blocks = checksums.blocks_of(range(at.start, at.stop), size)
    entries = checksums.entries_of(blocks, size)
    data = np.empty(len(blocks) + len(entries), np.uint8)
    content, table = data.data[: len(blocks)], data.data[len(blocks) :]
    is_whole = blocks.stop == entries.start
    targets = (
        {blocks.start: data.data} if is_whole else {blocks.start: content, entries.start: table}
    )
    if not all(await asyncio.gather(*(http.get_presigned(at.url, *t) for t in targets.items()))):
        pause(endpoint)
    elif checksums.matches(content, table, at.checksum):
        return data[at.start - blocks.start : at.stop - blocks.start]
    return None


async def upload(endpoint: Endpoint, values: Sequence[Stream]) -> list[batch.Upload] | None:
    """Upload the values, and return what the server needs to publish them, or None on failure."""
    request = http.Request("POST", "/uploads", {"count": len(values)})
    offered = await http.call(replace(endpoint, scope=(), branch=None), request, http.Body.whole)
    slots = msgspec.json.decode(offered, type=batch.Slots).slots
    sent = await asyncio.gather(*map(_upload, slots, values, strict=False))
    if sent and all(sent):
        return list(filter(None, sent))
    pause(endpoint)
    return None


async def _upload(slot: batch.Slot, value: Stream) -> batch.Upload | None:
    done: list[batch.Upload] = []

    def pieces() -> Iterator[Buffer]:
        checksummer, md5 = checksums.Checksummer(), hashlib.md5(usedforsecurity=False)
        for piece in value.open():
            checksummer.update(memoryview(piece))
            md5.update(piece)
            yield piece
        checksum, table = checksummer.finish()
        md5.update(table)
        done.append(batch.Upload(slot.name, checksum, md5.hexdigest()))
        yield table

    blob = Stream(value.nbytes + checksums.table_bytes(value.nbytes), pieces)
    return done[-1] if await http.put_presigned(slot.url, blob) and done else None
