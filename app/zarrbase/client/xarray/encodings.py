"""Adapts a dataset's variables and their encodings to the group that they are written to."""

import warnings
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numcodecs.abc import Codec
from xarray.backends import ZarrStore
from xarray.coding.strings import create_vlen_dtype
from xarray.conventions import decode_cf_variable, decode_cf_variables

from zarrbase.client.store.store import Store
from zarrbase.client.xarray import alignment, round_trips
from zarrbase.client.xarray.round_trips import MASKS, PACKING, RoundTrip, Variable
from zarrbase.errors import InvalidValueError
from zarrbase.formats import keys

_CODECS = ("compressors", "filters", "serializer", "shards", "chunk_key_encoding")


@dataclass(frozen=True, slots=True)
class Fitted:
    """A dataset's `variables`, ready for xarray to write.

    `existing` names the arrays that are already stored. `unchecked` has the lazy values bound for
    those arrays, which are checked only when computed. The `unchanged` variables need no writing,
    and xarray could not write them.
    """

    variables: dict[Hashable, Variable]
    existing: set[str]
    unchecked: list[Any]
    unchanged: list[Hashable]


def fit(
    store: Store,
    path: str,
    dataset: xr.Dataset,
    encodings: Mapping[Hashable, Mapping[str, Any]],
    options: Mapping[str, Any],
) -> Fitted:
    """Prepare the variables of `dataset` for writing to the group at `path`.

    Raises InvalidValueError for a variable that would not read back as it is given.
    """
    group = _existing_group(store, path, options)
    version = (
        group.zarr_group.metadata.zarr_format
        if group
        else options.get("zarr_format") or zarr.config.get("default_zarr_format")
    )
    stored = _stored_variables(group) if group else {}
    alignment.check(path, dataset, stored, options)
    names = stored.keys() & dataset.variables.keys()
    decoded, fitted = _decoded({name: stored[name] for name in names}), Fitted({}, names, [], [])
    for name, variable in dataset.variables.items():
        place = keys.join(path, str(name))
        if name not in names:
            fitted.variables[name] = _for_new(place, variable, encodings.get(name), version)
            continue
        if not _is_written(variable, name in dataset.xindexes, options):
            continue
        old = stored[str(name)]
        if decoded[name].ndim == old.ndim:
            own, is_checked = _for_existing(place, variable, old, decoded[name])
            fitted.variables[name] = own
            fitted.unchecked.extend([own.data] if is_checked and own.chunks else [])
        elif options.get("append_dim") not in old.dims and alignment.is_same(place, old, variable):
            fitted.unchanged.append(name)
        else:
            raise InvalidValueError(
                f"the variable {place} is stored letter by letter, which xarray cannot write to. "
                "Nothing was stored. Write the dataset anew, to store it as text"
            )
    return fitted


def _stored_variables(group: ZarrStore) -> dict[str, Variable]:
    found = {}
    for name in group.array_keys():
        with suppress(KeyError):  # An array with no names for its dimensions is not xarray's.
            found[name] = group.open_store_variable(name)  # type: ignore[no-untyped-call]
    return found


def _existing_group(store: Store, path: str, options: Mapping[str, Any]) -> ZarrStore | None:
    if not options.get("mode") and options.get("append_dim") is None and not options.get("region"):
        return None
    if str(options.get("mode")).startswith("w"):
        return None
    try:
        group = zarr.open_group(store, path=path, mode="r+", zarr_format=options.get("zarr_format"))
    except FileNotFoundError:
        return None
    return ZarrStore(group, "r+", use_zarr_fill_value_as_mask=group.metadata.zarr_format == 2)


def _is_written(variable: Variable, is_index: bool, options: Mapping[str, Any]) -> bool:
    if options.get("region"):
        return not is_index
    return options.get("mode") != "a-" or options.get("append_dim") in (None, *variable.dims)


def _decoded(stored: Mapping[str, Variable]) -> Mapping[Hashable, Variable]:
    """Return one-element stand-ins that have the encodings which xarray will give to new values."""
    small = {
        name: xr.Variable(v.dims, np.zeros((1,) * v.ndim, v.dtype), v.attrs, v.encoding)
        for name, v in stored.items()
    }
    with warnings.catch_warnings(action="ignore"):  # xarray repeats these warnings later.
        return decode_cf_variables(small, {})[0]


def _for_new(
    name: str, variable: Variable, given: Mapping[str, Any] | None, version: int
) -> Variable:
    """Return the variable as xarray can write it to a new array of this Zarr format."""
    variable = variable.copy(deep=False)
    own = variable.encoding
    codecs = (*(own.get("compressors") or ()), *(own.get("filters") or ()))
    is_v2 = any(isinstance(codec, Codec) for codec in codecs)
    if is_v2 if version == 3 else "serializer" in own:  # It was read from the other format.
        own = variable.encoding = {key: value for key, value in own.items() if key not in _CODECS}
    if variable.dtype.kind == "T" and version == 2:
        # xarray would make the strings fixed-length, but keep the variable-length codec.
        objects = create_vlen_dtype(str)  # type: ignore[no-untyped-call]
        variable = variable.copy(deep=False, data=variable.data.astype(objects))
        own = variable.encoding = {k: v for k, v in own.items() if k not in ("dtype", "filters")}
    if variable.dtype == "S1" and variable.ndim:
        # xarray would read the last dimension as the characters of longer strings.
        variable = variable.copy(deep=False, data=variable.data.astype("S2"))
        own.pop("dtype", None)
        variable.encoding = own
    if "missing_value" in own and "_FillValue" not in own | variable.attrs:
        own["_FillValue"] = None  # xarray would add NaN, and then refuse to write to it again.
    encoding = own if given is None else given
    trip = RoundTrip(name, encoding, encoding)
    return round_trips.checked(variable, trip.check) if trip.is_needed(variable.dtype) else variable


def _for_existing(
    name: str, variable: Variable, stored: Variable, decoded: Variable
) -> tuple[Variable, bool]:
    """Return the variable as xarray can write it to a stored array, and whether it is checked."""
    plain = _without_coding(name, variable, stored, decoded.encoding)
    variable, was_coded = variable.copy(deep=False) if plain is None else plain, plain is not None
    units = variable.attrs.get("units"), decoded.attrs.get("units")
    if all(isinstance(unit, str) for unit in units) and units[0] != units[1]:
        raise InvalidValueError(
            f"the variable {name} has the units {units[0]!r}, and is stored in {units[1]!r}. "
            "Nothing was stored. Convert it, and give it the stored units"
        )
    times = {key: decoded.encoding[key] for key in ("units", "calendar") if key in decoded.encoding}
    trip = RoundTrip(name, decoded.encoding, variable.encoding, stored.dtype, times | stored.attrs)
    if is_needed := trip.is_needed(variable.dtype):
        variable = round_trips.checked(variable, trip.check)
    if variable.dtype.kind in "SUT" and variable.dtype != decoded.dtype:
        # xarray refuses text of any other length, even if it fits.
        variable = variable.copy(deep=False, data=variable.data.astype(decoded.dtype))
    return variable, is_needed or was_coded


def _without_coding(
    name: str, variable: Variable, stored: Variable, encoding: Mapping[str, Any]
) -> Variable | None:
    """Decode a variable that was opened with `mask_and_scale=False` or `decode_times=False`.

    Returns None for any other variable.
    """
    variable = variable.to_base_variable().copy(deep=False)
    own = variable.attrs
    coding = own.keys() & {*MASKS, *PACKING, "_Unsigned"}
    coding |= own.keys() & encoding.keys() & {"units", "calendar", "dtype"}
    if not coding:
        return None
    if all(key in MASKS and np.array_equal(own[key], encoding.get(key, ())) for key in coding):
        # Masking would turn integers into floats, which cannot hold them all.
        variable.encoding |= {key: own.pop(key) for key in coding}
        return variable
    for key in coding.intersection(PACKING):
        # Unpack in float64. If this is the stored scale or offset, use exactly the stored number,
        # since the values will be packed with that again.
        number = np.asarray(own[key]).ravel()[0]
        is_stored = key in stored.attrs and number == np.asarray(stored.attrs[key], number.dtype)
        own[key] = float(np.ravel(stored.attrs[key])[0] if is_stored else number)
    variable = round_trips.checked(variable, partial(round_trips.check_decodable, name, dict(own)))
    decoded: Variable = decode_cf_variable(name, variable, concat_characters=False)
    return decoded
