"""Zarr keys and documents, byte ranges and the batch framing. No I/O."""
