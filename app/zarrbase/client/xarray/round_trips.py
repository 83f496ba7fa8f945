"""Checks that a variable's values will read back as they were given.

xarray encodes values and zarr casts them, and neither reports when that changes one. So each block
is encoded, cast and decoded again, and then compared with the original.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends.zarr import encode_zarr_variable
from xarray.conventions import decode_cf_variable

from zarrbase.errors import InvalidValueError
from zarrbase.values.elements import Array

MASKS = ("_FillValue", "missing_value")
PACKING = ("scale_factor", "add_offset")
_SHOWN = ("units", "calendar", *PACKING, *MASKS)
# Times that are stored as floats come back with about this much rounding.
_FLOAT_TIME_ERROR = timedelta(microseconds=20)

type Variable = xr.Variable[Any, Any]


@dataclass(frozen=True, slots=True)
class RoundTrip:
    """Checks one variable's values against the `encoding` with which they will be stored.

    `own` is the encoding that the values came with. For an existing array, `dtype` is its data type
    and `attributes` are those by which readers decode it.
    """

    name: str
    encoding: Mapping[str, Any]
    own: Mapping[str, Any]
    dtype: np.dtype[Any] | None = None
    attributes: Mapping[str, Any] | None = None

    def is_needed(self, given: np.dtype[Any]) -> bool:
        if self.dtype is None:
            # Left to itself, xarray chooses units for times that lose nothing.
            is_cast = given.kind in "iufcmM" and self.encoding.get("dtype", given) != given
            return is_cast or given.kind == "O" or _has(self.encoding, PACKING)
        masks = (self.encoding.get(name) for name in MASKS)
        is_masked = any(not np.all(pd.isna(mask)) for mask in masks)
        return is_masked or given != self.dtype or _has(self.encoding, (*PACKING, "units"))

    def check(self, block: Array) -> Array:
        given = np.asarray(block).ravel()
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                raw, back = self._encode_and_decode(given) if given.size else (given, given)
                changed = np.flatnonzero(~self._is_kept(given, raw, back))
        except (ValueError, TypeError, OverflowError) as error:
            raise self._error(f"its {given.dtype} values do not fit ({error})") from None
        for index in changed[:1]:
            raise self._error(f"{_text(given[index])} would read back as {_text(back[index])}")
        return block

    def _encode_and_decode(self, given: Array) -> tuple[Array, Array]:
        encoded = encode_zarr_variable(xr.Variable("n", given, {}, dict(self.encoding)))
        raw = encoded.values if self.dtype is None else encoded.values.astype(self.dtype)
        stored = xr.Variable("n", raw, encoded.attrs if self.dtype is None else self.attributes)
        times = xr.coders.CFDatetimeCoder(use_cftime=given.dtype == object or None)
        if given.dtype.kind == "M" and (unit := np.datetime_data(given.dtype)[0]) != "ns":
            times = xr.coders.CFDatetimeCoder(time_unit=unit)  # type: ignore[arg-type]
        is_duration = given.dtype.kind == "m"
        back = decode_cf_variable(
            self.name,
            stored,
            stack_char_dim=False,
            decode_times=times,
            decode_timedelta=is_duration,
        )
        return raw, np.asarray(back.values)

    def _is_kept(self, given: Array, raw: Array, back: Array) -> Array:
        is_missing = pd.isna(given)
        for mask in (self.own[name] for name in MASKS if self.own.get(name) is not None):
            is_missing |= np.isin(given, mask)  # The writer's own mask marks these as missing.
        kept: Array = np.asarray(given == back) | (is_missing & pd.isna(back))
        if given.dtype.kind in "iu" and raw.dtype.kind == "f" and not _has(self.encoding, PACKING):
            kept &= (back.astype(given.dtype) == given) | is_missing
        if not kept.all() and (tolerance := self._tolerance(given, raw, back)) is not None:
            kept |= np.asarray(abs(back - given) <= tolerance)
        return kept

    def _tolerance(self, given: Array, raw: Array, back: Array) -> Any:
        """Return how far a value may change by intended rounding, such as packing, or None."""
        if given.dtype.kind in "mM" or (
            given.dtype == object and raw.dtype.kind in "iuf" and back.dtype == object
        ):
            noise = (
                _FLOAT_TIME_ERROR if given.dtype == object else np.timedelta64(_FLOAT_TIME_ERROR)
            )
            return noise if raw.dtype.kind == "f" else None
        if given.dtype.kind not in "iufc" or back.dtype.kind not in "iufc":
            return None
        is_packed = _has(self.encoding, PACKING)
        is_own = "dtype" in self.own and self.own["dtype"] == raw.dtype
        is_asked = self.dtype is None or (is_own and raw.dtype.kind == given.dtype.kind == "f")
        if not (is_packed or is_asked):
            return None
        step = abs(self.encoding.get("scale_factor", 1)) if raw.dtype.kind in "iu" else 0
        floats = (a.dtype for a in (given, raw, back) if a.dtype.kind in "fc")
        precision = max((float(np.finfo(dtype).eps) for dtype in floats), default=0)
        return step / 2 + 4 * precision * (abs(given) + abs(self.encoding.get("add_offset", 0)))

    def _error(self, cause: str) -> InvalidValueError:
        settings = [
            f"{name}={_text(self.encoding[name])}" for name in _SHOWN if name in self.encoding
        ]
        dtype = self.encoding.get("dtype") if self.dtype is None else self.dtype
        dtype = "text" if dtype is None and not settings else dtype
        remedy = (
            "Change the values, or give it an encoding that holds them"
            if self.dtype is None
            else "Convert the values, or write the dataset anew with an encoding that holds them"
        )
        return InvalidValueError(
            f"the variable {self.name} cannot be stored as {', '.join([str(dtype), *settings])}: "
            f"{cause}. Nothing was stored. {remedy}"
        )


def checked(variable: Variable, check: Callable[[Array], Array]) -> Variable:
    """Return the variable, with `check` run on its values now, or on compute if they are lazy."""
    if variable.chunks is None:
        check(variable.load().values)
        return variable
    lazy = variable.data
    return variable.copy(deep=False, data=lazy.map_blocks(check, meta=lazy._meta))


def check_decodable(name: str, attributes: Mapping[Any, Any], block: Array) -> Array:
    """Raise InvalidValueError if undecoded values would change by being decoded and encoded.

    xarray can write them to an existing array only by decoding them first.
    """
    raw = np.asarray(block).ravel()
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        decoded = decode_cf_variable(name, xr.Variable("n", raw, attributes), False).load()
        back = encode_zarr_variable(decoded).values if raw.size else raw
    is_float = raw.dtype.kind == "f"
    kept = np.isclose(back, raw, rtol=1e-9, equal_nan=True) if is_float else back == raw
    for index in np.flatnonzero(~kept)[:1]:
        raise InvalidValueError(
            f"the variable {name} has the undecoded value {raw[index]}, which xarray would store "
            f"as {back[index]}. Nothing was stored. Write it with zarr itself"
        )
    return block


def _has(encoding: Mapping[str, Any], names: tuple[str, ...]) -> bool:
    return any(name in encoding for name in names)


def _text(value: Any) -> str:
    return repr(str(value)) if isinstance(value, str) else str(value)
