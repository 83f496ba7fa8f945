"""JSON text and typed attribute values. No I/O."""
