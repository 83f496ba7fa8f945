"""Typed attribute values and their JSON, CBOR and MessagePack encodings. No I/O happens here."""
