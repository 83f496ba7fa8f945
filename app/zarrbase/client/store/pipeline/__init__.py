"""The codec pipeline through which zarr reads and writes the chunks of a zarrbase Store."""
