"""Readers for what can be imported: Zarr stores, HDF5 and netCDF files, and catalog folders."""
