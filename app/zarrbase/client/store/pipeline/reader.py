"""Reads a selection in batches. Each is one request, and is decoded while later ones arrive."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from zarr.abc.codec import GetResult
from zarr.core.buffer import NDBuffer

from zarrbase.client.store.pipeline import geometry, selection_batches
from zarrbase.client.store.pipeline.access import ChunkAccess, TornReadError
from zarrbase.client.store.pipeline.codecs import Codecs
from zarrbase.client.store.pipeline.slots import Item, Slot

_WHOLE = ()


@dataclass(frozen=True, slots=True)
class Reader:
    access: ChunkAccess
    codecs: Codecs
    out: NDBuffer
    drop_axes: tuple[int, ...]

    async def read(self, items: Sequence[Item]) -> tuple[GetResult, ...]:
        """Fill `out`, and return which chunks were present."""
        parts, weights = self._plan(items)
        results: list[Any] = [None] * len(items)

        async def read_batch(numbers: Sequence[int], weight: int) -> None:
            known = [n for n in numbers if parts[n] is not None]
            others = [n for n in numbers if parts[n] is None]
            found = await self._read_parts([(items[n], parts[n]) for n in known], weight)
            if others:
                found = [*found, *await asyncio.gather(*(self._by_codec(items[n]) for n in others))]
            for number, result in zip(known + others, found, strict=True):
                results[number] = result

        batches = selection_batches.split(range(len(items)), weights)
        await selection_batches.run_all([partial(read_batch, *batch) for batch in batches])
        return tuple(results)

    def _plan(self, items: Sequence[Item]) -> tuple[list[Any], list[int]]:
        """Return the part of each chunk to fetch (None if only its codec knows), and its weight."""
        weights = geometry.for_each_spec(items, selection_batches.weight_of)
        if not self.codecs.pipeline.supports_partial_decode:
            return [_WHOLE] * len(items), weights
        codec, parts = self.codecs.pipeline.array_bytes_codec, list[Any]()
        for number, (_, spec, selection, _, is_complete) in enumerate(items):
            shard = None if is_complete else geometry.shard_part(codec, spec.shape, selection)
            if is_complete or (shard and shard.is_most):
                parts.append(_WHOLE)
            elif shard and self.access.is_direct:
                parts.append((*shard.index, shard.entries))
                elements = len(shard.entries) * prod(codec.chunk_shape)
                weights[number] = selection_batches.weight_of(spec, elements) + shard.index_bytes
            else:
                parts.append(None)
        return parts, weights

    async def _read_parts(
        self, wanted: Sequence[tuple[Item, Any]], weight: int
    ) -> Sequence[GetResult]:
        if not wanted:
            return []
        found = await self.access.read([(item[0].path, part) for item, part in wanted])
        held = [(Slot(each), *item[1:]) for each, (item, _) in zip(found, wanted, strict=True)]
        try:
            return await self.codecs.decode(held, self.out, self.drop_axes, weight)
        except TornReadError:
            return await self._read_parts([(item, _WHOLE) for item, _ in wanted], weight)

    async def _by_codec(self, item: Item) -> GetResult:
        """Let the codec request its own ranges. If the value changes meanwhile, read it whole."""
        try:
            with self.access.calling():
                results: Sequence[GetResult] = await self.codecs.pipeline.read(
                    [item], self.out, self.drop_axes
                )
        except TornReadError:
            results = await self._read_parts([(item, _WHOLE)], selection_batches.weight_of(item[1]))
        return results[0]
