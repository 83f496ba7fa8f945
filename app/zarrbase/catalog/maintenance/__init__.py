"""Garbage collection, purges, integrity checks and backups."""
