"""Reads keys in the present, in a past version or in a transaction."""
