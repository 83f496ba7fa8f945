"""The history, tags, the trash, restores, moves and transactions."""
