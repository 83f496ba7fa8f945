"""Opens the nodes that a search has found as one xarray Dataset, without reading their data."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
import xarray as xr
import zarr

from zarrbase.client.store.store import Store
from zarrbase.client.transport.endpoint import Endpoint
from zarrbase.errors import AccessError, InvalidError, SetupError
from zarrbase.formats import keys
from zarrbase.query import result_fields

_OPENED_AT_ONCE = 8
_JOINING: dict[str, Any] = {"coords": "different", "compat": "equals", "join": "exact"}


def open_hits(
    endpoint: Endpoint, nodes: Sequence[Any], dimension: str | None, **options: Any
) -> xr.Dataset:
    """Open nodes, as `Results.to_xarray` describes. Raises InvalidError."""
    if not nodes:
        raise InvalidError("nothing matches the search, so there is nothing to open")
    if not find_spec("dask"):
        raise SetupError("joining datasets without reading them needs Dask; install dask")
    options = {"engine": "zarrbase", "chunks": {}} | options
    names = {node.name for node in nodes}
    # Arrays such as `scan1` and `scan2` are joined into one variable.
    is_one = dimension is not None and len(names) == len(nodes) > 1
    with ThreadPoolExecutor(_OPENED_AT_ONCE) as pool:
        # The first is opened alone, since threads that import Dask together can deadlock.
        parts = [_open(endpoint, node, is_one, options) for node in nodes[:1]]
        parts += pool.map(lambda node: _open(endpoint, node, is_one, options), nodes[1:])
    try:
        if dimension is None:
            found = xr.combine_by_coords(
                parts, data_vars="minimal", combine_attrs="drop_conflicts", **_JOINING
            )
            assert isinstance(found, xr.Dataset)
            return found
        return _concatenated(parts, nodes, dimension)
    except ValueError as error:
        raise InvalidError(f"the {len(nodes):,} matches do not make one dataset: {error}") from None


def _open(endpoint: Endpoint, node: Any, is_renamed: bool, options: dict[str, Any]) -> xr.Dataset:
    if node.kind == "group":
        return xr.open_dataset(Store.at(endpoint, node.path, read_only=True), **options)
    name = "data" if is_renamed else node.name or "data"
    if node.path and node.dims is not None and all(node.dims):
        # Its group has its coordinates.
        with suppress(FileNotFoundError, AccessError):
            group = Store.at(endpoint, keys.parent_of(node.path), read_only=True)
            variable: xr.DataArray = xr.open_dataset(group, **options)[node.name]
            return variable.to_dataset(name=name)
    from dask.array import from_zarr

    array = zarr.open_array(Store.at(endpoint, node.path, read_only=True), mode="r")
    dims = [given or f"dim_{n}" for n, given in enumerate(node.dims or [None] * array.ndim)]
    lazy = xr.Dataset({name: (dims, from_zarr(array), dict(array.attrs))})  # type: ignore[no-untyped-call]
    return xr.decode_cf(lazy, **{n: v for n, v in options.items() if n not in ("engine", "chunks")})


def _concatenated(parts: list[xr.Dataset], nodes: Sequence[Any], dimension: str) -> xr.Dataset:
    joining: dict[str, Any] = _JOINING | {"combine_attrs": "drop_conflicts"}
    if all(dimension in part.coords and part[dimension].size for part in parts):
        parts = sorted(parts, key=lambda part: part[dimension].values.flat[0])
    if any(dimension in part.dims for part in parts):
        # Comparing the variables without the dimension reads them, but none is wrongly dropped.
        return xr.concat(parts, dimension, data_vars="different", **joining)
    joined = xr.concat(parts, dimension, data_vars="all", **joining)
    if dimension in joined.coords:
        return joined
    labels = [result_fields.pick_typed(node.json, node.attrs, dimension) for node in nodes]
    paths = [node.path for node in nodes]
    if any(label is None or np.ndim(label) for label in labels):
        return joined.assign_coords({dimension: paths})
    return joined.assign_coords({"path": (dimension, paths), dimension: labels})
