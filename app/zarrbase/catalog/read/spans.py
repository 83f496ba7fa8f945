"""Merges overlapping spans of keys or of revisions."""

from collections.abc import Iterable


def merge_spans[T: (int, str)](spans: Iterable[tuple[T, T]]) -> list[tuple[T, T]]:
    """Return the spans in order, with those that overlap or touch joined into one."""
    merged: list[tuple[T, T]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
