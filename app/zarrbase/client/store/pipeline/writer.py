"""Writes a selection in batches. Each is encoded while earlier ones are being stored.

A partly written chunk is read, changed, and stored on the condition that nobody has written it
since the read. If somebody has, those steps are repeated, so writers of different cells all
succeed.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from zarr.core.buffer import NDBuffer

from zarrbase.client.store import write_order
from zarrbase.client.store.pipeline import geometry, selection_batches
from zarrbase.client.store.pipeline.access import ChunkAccess
from zarrbase.client.store.pipeline.codecs import Codecs
from zarrbase.client.store.pipeline.geometry import Grid
from zarrbase.client.store.pipeline.slots import Item, Slot
from zarrbase.client.store.write_order import PendingWrite, WriteOrder
from zarrbase.client.transport import retries
from zarrbase.client.transport.batches import Fetched
from zarrbase.formats import keys
from zarrbase.formats.wire import guards
from zarrbase.formats.wire.batch import Guard

# If a chunk is refused this many times and still reads the same, a wrapper's cache is outdated.
_MAX_IDLE_ATTEMPTS = 8


@dataclass(slots=True)
class Piece:
    """One chunk's share of an assignment of `value`. With `fields`, only those are written."""

    item: Item
    value: NDBuffer
    drop_axes: tuple[int, ...]
    weight: int
    fields: list[str] | None = None
    must_read: bool = False

    @property
    def key(self) -> str:
        return str(self.item[0].path)


@dataclass(frozen=True, slots=True)
class Writer:
    """Stores chunks of the array at `path`. `guard` has what all the chunks' guards share."""

    access: ChunkAccess
    codecs: Codecs
    grid: Grid
    path: str
    guard: Guard

    async def store(self, pieces: Sequence[Piece]) -> None:
        """Store the pieces durably. Raises ConflictError if the array has gone or shrunk."""
        last, idle = None, 0
        for attempt in count():
            await retries.pause(attempt)
            found = await self._read(pieces)
            conditions = [self._guard(*each) for each in zip(pieces, found, strict=True)]
            idle, last = (idle + 1 if conditions == last else 0), conditions
            if idle >= _MAX_IDLE_ATTEMPTS:
                raise guards.stale_chunk(pieces[0].key, keys.parent_of(self.guard.node))
            slots = await self._encode(pieces, found)
            changes = zip(pieces, slots, conditions, strict=True)
            stored = await self.access.write([(p.key, s.value, guard) for p, s, guard in changes])
            pieces = [
                self._for_retry(p) for p, done in zip(pieces, stored, strict=True) if not done
            ]
            if not pieces:
                return
            if attempt and len(pieces) > 1:
                # As one batch, they would all fail whenever any one of them conflicts.
                await selection_batches.run_all([partial(self.store, [piece]) for piece in pieces])
                return

    async def _read(self, pieces: Sequence[Piece]) -> list[Fetched | None]:
        wanted = [(piece.key, ()) for piece in pieces if piece.must_read]
        found = iter(await self.access.read(wanted) if wanted else ())
        return [next(found) if piece.must_read else None for piece in pieces]

    async def _encode(self, pieces: Sequence[Piece], found: list[Fetched | None]) -> list[Slot]:
        slots, work = list(map(Slot, found)), []
        for piece, slot in zip(pieces, slots, strict=True):
            _, spec, within, outer, is_complete = piece.item
            item = slot, spec, within, outer, is_complete and not piece.must_read
            if self.access.is_blanking and slot.is_absent:
                continue
            if piece.fields is not None:
                await self._refresh_other_fields(piece, item)
            work.append((item, piece.value, piece.drop_axes))
        await self.codecs.encode(work, sum(piece.weight for piece in pieces))
        return slots

    async def _refresh_other_fields(self, piece: Piece, item: Item) -> None:
        """Reload the fields that were not assigned, since zarr's copy of them may be outdated."""
        records, outer = piece.value.as_ndarray_like(), item[3]
        assigned = {name: records[name][outer].copy() for name in piece.fields or ()}  # type: ignore[index]
        await self.codecs.decode([item], piece.value, piece.drop_axes, piece.weight)
        for name, values in assigned.items():
            records[name][outer] = values  # type: ignore[index]

    def _guard(self, piece: Piece, fetched: Fetched | None) -> Guard:
        _, spec, selection, _, _ = piece.item
        shared = self.guard.node, self.guard.identity, self.guard.call
        reach, grid = self.grid.reach(piece.key[len(self.path) :], selection), self.guard.grid
        if piece.must_read:
            seen = fetched.found.checksum if fetched else None
            return Guard(*shared, seen, fetched is None, None, reach, grid)
        if geometry.is_whole(piece.item):
            return Guard(*shared, reach=reach, grid=grid)
        # The array ends inside this chunk. If it has grown since, other writers' cells lie beyond.
        return Guard(
            *shared, ends=geometry.ends_inside(spec, selection, reach), reach=reach, grid=grid
        )

    @staticmethod
    def _for_retry(piece: Piece) -> Piece:
        is_blind = not piece.must_read and geometry.is_whole(piece.item)
        return piece if is_blind else replace(piece, must_read=True)


class Assignment:
    """The batches of one assignment, each with its place in this process's write order."""

    def __init__(self, order: WriteOrder, root: str, pieces: Sequence[Piece]) -> None:
        self._batches: list[tuple[Sequence[Piece], set[PendingWrite], PendingWrite]] = []
        self._running: set[PendingWrite] = set()
        prefix, loop = keys.prefix_of(root), asyncio.get_running_loop()
        # Chunks that must be read may have to wait or retry, so they get their own batches.
        for must_read in (False, True):
            alike = [piece for piece in pieces if piece.must_read == must_read]
            weights = [piece.weight for piece in alike]
            for some, _ in selection_batches.split(alike, weights):
                written = [prefix + piece.key for piece in some]
                self._batches.append((some, order.before(written), loop.create_future()))
                order.add(written, self._batches[-1][2])

    async def store(self, writer: Awaitable[Writer]) -> None:
        """Store the batches. If cancelled, running ones hold up later writes until they end."""
        try:
            ready = await writer
            await selection_batches.run_all(
                [partial(self._store, ready, *each) for each in self._batches]
            )
        finally:
            for _, earlier, future in self._batches:
                if future not in self._running:
                    # Later writes must still wait for the earlier ones.
                    write_order.end_after(earlier, future)

    async def _store(
        self,
        writer: Writer,
        pieces: Sequence[Piece],
        earlier: set[PendingWrite],
        future: PendingWrite,
    ) -> None:
        await write_order.after(earlier)
        self._running.add(future)
        storing = asyncio.ensure_future(writer.store(pieces))
        storing.add_done_callback(
            lambda done: future.set_result(done.cancelled() or done.exception())
        )
        await asyncio.shield(storing)
