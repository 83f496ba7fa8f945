"""Strings, bytes and JSON texts as Arrow holds them: one run of bytes, and offsets into it."""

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
    """The offsets and the bytes of the elements in C order."""
    import pyarrow as pa  # It takes a tenth of a second.

    check_values(values, dtype)
    kind = pa.large_binary() if isinstance(dtype, VariableLengthBytes) else pa.large_string()
    try:
        joined = pa.array(np.ascontiguousarray(values).ravel(), kind)
    except (pa.ArrowException, UnicodeError) as error:
        raise InvalidValueError(f"an element is not of the array's data type: {error}") from None
    if joined.null_count:
        raise InvalidValueError("an element is None, which the array's data type does not have")
    _, offsets, data = joined.buffers()
    ends = np.frombuffer(offsets, np.int64, len(joined) + 1)
    return ends, np.frombuffer(data or b"", np.uint8, ends[-1])


def split(offsets: Array, data: Array, dtype: Any) -> Array:
    """The inverse of `join`, for offsets that have been checked. Raises CorruptionError."""
    import pyarrow as pa

    is_bytes, lengths = isinstance(dtype, VariableLengthBytes), np.diff(offsets)
    try:
        if not is_bytes and (padded := _padded(offsets, lengths, data)) is not None:
            return padded.astype(dtype.to_native_dtype())
        kind = pa.large_binary() if is_bytes else pa.large_string()
        buffers = [None, *(pa.py_buffer(np.ascontiguousarray(a)) for a in (offsets, data))]
        (joined := pa.Array.from_buffers(kind, len(lengths), buffers)).validate(full=True)
    except pa.ArrowInvalid, UnicodeDecodeError:
        raise damaged("an element is not UTF-8") from None
    found: Array = joined.to_numpy(zero_copy_only=False).astype(dtype.to_native_dtype(), copy=False)
    return found


def damaged(reason: str) -> CorruptionError:
    return CorruptionError(f"a chunk of variable-length values is damaged: {reason}")


def _padded(offsets: Array, lengths: Array, data: Array) -> Array | None:
    """The elements with a fixed width, which is several times as quick to cast as objects are."""
    width = int(lengths.max(initial=1))
    if width > 255 or width * len(lengths) > _MOST_PADDING * (len(data) + len(lengths)):
        return None
    if len(data) and not data[offsets[1:] - 1].all():
        return None  # A fixed width loses a NUL at the end.
    padded = np.zeros((len(lengths), width), np.uint8)
    padded[np.arange(width, dtype=np.uint8) < lengths.astype(np.uint8)[:, None]] = data
    return padded.view(f"S{width}").ravel()
