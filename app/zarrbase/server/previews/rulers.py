"""Labels the positions along an axis: by index, by a pixel size, or by a coordinate's values."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from zarrbase.conventions import cf, coordinates
from zarrbase.formats import labels
from zarrbase.server.previews.arrays import StoredArray
from zarrbase.values.elements import Array

type Mark = tuple[float, str]  # A label, and its distance in values from a window's first.

_COORDINATE_CHUNKS, _SAMPLES = 32, 9
_UNEVEN = 3  # With spacings that differ more, round numbers would crowd together.
_SYMBOLS = {
    **{"nanometer": "nm", "micrometer": "µm", "millimeter": "mm", "centimeter": "cm"},
    **{"meter": "m", "angstrom": "Å", "millisecond": "ms", "second": "s", "minute": "min"},
    **{"degrees_north": "°N", "degrees_east": "°E"},
}
_PRESSURES = "Pa", "hPa", "mbar", "millibar", "millibars", "dbar"


class Ruler:
    """An axis that has only indexes."""

    units = ""
    step = 1.0  # The size of a pixel, which gives a picture its proportions.
    is_latitude = False

    def __init__(self, name: str) -> None:
        self.name = name

    def label(self, index: int) -> str:
        """Return the coordinate at an index with its units, or "" if there is none."""
        return ""

    def marks(self, span: range, count: int) -> list[Mark]:
        """Return up to about `count` ticks for the positions in `span`."""
        step = max(int(round_step(len(span) / count)), 1)
        return [(n - span.start, str(n)) for n in span[-span.start % step :: step]]

    def is_reversed(self, span: range, is_vertical: bool) -> bool:
        """Whether to draw the first position at the bottom, or at the right."""
        return False


class EvenRuler(Ruler):
    """An axis whose positions are `step` apart, from `origin`."""

    def __init__(self, name: str, units: str, step: float, origin: float) -> None:
        self.name, self.units, self.step, self._origin = name, symbol(units), step, origin

    def label(self, index: int) -> str:
        return f"{self._origin + index * self.step:.7g} {self.units}"

    def marks(self, span: range, count: int) -> list[Mark]:
        low, high = (self._origin + n * self.step for n in (span[0], span[-1]))
        return [((n - low) / self.step, text) for n, text in round_numbers(low, high, count)]


class CoordinateRuler(Ruler):
    """An axis with an array of coordinates, as in xarray."""

    def __init__(self, name: str, array: StoredArray) -> None:
        self.name, self._array, own = name, array, array.attributes
        self._is_time, self.units = cf.is_time(own) or array.dtype.kind == "M", units_of(array)
        self._chunk = lru_cache(2)(self._read_chunk)
        self.is_latitude = coordinates.kind_of(name, own, True) == "lat"
        self._is_downward = str(own.get("positive")).lower() == "down" or self.units in _PRESSURES

    def label(self, index: int) -> str:
        return f"{self.texts_at([index])[0]} {self.units}".strip()

    def texts_at(self, indexes: Sequence[int]) -> list[str]:
        return self._texts(self._read_at(indexes))

    def marks(self, span: range, count: int) -> list[Mark]:
        offsets, values = self._sample(span)
        if len(values) == len(span) and not self._is_time and (order := _order(values)):
            numbers = values.filled().astype(float)[::order]
            if np.diff(numbers).max() < _UNEVEN * np.diff(numbers).min():
                found = round_numbers(numbers[0], numbers[-1], count)
                return [(float(np.interp(n, numbers, offsets[::order])), t) for n, t in found]
        every = -(-len(values) // count)
        chosen = slice(every // 2, None, every)
        return list(zip(offsets[chosen].tolist(), self._texts(values[chosen]), strict=True))

    def is_reversed(self, span: range, is_vertical: bool) -> bool:
        """Values grow upward and to the right, except depths and pressures."""
        grows_backward = is_vertical and not self._is_downward
        return _order(self._sample(span)[1]) == (1 if grows_backward else -1)

    def _read(self, span: range) -> Any:
        return self._array.decoded(self._array.read([span]))

    def _read_at(self, indexes: Iterable[int]) -> Any:
        """Read single values, and each of their chunks only once."""
        length = self._array.chunks[0]
        places = (divmod(int(index), length) for index in indexes)
        return np.ma.concatenate([self._chunk(chunk)[n : n + 1] for chunk, n in places])

    def _read_chunk(self, number: int) -> Any:
        length = self._array.chunks[0]
        return self._read(range(number * length, (number + 1) * length))

    def _sample(self, span: range) -> tuple[Array, Any]:
        """Return the offsets and values of all of `span`, or of a few if it has many chunks."""
        if len(span) <= _COORDINATE_CHUNKS * self._array.chunks[0]:
            return np.arange(len(span)), self._read(span)
        offsets = np.linspace(0, len(span) - 1, _SAMPLES).astype(int)
        return offsets, self._read_at(span.start + offsets)

    def _texts(self, values: Any) -> list[str]:
        return [labels.cut(text, 30) for text in texts_of(self._array, values)]


def units_of(array: StoredArray) -> str:
    """Return the units of what `texts_of` gives."""
    own = array.attributes
    return "" if cf.is_time(own) and not cf.has_odd_times(own) else symbol(own.get("units"))


def texts_of(array: StoredArray, values: Any) -> list[str]:
    """Format some of an array's decoded values, with CF times as dates."""
    is_time = values.dtype.kind in "iuf" and cf.is_time(array.attributes)
    if is_time and (dates := cf.dates(values.compressed(), array.attributes)) is not None:
        texts = iter(_short_times([date.isoformat() for date in dates]))
        return ["missing" if gap else next(texts) for gap in np.ma.getmaskarray(values)]
    if values.dtype.kind == "M":
        return _short_times(list(map(str, values.data)))
    return list(map(text_of, values))


def symbol(units: object) -> str:
    return _SYMBOLS.get(units, labels.cut(units, 60)) if isinstance(units, str) else ""


def text_of(value: Any) -> str:
    """Format one element of an array."""
    if value is np.ma.masked:
        return "missing"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, np.void) and not value.dtype.names:
        return value.tobytes().hex(" ")
    # The last digits of a double are only the rounding error of unpacking it.
    return f"{value:.14g}" if isinstance(value, float) else str(value)


def round_step(least: float) -> float:
    """Return the smallest of 1, 2 and 5 times a power of ten that is not under `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def round_numbers(low: float, high: float, count: int) -> list[tuple[float, str]]:
    """Return up to about `count` round numbers from `low` to `high`, with their texts."""
    if not (least := high / count - low / count) > max(abs(low), 1e-290) * 1e-15:
        return [(low, text_of(float(low)))]
    step = round_step(least)
    found = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    digits = math.floor(math.log10(max(abs(low), abs(high)))) - math.floor(math.log10(step)) + 1
    return [(n, f"{n:.{max(digits, 6)}g}") for n in found]


def _order(values: Any) -> int:
    """Return 1 if numbers or times only rise, -1 if they only fall, and otherwise 0."""
    if values.dtype.kind not in "iufM" or len(values) < 2 or np.ma.is_masked(values):
        return 0
    later, earlier = values.data[1:], values.data[:-1]
    is_finite = np.isfinite(values.data).all()
    return int(is_finite and (later > earlier).all()) - int(is_finite and (later < earlier).all())


def _short_times(texts: Sequence[str]) -> list[str]:
    """Drop the parts of times in ISO 8601 that are zero in all of them."""
    parts = [text.partition("T") for text in texts]
    for length in (0, len("12:30"), len("12:30:00"), 30):
        if not any(clock[length:].strip("0:.") for _, _, clock in parts):
            break
    return [f"{day} {clock[:length]}".strip() for day, _, clock in parts]
