"""Formats sizes, counts and shapes for people to read, in the commands and the web pages."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def shown(value: Any) -> str:
    """Format a value on one line, escaping control characters that a terminal would obey."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def aligned(rows: Iterable[Sequence[Any]]) -> list[str]:
    """Return the lines of a table, with its columns aligned and no cell cut."""
    from rich.cells import cell_len

    lines = [list(map(shown, row)) for row in rows]
    widths = [min(max(map(cell_len, column)), 80) for column in zip(*lines, strict=True)]
    return [
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(line, widths, strict=True)).rstrip()
        for line in lines
    ]


def type_name(value: object) -> str:
    dtype, shape = getattr(value, "dtype", None), getattr(value, "shape", ())
    return type(value).__name__ if dtype is None else f"{dtype}{list(shape) if shape else ''}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def size_text(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)


def extents(shape: Sequence[int], dims: Sequence[str | None] | None) -> list[str]:
    """Return each dimension's size as text, preceded by its name if it has one."""
    names = dims if dims and len(dims) == len(shape) else [None] * len(shape)
    return [f"{dim}: {size}" if dim else str(size) for dim, size in zip(names, shape, strict=True)]


def regions(found: Sequence[Sequence[Sequence[int]]], most: int = 10) -> str:
    """Format regions, given as a start and a stop for each dimension, in numpy's notation."""
    texts = [f"[{', '.join(f'{a}:{b}' for a, b in region) or '()'}]" for region in found[:most]]
    return ", ".join(texts) + (f" and {len(found) - most:,} more" if len(found) > most else "")


def digits_between(low: float, high: float) -> int:
    """Return how many significant digits show how far apart two numbers are."""
    share = abs(high / 2 - low / 2) / max(abs(low), abs(high), 1e-300)
    return min(max(5, 3 - math.floor(math.log10(share or 1))), 17)


def apart(low: float, high: float) -> tuple[str, str]:
    """Format two numbers with enough digits to show how far apart they are."""
    digits = digits_between(low, high)
    texts = (
        f"{n:.0f}" if 1e4 < abs(n) < 1e12 and n == int(n) else f"{n:.{digits}g}"
        for n in (low, high)
    )
    return next(texts), next(texts)
