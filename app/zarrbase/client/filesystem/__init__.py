"""The fsspec filesystem for `zarrbase://` URLs."""
