"""The Python client: the catalog, the zarr Store, typed attributes and xarray support."""
