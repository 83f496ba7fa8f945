"""Reads and writes of single keys, which travel in batches."""

import asyncio
from collections.abc import Buffer, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt

from zarrbase.client import http
from zarrbase.client.endpoint import Endpoint
from zarrbase.client.gathering import Call, Gatherer
from zarrbase.client.loops import PerLoop
from zarrbase.errors import ZarrbaseError
from zarrbase.formats import batch


@dataclass(frozen=True, slots=True)
class Fetched:
    """The bytes that were asked for, and what the server says of the whole value."""

    found: batch.Found
    data: npt.NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class _Put:
    write: batch.Write
    data: memoryview


# Shared by all Stores, since each Dask task has a Store of its own.
_gatherers = PerLoop[dict[tuple[Endpoint, batch.View | None], Gatherer[Any, Any]]](dict)


def read(endpoint: Endpoint, view: batch.View, item: batch.Read) -> asyncio.Future[Fetched | None]:
    """The bytes, or None only if the server says that the key is absent."""
    return _gatherer(endpoint, view).submit(item, len(item.key))


def write(endpoint: Endpoint, item: batch.Write, data: memoryview) -> asyncio.Future[None]:
    """Done once the write is durable."""
    return _gatherer(endpoint, None).submit(_Put(item, data), len(data))


def _gatherer(endpoint: Endpoint, view: batch.View | None) -> Gatherer[Any, Any]:
    gatherers = _gatherers.get()
    if (found := gatherers.get((endpoint, view))) is None:
        send = partial(_send_reads, endpoint, view) if view else partial(_send_writes, endpoint)
        found = gatherers[endpoint, view] = Gatherer[Any, Any](send)
    return found


async def _send_writes(endpoint: Endpoint, calls: Sequence[Call[_Put, None]]) -> None:
    header = batch.frame(batch.WriteRequest([call.argument.write for call in calls]))
    body: list[Buffer] = [header, *(call.argument.data for call in calls)]
    request = http.Request(
        "POST", "/batch/write", body=body, content_type=batch.MEDIA_TYPE, writes=True
    )
    await http.call(endpoint, request, http.Body.whole)
    for call in calls:
        call.answer(None)


async def _send_reads(
    endpoint: Endpoint, view: batch.View, calls: Sequence[Call[batch.Read, Fetched | None]]
) -> None:
    async def receive(body: http.Body) -> None:
        header = await body.exactly(await _segment_length(body))
        found = batch.parse(bytes(header), batch.ReadReply).values
        for call, value in zip(calls, found, strict=True):
            call.answer(Fetched(value, await _receive(body, value.length)) if value else None)
        await body.whole()  # Only a reply read to its end leaves the connection open.

    asked = msgspec.json.encode(batch.ReadRequest([call.argument for call in calls], view))
    request = http.Request("POST", "/batch/read", body=[asked], accept=batch.MEDIA_TYPE)
    await http.call(endpoint, request, receive)


async def _receive(body: http.Body, length: int) -> npt.NDArray[np.uint8]:
    data = np.empty(length, np.uint8)
    rest = data.data
    while rest:
        count = await _segment_length(body)
        await body.into(rest[:count])
        rest = rest[count:]
    return data


async def _segment_length(body: http.Body) -> int:
    (length,) = batch.LENGTH.unpack(await body.exactly(batch.LENGTH.size))
    if length < 0:
        raise ZarrbaseError.from_json(bytes(await body.exactly(-length)))
    return int(length)
