"""Opens one array as a lazy, decoded dataset, with the coordinates that lie beside it."""

from contextlib import suppress
from typing import Any

import xarray as xr
import zarr
from xarray.backends import BackendArray
from xarray.core import indexing

from zarrbase.client.attributes import attrs
from zarrbase.client.store.store import Store
from zarrbase.conventions import cf, ome
from zarrbase.errors import ZarrbaseError
from zarrbase.formats import keys
from zarrbase.formats.metadata.nodes import V2_DIMENSIONS
from zarrbase.formats.metadata.portable import FILL_VALUE


class _Lazy(BackendArray):
    def __init__(self, array: zarr.Array[Any]) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: Any) -> Any:
        return self.array.oindex[key] if key else self.array[...]


def open_array(store: Store, array: zarr.Array[Any], **decoding: Any) -> xr.Dataset:
    """Unnamed dimensions get the names of an OME-Zarr image's axes, or else `dim_0` and so on."""
    path = keys.join(store.path, array.path)
    variable = _variable(array)
    if variable.dims[:1] == ("dim_0",) and (group := _beside(store, path, "")) is not None:
        image = ome.image_in(group.attrs)
        if image and len(image.axes) == array.ndim:
            variable = _variable(array, [axis.name for axis in image.axes])
    name, sizes = keys.name_of(path) or "array", variable.sizes
    variables = {}
    for other in {*map(str, sizes), *cf.coordinates_in(variable.attrs)} - {name}:
        found = _beside(store, path, other)
        own = _variable(found) if isinstance(found, zarr.Array) else None
        if own is not None and own.sizes.items() <= sizes.items():
            variables[other] = own
    # An array that is its own coordinate could otherwise not be told from the others.
    variables[f"{name}_values" if name in sizes else name] = variable
    if decoding.get("decode_times") in (None, True):  # Odd times must not make the rest unreadable.
        decoding["decode_times"] = {n: not cf.has_odd_times(v.attrs) for n, v in variables.items()}
    return xr.decode_cf(xr.Dataset(variables), **decoding)


def _beside(store: Store, path: str, name: str) -> zarr.Array[Any] | zarr.Group | None:
    """Open a node in the array's group, or with no name that group, if it can be read."""
    with suppress(ZarrbaseError, FileNotFoundError, ValueError):
        other = keys.clean_path(keys.join(keys.parent_of(path), name))
        return zarr.open(Store.on(store.endpoint, other, True), mode="r") if path else None
    return None


def _variable(array: zarr.Array[Any], names: list[str] | None = None) -> xr.Variable[Any, Any]:
    own = attrs(array).asdict()
    if (v2_names := own.pop(V2_DIMENSIONS, None)) is not None and array.metadata.zarr_format == 2:
        own = {FILL_VALUE: array.fill_value, **own} if array.fill_value is not None else own
    if array.dtype.kind == "f" and FILL_VALUE in own:
        own[FILL_VALUE] = array.dtype.type(cf.number_in(own[FILL_VALUE]))
    if "coordinates" in own:
        own["coordinates"] = " ".join(cf.coordinates_in(own))
    given = names or getattr(array.metadata, "dimension_names", None) or v2_names or ()
    dims = [(len(given) == array.ndim and given[n]) or f"dim_{n}" for n in range(array.ndim)]
    # xarray cannot mask a struct.
    encoding = {FILL_VALUE: own.pop(FILL_VALUE)} if array.dtype.names and FILL_VALUE in own else {}
    with suppress(NotImplementedError):  # The grid may not be regular.
        encoding["preferred_chunks"] = dict(zip(dims, array.chunks, strict=True))
    return xr.Variable(dims, indexing.LazilyIndexedArray(_Lazy(array)), own, encoding)
