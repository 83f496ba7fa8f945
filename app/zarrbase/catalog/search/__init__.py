"""The search index: keeping it, and answering from it. See docs/architecture.md."""
