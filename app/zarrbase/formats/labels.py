"""Short texts for people, which the commands and the pages share."""

from collections.abc import Sequence


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def size_text(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)


def extents(shape: Sequence[int], dims: Sequence[str | None] | None) -> list[str]:
    """Each dimension's size, after its name if it has one."""
    names = dims if dims and len(dims) == len(shape) else [None] * len(shape)
    return [f"{dim}: {size}" if dim else str(size) for dim, size in zip(names, shape, strict=True)]
