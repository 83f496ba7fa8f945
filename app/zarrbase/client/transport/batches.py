"""Reads and writes the values of keys through the server's batch API."""

import asyncio
from collections.abc import Buffer, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt
from cachetools import LRUCache

from zarrbase import limits
from zarrbase.client.transport import http, presigned
from zarrbase.client.transport.batcher import Batcher, QueuedCall
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.client.transport.event_loops import PerLoop
from zarrbase.client.transport.streams import Stream
from zarrbase.errors import ConflictError, InvalidError, UploadError, ZarrbaseError
from zarrbase.formats import keys
from zarrbase.formats.wire import batch


class Fetched:
    """The bytes that were read, with what the server `found` out about the whole value.

    The bytes stay in the `pieces` in which they arrived until `data` is used. That saves one copy
    of a large chunk, and moves the remaining copy off the event loop.
    """

    __slots__ = ("_data", "found", "pieces")

    def __init__(self, found: batch.Found, data: npt.NDArray[np.uint8] | list[memoryview]) -> None:
        self.found = found
        self.pieces = data if isinstance(data, list) else [data.data]
        self._data = None if isinstance(data, list) else data

    @property
    def data(self) -> npt.NDArray[np.uint8]:
        if self._data is None:
            self._data = np.empty(sum(map(len, self.pieces)), np.uint8)
            self.copy_to(self._data)
            self.pieces = [self._data.data]
        return self._data

    def copy_to(self, target: npt.NDArray[np.uint8]) -> None:
        start = 0
        for piece in self.pieces:
            target[start : start + len(piece)] = piece
            start += len(piece)


@dataclass(frozen=True, slots=True)
class Put:
    """A write, with its bytes."""

    write: batch.Write
    data: memoryview

    @staticmethod
    def of(
        key: str,
        action: batch.Action,
        data: Buffer,
        types: str | None = None,
        guard: batch.Guard | None = None,
    ) -> Put:
        try:
            view = memoryview(data)
        except TypeError, ValueError:
            raise InvalidError(f"{key} takes bytes, not {type(data).__name__}") from None
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        return Put(batch.Write(key, action, len(view), None, guard, types), view)

    def but(self, **members: Any) -> Put:
        """Return a Put of the same bytes, with these members of its `write` replaced."""
        return Put(msgspec.structs.replace(self.write, **members), self.data)


class GoneError(ConflictError):
    """The array being read is no longer at its path, or no longer holds the selection.

    If `as_of` is set, the array can still be read at that revision.
    """

    def __init__(self, gone: batch.Gone) -> None:
        self.path, self.as_of = keys.parent_of(gone.array.node), gone.as_of
        fate = (
            "resized" if gone.is_resized else "replaced" if gone.is_replaced else "deleted or moved"
        )
        super().__init__(
            f"the array {self.path or '/'} has been {fate} since it was opened; see "
            "its history. To read through such changes, open it with as_of=lab.revision()"
        )

    def conflict(self) -> ConflictError:
        """Return the plain ConflictError that the user sees."""
        error = ConflictError(str(self))
        error.path = self.path
        return error


# Joining pieces doubles memory, so a longer value is read straight into one buffer.
_MAX_PIECES_BYTES = 16 * limits.MIB

type _Reads = tuple[Sequence[batch.Read], batch.Array | None]
type _ReadCall = QueuedCall[_Reads, list[Fetched | None]]

# Shared by all Stores, since each Dask task has a Store of its own.
_batchers = PerLoop(lambda: LRUCache[tuple[Endpoint, batch.View | None], Batcher[Any, Any]](256))


def read(
    endpoint: Endpoint,
    view: batch.View,
    items: Sequence[batch.Read],
    array: batch.Array | None = None,
) -> asyncio.Future[list[Fetched | None]]:
    """Read the items atomically. A result is None only if the server says that its key is absent.

    Raises GoneError if `array` was not there when they were read.
    """
    size = sum(len(item.key) + 8 * len(item.entries or ()) for item in items)
    return _batcher(endpoint, view).submit((items, array), size, len(items))


def write(endpoint: Endpoint, puts: Sequence[Put]) -> asyncio.Future[dict[str, int]]:
    """Queue the writes for `send`, in one request with any others made at about the same time."""
    return _batcher(endpoint, None).submit(puts, sum(len(put.data) for put in puts), len(puts))


async def send(
    endpoint: Endpoint, puts: Sequence[Put], stream: Stream | None = None
) -> dict[str, int]:
    """Write atomically and durably, and return the identities of the joined nodes by path.

    A node is joined if a write set out to create it and found it there. The last write's bytes may
    come from `stream`.
    """
    key, large = http.new_key(), [n for n, put in enumerate(puts) if _is_large(put.write)]
    if large and presigned.is_usable(endpoint):
        last = stream if large[-1] == len(puts) - 1 else None
        values = [Stream.of(puts[n].data) for n in large]
        values[-1] = last or values[-1]
        if uploads := await presigned.upload(endpoint, values):
            named = list(puts)
            for n, upload in zip(large, uploads, strict=True):
                named[n] = Put(puts[n].but(upload=upload).write, memoryview(b""))
            try:
                return await _send(endpoint, named, None if last else stream, key)
            except UploadError:
                # This also happens after a lost reply. The idempotency key then prevents a second
                # write.
                presigned.pause(endpoint)
    return await _send(endpoint, puts, stream, key)


def _is_large(write: batch.Write) -> bool:
    is_in_range = limits.DIRECT_BYTES <= write.size <= limits.MOST_DIRECT_BYTES
    return is_in_range and not keys.is_metadata_key(write.key)


async def _send(
    endpoint: Endpoint, puts: Sequence[Put], stream: Stream | None, key: str
) -> dict[str, int]:
    header = batch.frame(batch.WriteRequest([put.write for put in puts]))
    body: list[Buffer] = [header, *(put.data for put in puts)]
    request = http.Request(
        "POST", "/batch/write", {}, body, stream, batch.MEDIA_TYPE, writes=True, idempotency_key=key
    )
    return batch.parse(await http.call(endpoint, request, http.Body.whole), batch.WriteReply).joined


def _batcher(endpoint: Endpoint, view: batch.View | None) -> Batcher[Any, Any]:
    batchers = _batchers.get()
    if (found := batchers.get((endpoint, view))) is None:
        deliver = partial(_send_reads, endpoint, view) if view else partial(_send_writes, endpoint)
        found = batchers[endpoint, view] = Batcher[Any, Any](deliver)
    return found


async def _send_writes(
    endpoint: Endpoint, calls: Sequence[QueuedCall[Sequence[Put], dict[str, int]]]
) -> None:
    joined = await send(endpoint, [put for call in calls for put in call.argument])
    for call in calls:
        call.answer(joined)


async def _send_reads(
    endpoint: Endpoint, view: batch.View, calls: Sequence[_ReadCall], may_go_direct: bool = True
) -> None:
    in_bucket: list[tuple[_ReadCall, list[Fetched | None]]] = []

    async def receive(body: http.Body) -> None:
        header = await body.exactly(await _segment_length(body))
        reply = batch.parse(bytes(header), batch.ReadReply)
        if len(reply.values) != len(reads):
            raise ZarrbaseError(f"{endpoint.url} answered only a part of a batch")
        values, gone = iter(reply.values), {each.array: each for each in reply.gone}
        in_bucket.clear()
        for call in calls:
            items, array = call.argument
            found = [
                Fetched(value, await _receive(body, value.length)) if value else None
                for value in islice(values, len(items))
            ]
            if array in gone:
                call.fail(GoneError(gone[array]))
            elif any(each and each.found.direct for each in found):
                in_bucket.append((call, found))
            else:
                call.answer(found)
        await body.whole()  # Only a reply read to its end leaves the connection open.

    reads = [item for call in calls for item in call.argument[0]]
    arrays = list({array for call in calls if (array := call.argument[1])})
    asked = batch.ReadRequest(reads, view, may_go_direct and presigned.is_usable(endpoint), arrays)
    request = http.Request(
        "POST", "/batch/read", body=[msgspec.json.encode(asked)], accept=batch.MEDIA_TYPE
    )
    await http.call(endpoint, request, receive)
    if in_bucket:
        await asyncio.gather(*(_download(endpoint, *each) for each in in_bucket))
        if left := [call for call, _ in in_bucket if not call.future.done()]:
            await _send_reads(endpoint, view, left, False)


async def _download(endpoint: Endpoint, call: _ReadCall, found: list[Fetched | None]) -> None:
    """Fetch the call's presigned values from the bucket, and answer it if they all arrive."""

    async def download(number: int, sent: Fetched, at: batch.Direct) -> bool:
        if (data := await presigned.download(endpoint, at, sent.found.size)) is not None:
            # The server has sent a shard's index itself.
            whole = np.concatenate([sent.data, data]) if len(sent.data) else data
            found[number] = Fetched(sent.found, whole)
        return data is not None

    values = ((number, each, each.found.direct) for number, each in enumerate(found) if each)
    if all(await asyncio.gather(*(download(n, sent, at) for n, sent, at in values if at))):
        call.answer(found)


async def _receive(body: http.Body, length: int) -> npt.NDArray[np.uint8] | list[memoryview]:
    if length > _MAX_PIECES_BYTES:
        data = np.empty(length, np.uint8)
        rest = data.data
        while rest:
            count = await _segment_length(body)
            await body.into(rest[:count])
            rest = rest[count:]
        return data
    pieces: list[memoryview] = []
    while length > 0:
        length -= (count := await _segment_length(body))
        pieces += await body.pieces(count)
    return pieces


async def _segment_length(body: http.Body) -> int:
    (length,) = batch.LENGTH.unpack(await body.exactly(batch.LENGTH.size))
    if length < 0:
        raise ZarrbaseError.from_json(bytes(await body.exactly(-length)))
    return int(length)
