"""`@coords`: the extent of each coordinate."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from zarrbase.conventions import cf
from zarrbase.conventions.interface import Convention, Extent, Subject
from zarrbase.values.elements import Array

LONGITUDES = "lon", "longitude"
# A coordinate is also found by the short name of what it is. These are its signs for each.
_KINDS = {
    "lat": ("latitude", re.compile(r"degrees?_?(north|N)")),
    "lon": ("longitude", re.compile(r"degrees?_?(east|E)")),
    "time": ("time", re.compile(r".* since .*")),
}
_NUMBERS = "int", "uint", "float", "numpy.datetime64"
# Longitudes go round the Earth if no gap is wider than this many usual ones, or than these degrees.
_GLOBAL, _NARROW = 1.5, 1


class Coordinates(Convention):
    field = "@coords"

    def derive(self, subject: Subject) -> dict[str, Any] | None:
        if not (subject.dtype or "").startswith(_NUMBERS) or not (names := _names_of(subject)):
            return None
        values = np.ma.compressed(subject.read())
        if not (values := values[np.isfinite(values)]).size:
            return None
        ends = np.array([values.min(), values.max()])
        if ends.dtype.kind != "M" and cf.is_time(subject.attributes):
            ends = cf.times(ends, subject.attributes)
        is_angle = ends.dtype.kind != "M"
        return {n: _arcs(values) if is_angle and n in LONGITUDES else Extent(*ends) for n in names}


def kind_of(name: str, attributes: Mapping[str, Any], is_index: bool) -> str | None:
    """Return "lat", "lon" or "time" if an array is one. An index is named as its one dimension."""
    standard, units = attributes.get("standard_name"), str(attributes.get("units"))
    for short, (long, pattern) in _KINDS.items():
        has_units = pattern.fullmatch(units) and (is_index or short != "time")
        if name.lower() in (short, long) or str(standard) == long or has_units:
            return short
    return None


def _names_of(subject: Subject) -> list[str]:
    """Return the names under which an array is a coordinate: its own, and any short one."""
    attributes, name = subject.attributes, subject.name
    if short := kind_of(name, attributes, is_index := subject.dims == (name,)):
        return list(dict.fromkeys([name, short]))
    is_time = subject.dtype == "numpy.datetime64"
    return [name, *["time"] * is_time] if is_index or "axis" in attributes else []


def _arcs(longitudes: Array) -> list[Extent]:
    """Return the shortest arc that holds the longitudes, as ranges within -180 to 180."""
    # Rounding makes of a float32 the decimal that it prints as, as elsewhere in search.
    angles = np.unique(wrapped(longitudes.astype(float).round(4 if longitudes.itemsize < 8 else 9)))
    gaps = np.diff(angles, append=angles[0] + 360)
    if len(gaps) > 2 and gaps.max() <= max(_GLOBAL * np.median(gaps), _NARROW):
        return [Extent(-180.0, 180.0)]
    widest = int(gaps.argmax())
    west, east = angles[(widest + 1) % len(angles)], angles[widest]
    return [Extent(*ends) for ends in split(west, east)]


def wrapped(degrees: Any) -> Any:
    """Return longitudes within -180 to 180. Rounding undoes the error of the subtraction."""
    is_within = np.abs(degrees) <= 180
    return np.where(is_within, degrees, np.round((np.asarray(degrees, float) + 180) % 360 - 180, 9))


def split(west: float, east: float) -> list[tuple[float, float]]:
    """Return the arc from `west` to `east` as one range, or as two if it crosses the date line."""
    return [(west, east)] if west <= east else [(west, 180.0), (-180.0, east)]
