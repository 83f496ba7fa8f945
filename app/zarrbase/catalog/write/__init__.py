"""Writes keys. Each write becomes a revision, or is staged in a transaction."""
