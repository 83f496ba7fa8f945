"""Parses a size as people write it."""

from zarrbase.errors import InvalidError


def bytes_in(size: int | str) -> int:
    """Return a number of bytes, given as one or as text such as `500GB` or `2TiB`."""
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        if "," not in str(size):  # pydantic would stop reading at a comma.
            return int(TypeAdapter(ByteSize).validate_python(size))
    except ValidationError:
        pass
    raise InvalidError(f"a size is a number of bytes, or such as 500GB or 1.5TiB, not {size!r}")
