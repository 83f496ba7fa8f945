"""The conversion of Zarr v2 arrays to v3, and the v3 arrays that an import makes."""
