"""Parses the HTTP headers that select part of a value (Range) or set a condition on its ETag."""

import re
from dataclasses import dataclass

from zarrbase.errors import RangeError

MOST_RANGES = 1000
_RANGE = re.compile(r"([0-9]{1,30})-([0-9]{0,30})|-([0-9]{1,30})")
_ETAG = re.compile(r'\*|(?:W/)?"[^"]*"')


def clamp(start: int, stop: int | None, size: int) -> range:
    """Return the positions that the Python slice `[start:stop]` takes from `size` bytes."""
    first, last, _ = slice(start, stop).indices(size)
    return range(first, max(first, last))


def parse_range_header(header: str, size: int, key: str) -> list[range] | None:
    """Return the ranges that a Range header asks for, or None where RFC 9110 says to ignore it.

    Raises RangeError if they are all outside the value.
    """
    unit, _, specs = header.partition("=")
    matches = [_RANGE.fullmatch(spec.strip()) for spec in specs.split(",") if spec.strip()]
    if unit.strip().lower() != "bytes" or not 0 < len(matches) <= MOST_RANGES:
        return None
    spans = []
    for match in matches:
        if match is None or (match[2] and int(match[2]) < int(match[1])):
            return None
        if match[3]:
            spans.append(range(max(size - int(match[3]), 0), size))
        else:
            spans.append(clamp(int(match[1]), int(match[2]) + 1 if match[2] else None, size))
    if not any(spans):
        raise RangeError(f"{key} has {size} bytes, so {header!r} selects nothing")
    # Overlapping ranges could make a reply larger than the value, so the whole value is sent then.
    return [span for span in spans if span] if sum(map(len, spans)) <= size else None


@dataclass(frozen=True, slots=True)
class Precondition:
    """The If-Match and If-None-Match headers. An ETag of None stands for an absent value."""

    if_match: str | None = None
    if_none_match: str | None = None

    def fails_match(self, etag: str | None) -> bool:
        if self.if_match is None:
            return False
        return etag is None or {"*", etag}.isdisjoint(_ETAG.findall(self.if_match))

    def fails_none_match(self, etag: str | None) -> bool:
        if self.if_none_match is None or etag is None:
            return False
        return not {"*", etag, f"W/{etag}"}.isdisjoint(_ETAG.findall(self.if_none_match))
