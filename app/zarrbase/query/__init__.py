"""Implements the query language, and the terms that it shares with the search index. No I/O."""
