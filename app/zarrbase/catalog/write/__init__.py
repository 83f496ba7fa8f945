"""Writes of keys. Each one becomes a revision, or is staged in a transaction."""
