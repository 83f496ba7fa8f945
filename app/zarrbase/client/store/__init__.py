"""The zarr Store, and what it tracks of zarr's array and group handles to merge their edits."""
