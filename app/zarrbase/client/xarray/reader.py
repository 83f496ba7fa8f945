"""Opens datasets with xarray's Zarr reader, restoring attribute types before xarray decodes."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from xarray.backends import StoreBackendEntrypoint, ZarrStore

from zarrbase.client.catalog import connect
from zarrbase.client.store.store import Store, from_url
from zarrbase.client.xarray import single_array
from zarrbase.errors import AccessError, InvalidError, InvalidValueError, NotFoundError
from zarrbase.formats import keys
from zarrbase.formats.metadata import documents
from zarrbase.formats.versions import Version

type Typed = dict[str, dict[str, Any]]


class _TypedGroup(ZarrStore):
    __slots__ = ("typed",)
    typed: Typed

    def open_store_variable(self, name: str) -> xr.Variable[Any, Any]:
        variable: xr.Variable[Any, Any] = super().open_store_variable(name)  # type: ignore[no-untyped-call]
        own = variable.attrs
        variable.attrs = self._attributes(keys.join(self.zarr_group.path, name))
        if "_ARRAY_DIMENSIONS" not in own:
            variable.attrs.pop("_ARRAY_DIMENSIONS", None)
        # xarray encodes `_FillValue` its own way, so use what it decoded, except for bytes, which
        # it decodes wrongly.
        if "_FillValue" in own and not isinstance(variable.attrs.get("_FillValue"), bytes):
            variable.attrs["_FillValue"] = _as_dtype(own["_FillValue"], variable.dtype)
        return variable

    def get_attrs(self) -> dict[str, Any]:
        return self._attributes(self.zarr_group.path)

    def _attributes(self, path: str) -> dict[str, Any]:
        """Return a node's typed attributes, without netCDF's own. xarray would hide all `_nc*`."""
        return {
            name: value
            for name, value in self.typed.get(path, {}).items()
            if name != "_NCProperties" and not name.lower().startswith("_nczarr")
        }


def store_for(source: object, as_of: Version | None, branch: str | None) -> Store:
    """Return a Store for a version or a branch of a Store, or of a path on the default server."""
    if isinstance(source := from_url(source), str):
        return connect().store(_as_given(source), as_of=as_of, branch=branch)
    if not isinstance(source, Store):
        raise InvalidValueError(f"the zarrbase engine opens a Store or a path, not {source!r}")
    if as_of is branch is None:
        return source
    if source.endpoint.scope:
        raise InvalidError(f"{source!r} has a version or a transaction, so it takes no other")
    return Store.at(
        source.endpoint, source.path, as_of=as_of, **({"branch": branch} if branch else {})
    )


def _as_given(path: str) -> str:
    """Undo `open_mfdataset`'s making a path absolute, as if it were on the local disk."""
    if not (local := Path(path)).is_relative_to(Path.cwd()):
        return path
    with suppress(NotFoundError, AccessError, InvalidError):
        return connect().node(path, attrs=False).path
    return local.relative_to(Path.cwd()).as_posix()


def open_groups(
    store: Store,
    group: str | None,
    zarr_format: Any,
    recursive: bool,
    as_mask: bool | None,
    **decoding: Any,
) -> dict[str, xr.Dataset]:
    """Open the dataset at `group`, and those below it if `recursive`, by their relative paths."""
    root = zarr.open(store, path=group, mode="r", zarr_format=zarr_format)
    if isinstance(root, zarr.Array):
        return {"/": single_array.open_array(store, root, **decoding)}
    if as_mask is None:
        # By default xarray masks by the array's own fill value in v2, and only there.
        as_mask = root.metadata.zarr_format == 2
    groups = list(_walk(root, recursive, as_mask))
    paths = [keys.join(g.zarr_group.path, name) for g in groups for name in ("", *g.array_keys())]
    document = keys.ZARR_JSON if root.metadata.zarr_format == 3 else keys.ZATTRS
    found = store.load_meta_many([keys.join(path, document) for path in paths])
    typed = {keys.parent_of(key): documents.attributes_in(key, doc) for key, doc in found.items()}
    datasets = {}
    for one in groups:
        one.typed = typed
        path = one.zarr_group.path.removeprefix(root.path).strip("/")
        datasets[f"/{path}"] = StoreBackendEntrypoint().open_dataset(one, **decoding)
    return datasets


def _walk(group: zarr.Group, recursive: bool, as_mask: bool) -> Iterator[_TypedGroup]:
    opened = _TypedGroup(group, "r", use_zarr_fill_value_as_mask=as_mask)
    yield opened
    for _, member in sorted(opened.members.items()) if recursive else ():
        if isinstance(member, zarr.Group):
            yield from _walk(member, recursive, as_mask)


def _as_dtype(fill_value: Any, dtype: np.dtype[Any]) -> Any:
    """Cast a fill value to its variable's data type, as in netCDF, if that type can hold it."""
    if dtype.kind not in "iufc" or not isinstance(fill_value, int | float | complex):
        return fill_value
    try:
        with np.errstate(all="ignore"):
            typed = dtype.type(fill_value)
    except OverflowError, ValueError, TypeError:
        return fill_value
    return typed if typed.item() == fill_value or np.isnan(typed) else fill_value
