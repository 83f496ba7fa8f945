"""Merges the cells of chunks, in worker processes."""
