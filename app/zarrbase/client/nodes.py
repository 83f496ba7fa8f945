"""`Node`, the description of an array, group or folder that searching and browsing return."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np

from zarrbase.client.notebooks import tables
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.errors import NoNodeError
from zarrbase.formats import keys, labels, urls
from zarrbase.values.typed import Attributes

_COLUMNS = 4


@dataclass(frozen=True)
class Node:
    """A description of an array, a group or a plain folder, as it was when it was found.

    `Catalog.search`, `Catalog.ls` and `Catalog.node` return these. To read the data, call `open`. A
    property that does not apply, such as a group's `shape`, is None. `json` is the item as the HTTP
    API sent it.
    """

    json: dict[str, Any] = field(hash=False)
    _endpoint: Endpoint = field(compare=False)

    def __repr__(self) -> str:
        structure = f" {self.dtype} {self.shape}" if self.kind == "array" else ""
        return f"<{self.kind} {self.path!r}{structure}>"

    def _table(self) -> tables.Table:
        layout = f"{self.kind} {self.path or '/'}  {structure_of(self)}".rstrip()
        changed = f", changed {tables.local_time(self.modified)} by {self.author}" * bool(
            self.author
        )
        return tables.of_attributes(layout + changed, self.attrs)

    _repr_html_, _repr_pretty_ = tables.methods(_table)

    @property
    def url(self) -> str:
        """The node's `zarrbase://` URL, which zarr, xarray and other libraries can open."""
        return urls.url_of(self._endpoint.url, self.path, None, self._endpoint.branch)

    @property
    def path(self) -> str:
        """The path from the catalog's root, such as `"xrd/run1"`. The root's own is `""`."""
        return str(self.json["path"])

    @property
    def name(self) -> str:
        """The last part of the path, such as `"run1"`."""
        return keys.name_of(self.path)

    @property
    def kind(self) -> str:
        """`"array"`, `"group"`, or `"folder"` for a folder with no Zarr metadata of its own."""
        return str(self.json["kind"])

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """The attributes that were fetched with the node, with their types.

        This is a plain dict, so changing it stores nothing. Use `Catalog.attrs` to edit.
        """
        plain = self.json["attributes"]
        return Attributes(plain, self.json["types"]).values()

    @property
    def format(self) -> int | None:
        """The Zarr format, 2 or 3."""
        return self.json.get("format")

    @property
    def dtype(self) -> str | None:
        """The Zarr v3 name of an array's data type, such as `"float32"`, also for a v2 array."""
        return self.json.get("dtype")

    @property
    def shape(self) -> tuple[int, ...] | None:
        """An array's length along each dimension."""
        return self._tuple("shape")

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of an array's stored chunks. For a sharded array, that is a shard's shape."""
        return self._tuple("chunks")

    @property
    def dims(self) -> tuple[str | None, ...] | None:
        """The names of an array's dimensions. Zarr v2 takes them from `_ARRAY_DIMENSIONS`."""
        return self._tuple("dims")

    @property
    def codecs(self) -> tuple[str, ...] | None:
        """The names of an array's codecs, including those inside shards.

        For Zarr v2, these are the filters and the compressor.
        """
        return self._tuple("codecs")

    @property
    def modified(self) -> datetime | None:
        """When the node's metadata was last written. Writing chunks does not count."""
        text = self.json.get("modified")
        return datetime.fromisoformat(text) if text else None

    @property
    def author(self) -> str | None:
        """The user who last wrote the node's metadata."""
        return self.json.get("author")

    @cached_property
    def fields(self) -> dict[str, list[Any]]:
        """The distinct values, in order, of each field such as `@coords.time` that `attrs=` named.

        Those are `@size`, `@nbytes` and the derived fields. A dataset has those of all its nodes.
        """
        found = self.json.get("fields", {}).items()
        return {name: [value_of(v["value"], v["type"]) for v in values] for name, values in found}

    def open(self, mode: Literal["r", "r+"] = "r") -> Any:
        """Return the `zarr.Array` or the `zarr.Group`. Pass `"r+"` to write to it.

        Raises `NotFoundError` for a plain folder.
        """
        import zarr

        from zarrbase.client.store.store import Store

        if self.kind == "folder":
            raise NoNodeError(f"{self.path or '/'} is a plain folder, not an array or a group")
        store = Store.at(self._endpoint, self.path, read_only=mode == "r")
        opener = zarr.open_array if self.kind == "array" else zarr.open_group
        return opener(store, mode=mode, zarr_format=2 if self.format == 2 else 3)

    def _tuple(self, name: str) -> tuple[Any, ...] | None:
        items = self.json.get(name)
        return None if items is None else tuple(items)


def structure_of(node: Node) -> str:
    """Describe an array's data type and dimensions."""
    if node.shape is None:
        return ""
    return f"{node.dtype} ({', '.join(labels.extents(node.shape, node.dims))})"


def table_of(title: str, nodes: list[Node], has_more: bool) -> tables.Table:
    """List nodes, with the attributes that most of them have."""
    counts = Counter(name for node in nodes for name in node.json["attributes"])
    names = [name for name, _ in counts.most_common(_COLUMNS)]
    rows = [
        [
            n.path or "/",
            n.kind,
            structure_of(n),
            *(tables.brief(n.attrs[a]) if a in n.attrs else "" for a in names),
        ]
        for n in nodes
    ]
    return tables.Table(title, ["path", "kind", "structure", *names], rows, has_more)


def value_of(plain: Any, kind: str) -> Any:
    """Decode a value from the index. A time, or a number that JSON cannot hold, arrives as text."""
    if not isinstance(plain, str) or kind == "text":
        return plain
    if kind == "number":
        return float(plain)
    whole, _, decimals = plain.removesuffix("Z").partition(".")
    # numpy wraps around silently, so decimals are dropped until the instant fits their unit.
    for length in range(-(-len(decimals) // 3) * 3, 0, -3):
        text = f"{whole}.{decimals.ljust(length, '0')[:length]}"
        with suppress(OverflowError):
            if str(instant := np.datetime64(text)) == text:
                return instant
    return np.datetime64(whole.removesuffix("T00:00:00"))
