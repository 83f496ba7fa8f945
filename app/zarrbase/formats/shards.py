"""Reads a shard's index in its usual encoding: an offset and a length for each inner chunk."""

import struct
from collections.abc import Iterable

ENTRY = struct.Struct("<QQ")


def spans_of(index: bytes, entries: Iterable[int], size: int) -> list[range]:
    """Return the byte ranges that these index entries point to, sorted and merged.

    An entry that is outside the index or points outside the shard is skipped. That includes the
    entry of an absent chunk.
    """
    count, spans = len(index) // ENTRY.size, list[range]()
    found = (ENTRY.unpack_from(index, n * ENTRY.size) for n in set(entries) if n < count)
    for start, length in sorted(found):
        if length and (stop := start + length) <= size:
            if spans and start <= spans[-1].stop:
                spans[-1] = range(spans[-1].start, max(spans[-1].stop, stop))
            else:
                spans.append(range(start, stop))
    return spans
