"""JSON Schemas for attributes: which are accepted, what they declare, and validation. No I/O."""
