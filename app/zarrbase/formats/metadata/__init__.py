"""Zarr's metadata documents: how they are parsed, merged, compared and consolidated."""
