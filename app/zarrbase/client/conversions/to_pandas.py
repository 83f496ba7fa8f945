"""Turns the nodes that a search has found into a pandas DataFrame."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from zarrbase.client.nodes import Node
from zarrbase.query import fields, result_fields

OUTLINE = "path", "kind", "dtype", "shape", "dims", "modified", "author"


def frame_of(nodes: Iterable[Node], wanted: Sequence[str] | None) -> Any:
    """Return a row for each node. `wanted` names fields, and None means every attribute."""
    found = list(nodes)
    columns = {name: _column([getattr(node, name) for node in found]) for name in OUTLINE}
    rows = [dict(_flattened("", n.attrs) if wanted is None else _picked(n, wanted)) for n in found]
    for name in dict.fromkeys(wanted or (name for row in rows for name in row)):
        title = f"attrs.{name}" if name in OUTLINE else name
        columns[title] = _column([row.get(name) for row in rows])
    return pd.DataFrame(columns)


def _flattened(parent: str, members: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in members.items():
        key = fields.key_of(parent, name) if parent or "." in name else name
        yield from _flattened(key, value) if isinstance(value, dict) and value else [(key, value)]


def _picked(node: Node, wanted: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for name in wanted:
        if name in node.fields:
            values = node.fields[name]
            yield name, values if len(values) > 1 else next(iter(values), None)
        else:
            yield name, result_fields.pick_typed(node.json, node.attrs, name)


def _column(values: list[Any]) -> Any:
    """Return values with the narrowest type that holds them all unchanged. None is missing."""
    present = [value for value in values if value is not None]
    kinds = {type(value) for value in present}
    if kinds and all(issubclass(kind, date | np.datetime64) for kind in kinds):
        with suppress(ValueError, TypeError):
            is_zoned = any(getattr(value, "tzinfo", None) for value in present)
            return pd.Series(pd.to_datetime(values, utc=is_zoned))
    numbers = all(issubclass(k, int | float | np.integer | np.floating) for k in kinds)
    if kinds and numbers and not kinds & {bool, np.timedelta64}:
        dtype = np.result_type(
            *(np.asarray(value).dtype for value in {type(v): v for v in present}.values())
        )
        with suppress(OverflowError, TypeError):
            if dtype.kind == "f" and all(dtype.type(v).item() == v or v != v for v in present):
                return pd.Series([np.nan if v is None else v for v in values], dtype=dtype)
            if dtype.kind in "iu":
                nullable = dtype.name.replace("uint", "UInt").replace("int", "Int")
                return pd.Series(values, dtype=dtype if len(present) == len(values) else nullable)
        return pd.Series(values, dtype=object)
    if kinds and kinds <= {bool, np.bool_}:
        return pd.Series(values, dtype=bool if len(present) == len(values) else "boolean")
    return pd.Series(values, dtype=None if len(kinds) == 1 else object)
