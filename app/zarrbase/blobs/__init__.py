"""Stores chunk bytes as immutable blobs in a directory or in object storage."""
