"""Answers searches from the index, which write/search_index.py maintains.

See docs/architecture.md.
"""
