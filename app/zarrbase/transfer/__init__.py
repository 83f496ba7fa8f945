"""Import, export, and migration from Zarr v2 to v3. All three run in the client."""
