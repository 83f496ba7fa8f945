"""The query language, and the terms that it shares with the index. No I/O."""
