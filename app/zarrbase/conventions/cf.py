"""Decodes values as the CF conventions say: missing values, packing, times and calendars."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from zarrbase.formats.metadata.portable import FILL_VALUE, MISSING_VALUE
from zarrbase.values.elements import Array


def unpacked(values: Array, attributes: Mapping[str, Any]) -> Array:
    """Return numbers scaled, with the missing ones masked. Other values stay as they are."""
    if values.dtype.kind == "M":
        return np.ma.masked_where(np.isnat(values), values)
    if values.dtype.kind not in "iuf":
        return values
    marks = [
        number_in(mark) for n in (FILL_VALUE, MISSING_VALUE) for mark in _listed(attributes, n)
    ]
    if values.dtype.kind == "f":
        marks = [*np.array(marks, "f8").astype(values.dtype)]
    elif values.dtype == np.int64 and is_time(attributes):
        marks.append(np.iinfo(np.int64).min)  # xarray's NaT.
    is_missing = np.isin(values, marks) | (values != values)
    if values.dtype.kind == "i" and attributes.get("_Unsigned") == "true":
        values = values.astype(f"u{values.itemsize}")
    for scale in _listed(attributes, "scale_factor"):
        values = values * (scale if isinstance(scale, np.floating) else float(scale))
    for offset in _listed(attributes, "add_offset"):
        values = values + (offset if isinstance(offset, np.floating) else float(offset))
    return np.ma.masked_array(values, is_missing)


def is_time(attributes: Mapping[str, Any]) -> bool:
    return " since " in str(attributes.get("units"))


def has_odd_times(attributes: Mapping[str, Any]) -> bool:
    """Whether units of time cannot be decoded, as "months since 2000" cannot."""
    return is_time(attributes) and dates(np.zeros(1), attributes) is None


def coordinates_in(attributes: Mapping[str, Any]) -> list[str]:
    """Return the names of the arrays that a variable gives as its other coordinates."""
    given = attributes.get("coordinates", "")
    return list(map(str, given)) if isinstance(given, list) else str(given).split()


def dates(numbers: Array, attributes: Mapping[str, Any]) -> Array | None:
    """Return CF times as dates of their own calendar, or None if their units are not understood."""
    import cftime

    unit, _, epoch = str(attributes["units"]).partition(" since ")
    if unit.strip().lower() == "nanoseconds":  # xarray writes these, and cftime lacks them.
        unit, numbers = "microseconds", (numbers // 1000).astype("i8")
    name = str(attributes.get("calendar", "standard")).lower()
    try:
        return np.asarray(cftime.num2date(numbers, f"{unit} since {epoch}", name))
    except ValueError, OverflowError, TypeError:
        return None


def times(numbers: Array, attributes: Mapping[str, Any]) -> Array:
    """Return CF times as `np.datetime64`, or the numbers if their units cannot be understood.

    A date of another calendar keeps its year, month and day. February 30 counts as the end of
    February.
    """
    if (own := dates(numbers, attributes)) is None:
        return numbers
    months = np.array([(date.year - 1970) * 12 + date.month - 1 for date in own], "M8[M]")
    seconds = (((d.day - 1) * 24 + d.hour) * 3600 + d.minute * 60 + d.second for d in own)
    within = [whole * 10**6 + date.microsecond for whole, date in zip(seconds, own, strict=True)]
    last = (months + np.timedelta64(1, "M")).astype("M8[us]") - np.timedelta64(1, "us")
    found: Array = np.minimum(months.astype("M8[us]") + np.array(within, "m8[us]"), last)
    return found


def number_in(mark: Any) -> Any:
    """Return a missing value as a number. xarray writes a float's as the base64 of its bytes."""
    if not isinstance(mark, str):
        return mark
    try:
        return float(mark)
    except ValueError:
        return np.frombuffer(base64.b64decode(mark), "<f8")[0]


def _listed(attributes: Mapping[str, Any], name: str) -> list[Any]:
    return [] if (value := attributes.get(name)) is None else list(np.ravel(value))
