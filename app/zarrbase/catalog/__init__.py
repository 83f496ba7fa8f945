"""Stores the tree of keys and its revisions in SQL.

Dialects differ only in db/postgres.py and db/sqlite.py.
"""
