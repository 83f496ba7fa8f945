"""The index rows that conventions derive in the background, from attributes and data."""
