"""Zarr keys and documents, and the messages between client and server. This package does no I/O."""
