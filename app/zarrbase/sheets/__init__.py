"""Reads a table of annotations, and works out how it changes attributes. No I/O."""
