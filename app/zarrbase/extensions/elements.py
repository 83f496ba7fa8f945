"""Converts arrays of strings, bytes or JSON texts to and from one run of bytes with offsets."""

from itertools import pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
from zarr.dtype import VariableLengthBytes, VariableLengthUTF8

from zarrbase.errors import CorruptionError, InvalidError, InvalidValueError
from zarrbase.extensions.json_type import Json, from_text

type Array = npt.NDArray[Any]

# Strings are padded to one width, and cast all at once, if that takes at most this much more room.
_MOST_PADDING = 8


def check_data_type(dtype: object, codec: str) -> None:
    if not isinstance(dtype, VariableLengthUTF8 | VariableLengthBytes | Json):
        raise InvalidError(f"{codec} is for string, bytes and json, and not for {dtype}")


def check_values(values: Array, dtype: object) -> None:
    """Raise InvalidValueError if a json element is not JSON."""
    for text in set(values.ravel().tolist()) if isinstance(dtype, Json) else ():
        from_text(text)


def join(values: Array, dtype: object) -> tuple[Array, Array]:
    """Return the offsets and the bytes of the elements, in C order."""
    import nanoarrow  # Every user of zarr loads this module, and few write such arrays.

    check_values(values, dtype)
    is_bytes = isinstance(dtype, VariableLengthBytes)
    kind = nanoarrow.large_binary() if is_bytes else nanoarrow.large_string()
    try:
        joined = nanoarrow.c_array(values.ravel().tolist(), kind).view()
    except (TypeError, ValueError) as error:
        reason = error.__cause__ or error
        raise InvalidValueError(f"an element is not of the array's data type: {reason}") from None
    if joined.null_count:
        raise InvalidValueError("an element is None, which the array's data type does not have")
    _, offsets, data = joined.buffers
    return np.frombuffer(offsets, np.int64), np.frombuffer(data, np.uint8)


def split(offsets: Array, data: Array, dtype: Any) -> Array:
    """Return the elements at offsets that have been checked. Raises CorruptionError."""
    is_bytes, native = isinstance(dtype, VariableLengthBytes), dtype.to_native_dtype()
    try:
        if not is_bytes and (padded := _padded(offsets, np.diff(offsets), data)) is not None:
            _check_text(offsets, data)  # numpy before 2.6 casts without a check.
            return padded.astype(native)
        whole = data.tobytes()
        pieces = [whole[start:end] for start, end in pairwise(offsets.tolist())]
        return np.array(pieces if is_bytes else list(map(bytes.decode, pieces)), native)
    except UnicodeDecodeError:
        raise damaged("an element is not UTF-8") from None


def damaged(reason: str) -> CorruptionError:
    return CorruptionError(f"a chunk of variable-length values is damaged: {reason}")


def _check_text(offsets: Array, data: Array) -> None:
    """Raise unless the bytes are UTF-8, and no element starts in the middle of a character."""
    data.tobytes().decode()
    if (data[offsets[offsets < len(data)]] >> 6 == 0b10).any():
        raise damaged("an element is not UTF-8")


def _padded(offsets: Array, lengths: Array, data: Array) -> Array | None:
    """Pad short elements to one width, which numpy casts several times as fast as objects."""
    width = int(lengths.max(initial=1))
    if width > 255 or width * len(lengths) > _MOST_PADDING * (len(data) + len(lengths)):
        return None
    if len(data) and not data[offsets[1:] - 1].all():
        return None  # A fixed width loses a NUL at the end.
    padded = np.zeros((len(lengths), width), np.uint8)
    padded[np.arange(width, dtype=np.uint8) < lengths.astype(np.uint8)[:, None]] = data
    return padded.view(f"S{width}").ravel()
