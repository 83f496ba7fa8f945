"""Keeping a catalog in order: gc, purging, checking and backups."""
