"""The xarray engine `zarrbase`. xarray loads this module for every user, so it imports little."""

import sys
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint

from zarrbase.formats import urls


class Engine(BackendEntrypoint):
    """Opens a zarrbase Store, a URL, or a path on the default server, with typed attributes.

    `as_of` selects a version, and `branch` a branch, as in `Catalog.store`.
    """

    description = "Open a zarrbase Store with typed attributes"
    supports_groups = True
    open_dataset_parameters = (
        *("filename_or_obj", "group", "zarr_format", "drop_variables", "mask_and_scale"),
        *("decode_times", "concat_characters", "decode_coords", "use_cftime", "decode_timedelta"),
        *("as_of", "branch"),
    )

    def guess_can_open(self, filename_or_obj: object) -> bool:
        stores = sys.modules.get("zarrbase.client.store.store")
        is_store = stores is not None and isinstance(filename_or_obj, stores.Store)
        return is_store or urls.is_url(filename_or_obj)

    def open_dataset(self, filename_or_obj: object, **options: Any) -> xr.Dataset:
        return _open(filename_or_obj, False, **options)["/"]

    def open_groups_as_dict(self, filename_or_obj: object, **options: Any) -> dict[str, xr.Dataset]:
        return _open(filename_or_obj, True, **options)

    def open_datatree(self, filename_or_obj: object, **options: Any) -> xr.DataTree:
        return xr.DataTree.from_dict(_open(filename_or_obj, True, **options))


def _open(
    source: object,
    recursive: bool,
    group: str | None = None,
    zarr_format: int | None = None,
    use_zarr_fill_value_as_mask: bool | None = None,
    as_of: Any = None,
    branch: str | None = None,
    # Accepted for compatibility with xarray's zarr engine, and ignored.
    consolidated: bool | None = None,
    mode: str = "r",
    **decoding: Any,
) -> dict[str, xr.Dataset]:
    from zarrbase.client.xarray.reader import open_groups, store_for

    return open_groups(
        store_for(source, as_of, branch),
        group,
        zarr_format,
        recursive,
        use_zarr_fill_value_as_mask,
        **decoding,
    )
