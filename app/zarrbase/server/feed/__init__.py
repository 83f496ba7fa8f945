"""The change feed over HTTP: server-sent events, and what wakes their streams."""
