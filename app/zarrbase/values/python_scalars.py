"""The Python scalars that JSON cannot represent, with their data type names and conversions."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import MAXYEAR, MINYEAR, date, datetime, timedelta
from typing import Any

import numpy as np

from zarrbase.values import elements, times
from zarrbase.values.validation import not_a

# Python refuses to read or write a decimal integer of more than 4,300 digits.
LARGEST_NUMBER = 10**4300 - 1
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True, slots=True)
class Scalar:
    name: str
    to_plain: Callable[[Any], Any]
    from_plain: Callable[[Any], Any]


def _text(value: Any) -> str:
    if type(value) is not str:
        raise not_a("text", value)
    return value


def _parser(parse: Callable[[str], Any], what: str) -> Callable[[Any], Any]:
    def from_plain(value: Any) -> Any:
        try:
            return parse(_text(value))
        except ValueError, OverflowError:
            raise not_a(what, value) from None

    return from_plain


def _datetime(text: str) -> datetime:
    if (times.instant(text) or 0) % (times.SECOND // 10**6):
        raise ValueError("fromisoformat would drop the digits past microseconds")
    return datetime.fromisoformat(text)


def _timedelta(text: str) -> timedelta:
    return times.count_of_duration(text, "us", 1) * _MICROSECOND


SCALARS: dict[type, Scalar] = {
    str: Scalar("string", elements.checked_text, _text),
    bytes: Scalar("bytes", elements.to_base64, elements.from_base64),
    int: Scalar(
        "python.int", lambda n: n if abs(n) <= LARGEST_NUMBER else hex(n), elements.to_integer
    ),
    datetime: Scalar(
        "python.datetime",
        datetime.isoformat,
        _parser(_datetime, "an ISO 8601 time in whole microseconds"),
    ),
    date: Scalar("python.date", date.isoformat, _parser(date.fromisoformat, "an ISO 8601 date")),
    timedelta: Scalar(
        "python.timedelta",
        lambda span: times.duration_text(span // _MICROSECOND, "us"),
        _parser(_timedelta, "a duration that a timedelta can hold"),
    ),
}
SCALARS_BY_NAME = {scalar.name: scalar for scalar in SCALARS.values()}

# These Python types have the same bits as a numpy dtype, and are converted through it.
VIA_NUMPY: dict[type, str] = {float: "python.float", complex: "python.complex"}
NUMPY_DTYPES: dict[str, np.dtype[Any]] = {name: np.dtype(t) for t, name in VIA_NUMPY.items()}


def from_pandas(value: Any) -> Any:
    """Return a pandas scalar as the Python or numpy value that equals it, and others unchanged."""
    if (pandas := sys.modules.get("pandas")) is None:
        return value
    if value is pandas.NA or value is pandas.NaT:
        return None if value is pandas.NA else np.datetime64("NaT", "ns")
    if isinstance(value, pandas.Timestamp):
        fits = not value.nanosecond and MINYEAR <= value.year <= MAXYEAR
        return value.to_pydatetime() if fits else value.to_datetime64()
    if isinstance(value, pandas.Timedelta):
        fits = not value.nanoseconds and abs(value.days) < timedelta.max.days
        return value.to_pytimedelta() if fits else value.to_timedelta64()
    return value


def is_plain_list(items: list[Any]) -> bool:
    """Return whether `items` are numbers that every media type carries unchanged.

    The check runs without a Python loop, as a fast path for long lists.
    """
    kinds = set(map(type, items))
    if kinds == {float}:
        return all(map(math.isfinite, items))
    return kinds == {int} and min(items) >= -(1 << 63) and max(items) < 1 << 64
