"""The client's side of a transaction."""
