"""Encodes and decodes typed values as CBOR, using a registered tag wherever one fits exactly."""

import math
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from io import BytesIO
from typing import Any

import cbor2
import numpy as np
from cbor2 import CBORTag

from zarrbase import limits
from zarrbase.errors import ZarrbaseError
from zarrbase.values import datatypes, elements, tagged_values
from zarrbase.values.from_plain import restore
from zarrbase.values.validation import Budget, ValidationFailure, not_a, too_deep

_TIME_TEXT, _TIME_SECONDS, _BIG, _NEGATIVE_BIG, _OBJECT, _DIMENSIONS = 0, 1, 2, 3, 27, 40
_DATE_DAYS, _DURATION, _DATE_TEXT, _COMPLEX, _SELF_DESCRIBED = 100, 1002, 1004, 43000, 55799
_OBJECT_NAME = "zarrbase"
# The typed array tags of RFC 8746.
_ARRAY_DTYPES = {
    tag: np.dtype(code)
    for first, codes in {
        64: "u1 >u2 >u4 >u8",
        69: "<u2 <u4 <u8 i1 >i2 >i4 >i8",
        77: "<i2 <i4 <i8 >f2 >f4 >f8",
        84: "<f2 <f4 <f8",
    }.items()
    for tag, code in enumerate(codes.split(), first)
}
_ARRAY_TAGS = {dtype: tag for tag, dtype in _ARRAY_DTYPES.items()}
_USUAL_NAN = struct.pack("d", math.nan)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def dumps(value: Any) -> bytes:
    return cbor2.dumps(tagged_values.lower(value, _tag))


def loads(data: bytes) -> Any:
    """Decode one value. Raises ValidationFailure, or ValueError if `data` is not CBOR."""
    if len(data) > limits.ITEMS // limits.CONTAINER_ITEMS:
        _count_items(data)
    stream = BytesIO(data)
    try:
        value = cbor2.load(
            stream, semantic_decoders=_Decoders(), max_depth=4 * limits.NESTING_DEPTH
        )
    except cbor2.CBORError as error:
        cause = too_deep() if "nesting depth" in str(error) else error.__cause__
        raise (
            cause if isinstance(cause, ValidationFailure | ZarrbaseError) else ValueError(error)
        ) from None
    if stream.tell() != len(data):
        raise ValueError("bytes follow the first item")
    return value


def _count_items(data: bytes) -> None:
    """Raise LimitError if `data` holds too many items, before decoding allocates them.

    This scans the bytes itself, because cbor2 has no hook for lists.
    """
    budget, at, is_open = Budget(), 0, False
    while at < len(data):
        major, extra = divmod(data[at], 32)
        start, at = at + 1, at + 1 + (1 << extra - 24 if 24 <= extra < 28 else 0)
        if 2 <= major <= 5:
            length = int.from_bytes(data[start:at]) if extra >= 24 else extra
            if major <= 3:
                at += length
            else:
                budget.count(min(length, len(data)), 1)
                is_open |= extra == 31  # Indefinite length: count the following items one by one.
        elif is_open:
            budget.count(1)


def _tag(value: Any) -> Any:
    kind = type(value)
    if kind is int or (kind is float and struct.pack("d", value) == _USUAL_NAN):
        return value
    if kind is date:
        return CBORTag(_DATE_TEXT, value.isoformat())
    if kind is datetime and re.search(r"T[0-9:.]+[+-]\d\d:\d\d$", value.isoformat()):
        return CBORTag(_TIME_TEXT, value.isoformat())
    if kind is timedelta:
        return CBORTag(_DURATION, {1: value.days * 86_400 + value.seconds, -6: value.microseconds})
    if kind is complex and value == value:
        return CBORTag(_COMPLEX, [value.real, value.imag])
    if kind is np.ndarray and value.dtype in _ARRAY_TAGS and value.ndim:
        flat = CBORTag(_ARRAY_TAGS[value.dtype], value.tobytes())
        if value.ndim == 1 or value.size:  # RFC 8746 allows no dimension of zero.
            return flat if value.ndim == 1 else CBORTag(_DIMENSIONS, [list(value.shape), flat])
    return CBORTag(_OBJECT, (_OBJECT_NAME, *tagged_values.contents_of(value, _tag)))


class _Decoders(Mapping[int, Callable[[Any, bool], Any]]):
    """Handles every CBOR tag, so that cbor2's own decoders never run.

    Those would compile regular expressions and build shared values from untrusted input.
    """

    def __init__(self) -> None:
        self._budget = Budget()

    def __getitem__(self, tag: int) -> Callable[[Any, bool], Any]:
        return lambda content, _immutable: _untag(tag, content, self._budget)

    def __iter__(self) -> Iterator[int]:
        return iter(())

    def __len__(self) -> int:
        return 1


def _untag(tag: int, content: Any, budget: Budget) -> Any:
    kind = type(content)
    if tag == _OBJECT and kind in (list, tuple) and content and content[0] == _OBJECT_NAME:
        return tagged_values.value_of(list(content[1:]), budget)
    if tag in _ARRAY_DTYPES and kind is bytes:
        dtype = _ARRAY_DTYPES[tag]
        return elements.from_bytes(content, (len(content) // dtype.itemsize,), dtype)
    if tag in (_BIG, _NEGATIVE_BIG) and kind is bytes:
        return int.from_bytes(content) if tag == _BIG else -1 - int.from_bytes(content)
    if tag in (_TIME_TEXT, _DATE_TEXT, _COMPLEX):
        name = {_TIME_TEXT: "python.datetime", _DATE_TEXT: "python.date"}.get(tag, "python.complex")
        return restore(content, name, budget)
    if tag == _TIME_SECONDS and kind in (int, float):
        return _EPOCH + timedelta(seconds=content)
    if tag == _DATE_DAYS and kind is int:
        return _EPOCH.date() + timedelta(days=content)
    if tag == _DURATION and kind is dict and content.keys() <= {1, -3, -6}:
        return timedelta(0, content.get(1, 0), content.get(-6, 0), content.get(-3, 0))
    if tag == _DIMENSIONS and kind is list and list(map(type, content)) == [list, np.ndarray]:
        shape = datatypes.shape_of({"shape": content[0]}) or ()
        return elements.from_bytes(content[1].tobytes(), shape, content[1].dtype)
    if tag == _SELF_DESCRIBED:
        return content
    raise not_a(f"a supported value for the CBOR tag {tag}", content)
