"""Converts between the position of a chunk in its array and the chunk's key."""

import re
from dataclasses import dataclass
from functools import cached_property

from zarrbase.formats import keys
from zarrbase.formats.metadata.documents import Document


@dataclass(frozen=True)
class Layout:
    """An array's chunk key encoding. Names are relative to the array, such as `c/0/1` or `0.1`."""

    prefix: str
    separator: str
    dimensions: int

    @staticmethod
    def of(array: Document) -> Layout | None:
        """Return the array's layout, or None if its encoding is malformed or is an extension."""
        content = array.content
        try:
            if keys.name_of(array.key) == keys.ZARRAY:
                prefix, separator = "", content.get("dimension_separator") or "."
            else:
                encoding = content["chunk_key_encoding"]
                prefix, default = {"default": ("c", "/"), "v2": ("", ".")}[encoding["name"]]
                separator = encoding.get("configuration", {}).get("separator", default)
            dimensions = len(content["shape"])
        except TypeError, KeyError, AttributeError:
            return None
        return Layout(prefix, separator, dimensions) if separator in (".", "/") else None

    @property
    def alternative(self) -> Layout:
        """The same layout with the other separator."""
        return Layout(self.prefix, "." if self.separator == "/" else "/", self.dimensions)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        parts = [self.prefix] * bool(self.prefix) + ["(?:0|[1-9][0-9]*)"] * self.dimensions
        return re.compile(re.escape(self.separator).join(parts) or "0")

    def name(self, position: tuple[int, ...]) -> str:
        return self.separator.join([*filter(None, [self.prefix]), *map(str, position)]) or "0"

    def position(self, name: str) -> tuple[int, ...]:
        parts = name.split(self.separator)[bool(self.prefix) :]
        return tuple(map(int, parts[: self.dimensions]))
