"""Converts the elements of fixed-size numpy arrays to plain JSON values, and back.

Arrays of numbers are converted without a Python loop over their elements.
"""

import base64
import math
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import numpy.typing as npt

from zarrbase.values import times
from zarrbase.values.datatypes import DType
from zarrbase.values.validation import ValidationFailure, not_a, shown

type Array = npt.NDArray[Any]

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_NAT = np.iinfo(np.int64).min
_SPLIT_PAIR = re.compile(r"[\ud800-\udbff][\udc00-\udfff]")
_CLOCK = r"T[0-9]{2}(?::[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,18})?)?)?"
_ZONELESS = re.compile(rf"(?:(?:NaT|[0-9]{{4}}(?:-[0-9]{{2}}){{0,2}}(?:{_CLOCK})?)\n)*+")


def to_plain(array: Array) -> Any:
    """Return nested lists, or one element for a 0-d array. NaN and the infinities stay floats."""
    kind = array.dtype.kind
    if kind == "c":
        return to_plain(np.stack([array.real, array.imag], -1))
    if kind == "f":
        with np.errstate(all="ignore"):
            return array.astype(np.float64).tolist()
    if kind in "biu":
        return array.tolist()
    return nest(_plain_elements(array.reshape(-1)), array.shape)


def _plain_elements(flat: Array) -> list[Any]:
    dtype = flat.dtype
    if dtype.names is not None:
        columns = [to_plain(flat[name]) for name in dtype.names]
        rows = zip(*columns, strict=True) if columns else [()] * len(flat)
        return [dict(zip(dtype.names, row, strict=True)) for row in rows]
    if dtype.kind in "SV":
        return list(map(to_base64, flat.tolist()))
    if dtype.kind == "U":
        codes = np.frombuffer(flat.tobytes(), dtype.str[0] + "u4")
        if (codes > 0x10FFFF).any():
            raise ValidationFailure("the text holds a number that is no Unicode character")
        return list(map(checked_text, flat.tolist()))
    native = flat.astype(dtype.newbyteorder("="))
    unit, scale = np.datetime_data(dtype)
    counts = native.view(np.int64)
    if dtype.kind == "M" and unit == "generic" and (counts != _NAT).any():
        raise ValidationFailure("a datetime64 other than NaT needs a unit")
    if dtype.kind == "M" and (texts := _instant_texts(native)) is not None:
        return texts
    is_text = dtype.kind == "m" and unit != "generic"
    return [
        "NaT" if count == _NAT else times.duration_text(count * scale, unit) if is_text else count
        for count in counts.tolist()
    ]


def _instant_texts(instants: Array) -> list[str] | None:
    """Return ISO 8601 texts, or None if some instant would not survive the round trip."""
    with suppress(OverflowError, ValueError):
        texts: list[str] = np.datetime_as_string(instants).tolist()
        back = _instants_from(texts, instants.dtype)
        if back is not None and back.tobytes() == instants.tobytes():
            return texts
    return None


def _instants_from(texts: list[Any], dtype: DType) -> Array | None:
    """Parse instants with numpy's fast parser, or return None if that is not exact.

    The parser rounds and overflows silently, so its result must print back as the same texts.
    """
    with suppress(OverflowError, ValueError, TypeError):
        if _ZONELESS.fullmatch("\n".join([*texts, ""])):
            instants = np.array(texts, dtype.newbyteorder("="))
            is_same = instants.dtype == dtype.newbyteorder("=")
            if is_same and np.datetime_as_string(instants).tolist() == texts:
                return instants
    return None


def from_plain(value: Any, shape: tuple[int, ...], dtype: DType) -> Array:
    """Build an array from nested lists, or raise ValidationFailure.

    This is the inverse of `to_plain`, except that every NaN gets the standard bit pattern.
    """
    if dtype.kind == "c":
        parts = from_plain(value, (*shape, 2), np.finfo(dtype).dtype)
        return parts.view(dtype.newbyteorder("=")).reshape(shape).astype(dtype)
    flat = unnest(value, shape)
    array = np.ndarray(len(flat), dtype, bytearray(len(flat) * dtype.itemsize))
    if dtype.names is None:
        array[:] = _READERS[dtype.kind](flat, dtype)
        return array.reshape(shape)
    for item in flat:
        if type(item) is not dict or item.keys() != set(dtype.names):
            raise not_a(f"an object with the fields {', '.join(dtype.names)}", item)
    for name in dtype.names:
        column = [item[name] for item in flat]
        array[name] = from_plain(column, (len(flat), *dtype[name].shape), dtype[name].base)
    return array.reshape(shape)


def _booleans(flat: list[Any], _dtype: DType) -> Array:
    _require(flat, {bool}, "true or false")
    return np.array(flat, bool)


def _integers(flat: list[Any], dtype: DType) -> Array:
    if not set(map(type, flat)) <= {int}:
        flat = list(map(to_integer, flat))
    bounds = np.iinfo(dtype)
    for extreme in (min(flat, default=0), max(flat, default=0)):
        if not bounds.min <= extreme <= bounds.max:
            raise ValidationFailure(f"{shown(extreme)} does not fit {dtype.name}")
    return np.array(flat, dtype)


def _floats(flat: list[Any], dtype: DType) -> Array:
    if str in _require(flat, {int, float, str}, "a number"):
        for text in set(filter(str.__instancecheck__, flat)) - NON_FINITE.keys():
            raise not_a("a number", text)
        flat = list(map(NON_FINITE.get, flat, flat, strict=False))
    try:
        wide = np.array(flat, np.float64)
    except OverflowError:
        raise ValidationFailure(f"an integer is too large for {dtype.name}") from None
    with np.errstate(all="ignore"):
        array = wide.astype(dtype)
    lost = (np.isinf(array) & np.isfinite(wide)) | ((array == 0) & (wide != 0))
    if lost.any():
        raise ValidationFailure(f"{wide[lost][0]} does not fit {dtype.name}")
    array[np.isnan(wide)] = math.nan
    return array


def _times(flat: list[Any], dtype: DType) -> Array:
    if dtype.kind == "M" and (instants := _instants_from(flat, dtype)) is not None:
        return instants
    _require(flat, {int, str}, "ISO 8601 text or a count")
    unit, scale = np.datetime_data(dtype)
    parse = times.count_of_instant if dtype.kind == "M" else times.count_of_duration
    counts = []
    for item in flat:
        count = item if type(item) is int else _NAT if item == "NaT" else parse(item, unit, scale)
        has_no_unit = unit == "generic" and dtype.kind == "M"
        if item != "NaT" and (has_no_unit or not _NAT < count < -_NAT):
            raise ValidationFailure(f"{shown(item)} does not fit {dtype.name}")
        counts.append(count)
    return np.array(counts, np.int64).view(dtype.newbyteorder("="))


def _sized(flat: list[Any], dtype: DType) -> Array:
    _require(flat, {str}, "text")
    room = dtype.itemsize // 4 if dtype.kind == "U" else dtype.itemsize
    items: list[Any] = flat if dtype.kind == "U" else list(map(from_base64, flat))
    for item in items:
        if len(item) > room or (dtype.kind == "V" and len(item) < room):
            raise ValidationFailure(f"{shown(item)} does not have the length {room}")
    return np.array(items, dtype)


_READERS: dict[str, Callable[[list[Any], DType], Array]] = {
    "b": _booleans,
    **dict.fromkeys("iu", _integers),
    "f": _floats,
    **dict.fromkeys("Mm", _times),
    **dict.fromkeys("USV", _sized),
}


def _require(flat: list[Any], allowed: set[type], what: str) -> set[type]:
    found = set(map(type, flat))
    if not found <= allowed:
        raise not_a(what, next(item for item in flat if type(item) not in allowed))
    return found


def needs_exact_bytes(array: Array) -> bool:
    """Return whether plain JSON would lose bits, as it does for an unusual NaN or a long double."""
    dtype = array.dtype
    if dtype.names is not None:
        return any(needs_exact_bytes(array[name]) for name in dtype.names)
    if dtype.kind == "c":
        return needs_exact_bytes(array.real) or needs_exact_bytes(array.imag)
    if dtype.kind != "f" or dtype.itemsize > 8:
        return dtype.kind == "f"
    nans = array[np.isnan(array)]
    return bool(nans.size) and nans.tobytes() != np.full(nans.size, math.nan, dtype).tobytes()


def to_bytes(array: Array) -> bytes:
    """Return the elements in C order, as the dtype lays them out, with any padding zeroed."""
    dtype = array.dtype
    if dtype.names is None and dtype.char not in "gG":
        return array.tobytes()
    cells = np.frombuffer(array.tobytes(), np.uint8).reshape(array.size, dtype.itemsize)
    return (cells & _significant(dtype)).tobytes()


def _significant(dtype: DType) -> npt.NDArray[np.uint8]:
    """Return a mask of an element's bytes that are not padding. Padding holds stray memory."""
    mask = np.full(dtype.itemsize, 0 if dtype.names is not None else 255, np.uint8)
    for part, offset, *_ in (dtype.fields or {}).values():
        mask[offset : offset + part.itemsize] = np.resize(_significant(part.base), part.itemsize)
    if dtype.char in "gG" and np.finfo(dtype).nmant == 63:  # x87 uses 10 of 16 bytes.
        halves = mask.reshape(-1, np.dtype("g").itemsize)
        (halves[:, ::-1] if dtype.byteorder == ">" else halves)[:, 10:] = 0
    return mask


def from_bytes(data: bytes, shape: tuple[int, ...], dtype: DType) -> Array:
    """Build a writable array from its bytes. This is the inverse of `to_bytes`."""
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise ValidationFailure(f"{len(data)} bytes are not {list(shape)} elements of {dtype}")
    try:
        return np.ndarray(shape, dtype, bytearray(data))
    except ValueError:
        raise not_a("a shape that numpy can hold", list(shape)) from None


def nest(flat: list[Any], shape: tuple[int, ...]) -> Any:
    for axis in reversed(range(len(shape))):
        length = shape[axis]
        flat = [flat[row * length : (row + 1) * length] for row in range(math.prod(shape[:axis]))]
    return flat[0]


def unnest(value: Any, shape: tuple[int, ...]) -> list[Any]:
    flat = [value]
    for length in shape:
        if not set(map(type, flat)) <= {list} or not set(map(len, flat)) <= {length}:
            raise ValidationFailure(f"{shown(value)} does not have the shape {list(shape)}")
        flat = list(chain.from_iterable(flat))
    return flat


def to_integer(value: Any) -> int:
    """Convert a JSON value to an integer. Text is accepted, as JavaScript rounds large numbers."""
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) <= 2**53):
        return int(value)
    if type(value) is str and re.fullmatch(r"-?(?:0|[1-9][0-9]{0,4000}|0x[0-9a-f]+)", value):
        return int(value, 0)
    raise not_a("an integer", value)


def checked_text(text: str) -> str:
    if not text.isascii() and _SPLIT_PAIR.search(text):
        raise ValidationFailure(
            "the text has both halves of a surrogate pair, which JSON would join"
        )
    return text


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: Any) -> bytes:
    try:
        if type(text) is str:
            return base64.b64decode(text, validate=True)
    except ValueError:
        pass
    raise not_a("base64 text", text)
