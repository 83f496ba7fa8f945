"""A node as searching and browsing give it."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from zarrbase.formats import keys
from zarrbase.values.typed import Attributes


@dataclass(frozen=True)
class Node:
    """An array, a group or a bare folder, as it was when it was found.

    A part that it lacks, such as a group's shape, is None. `json` is the API's own item.
    """

    json: dict[str, Any] = field(hash=False)

    def __repr__(self) -> str:
        structure = f" {self.dtype} {self.shape}" if self.kind == "array" else ""
        return f"<{self.kind} {self.path!r}{structure}>"

    @property
    def path(self) -> str:
        return str(self.json["path"])

    @property
    def name(self) -> str:
        return keys.name_of(self.path)

    @property
    def kind(self) -> str:
        """`array`, `group` or `folder`."""
        return str(self.json["kind"])

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """The attributes that were asked for, with their types."""
        plain = self.json["attributes"]
        return Attributes(plain, self.json["types"]).values()

    @property
    def format(self) -> int | None:
        return self.json.get("format")

    @property
    def dtype(self) -> str | None:
        """The data type's Zarr v3 name, also for a v2 array."""
        return self.json.get("dtype")

    @property
    def shape(self) -> tuple[int, ...] | None:
        return self._tuple("shape")

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of a stored chunk, which is a shard if the array has them."""
        return self._tuple("chunks")

    @property
    def dims(self) -> tuple[str | None, ...] | None:
        return self._tuple("dims")

    @property
    def codecs(self) -> tuple[str, ...] | None:
        return self._tuple("codecs")

    @property
    def modified(self) -> datetime | None:
        """When its metadata was last written."""
        text = self.json.get("modified")
        return datetime.fromisoformat(text) if text else None

    @property
    def author(self) -> str | None:
        return self.json.get("author")

    def _tuple(self, name: str) -> tuple[Any, ...] | None:
        items = self.json.get(name)
        return None if items is None else tuple(items)
