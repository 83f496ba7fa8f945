"""Reads and writes Datasets and DataTrees with typed attributes. Needs the `xarray` extra."""
