"""Three-way merges: of a branch into the main line, the other way round, and to undo an event."""
