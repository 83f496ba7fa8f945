"""Pictures of arrays. Only the process that draws them loads zarr."""
