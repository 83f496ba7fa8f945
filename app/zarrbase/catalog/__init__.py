"""The tree of keys and its revisions, in SQL. Dialects differ in postgres.py and sqlite.py."""
