"""Converts the byte ranges that zarr asks a Store for to Python slices."""

from zarr.abc import store as abc

from zarrbase.errors import InvalidError

_MAX_POSITION = (1 << 63) - 1


def slice_of(byte_range: abc.ByteRequest | None) -> tuple[int, int | None]:
    """Return the range as the start and stop of a Python slice."""
    match byte_range:
        case None:
            return 0, None
        case abc.RangeByteRequest(start, end):
            return _position(start), _position(end)
        case abc.OffsetByteRequest(offset):
            return _position(offset), None
        case abc.SuffixByteRequest(suffix):
            return (-_position(suffix), None) if suffix else (0, 0)
    raise ValueError(f"Unexpected byte_range, got {byte_range}.")


def _position(number: int) -> int:
    if number < 0:
        raise InvalidError(f"a byte range cannot hold the negative number {number}")
    return min(int(number), _MAX_POSITION)  # zarr passes numpy integers for parts of shards.
