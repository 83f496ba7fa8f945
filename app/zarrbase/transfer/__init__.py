"""Bringing data in and taking it out: import, export, and migration from Zarr v2 to v3."""
