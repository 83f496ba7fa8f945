"""Fitting a dataset's variables to the group that they are written to."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numcodecs.abc import Codec
from xarray.backends import ZarrStore
from xarray.coding.strings import create_vlen_dtype
from xarray.conventions import decode_cf_variable, decode_cf_variables

from zarrbase.client.store import Store
from zarrbase.client.xarray.round_trips import MASKS, PACKING, RoundTrip, Variable
from zarrbase.errors import InvalidValueError
from zarrbase.formats import keys

_CODECS = ("compressors", "filters", "serializer", "shards", "chunk_key_encoding")


@dataclass(frozen=True, slots=True)
class Fitted:
    """`existing` names the arrays that are there. The lazy values in `unchecked` go into those."""

    variables: dict[Hashable, Variable]
    existing: set[str]
    unchecked: list[Any]


def fit(
    store: Store,
    path: str,
    dataset: xr.Dataset,
    encodings: Mapping[Hashable, Mapping[str, Any]],
    options: Mapping[str, Any],
) -> Fitted:
    """Raises InvalidValueError for a variable that would not read back as it is given."""
    group = _existing_group(store, path, options)
    version = (
        group.zarr_group.metadata.zarr_format
        if group
        else options.get("zarr_format") or zarr.config.get("default_zarr_format")
    )
    names = set(group.array_keys()).intersection(map(str, dataset.variables)) if group else set()
    stored = {name: group.open_store_variable(name) for name in names if group}  # type: ignore[no-untyped-call]
    decoded, fitted = _decoded(stored), Fitted({}, names, [])
    for name, variable in dataset.variables.items():
        place = keys.join(path, str(name))
        if name not in stored:
            fitted.variables[name] = _for_new(place, variable, encodings.get(name), version)
        elif _is_written(variable, name in dataset.xindexes, options):
            if name in dataset.xindexes and options.get("append_dim") not in (None, *variable.dims):
                _check_same_labels(place, variable, stored[name])
            own, is_checked = _for_existing(place, variable, stored[name], decoded[name])
            fitted.variables[name] = own
            fitted.unchecked.extend([own.data] if is_checked and own.chunks else [])
    return fitted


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
    """Stand-ins of one element, with the encodings that xarray will give to new values."""
    small = {
        name: xr.Variable(v.dims, np.zeros((1,) * v.ndim, v.dtype), v.attrs, v.encoding)
        for name, v in stored.items()
    }
    with warnings.catch_warnings(action="ignore"):  # xarray gives them itself.
        return decode_cf_variables(small, {})[0]


def _for_new(
    name: str, variable: Variable, given: Mapping[str, Any] | None, version: int
) -> Variable:
    variable = variable.copy(deep=False)
    own = variable.encoding
    codecs = (*(own.get("compressors") or ()), *(own.get("filters") or ()))
    is_v2 = any(isinstance(codec, Codec) for codec in codecs)
    if is_v2 if version == 3 else "serializer" in own:  # It was read from the other format.
        own = variable.encoding = {key: value for key, value in own.items() if key not in _CODECS}
    if variable.dtype.kind == "T" and version == 2:
        # xarray would make it of fixed length, and still give it the codec for varying ones.
        objects = create_vlen_dtype(str)  # type: ignore[no-untyped-call]
        variable = variable.copy(deep=False, data=variable.data.astype(objects))
        own = variable.encoding = {k: v for k, v in own.items() if k not in ("dtype", "filters")}
    if variable.dtype == "S1" and variable.ndim:
        # xarray would read the last dimension as the letters of longer strings.
        variable = variable.copy(deep=False, data=variable.data.astype("S2"))
        own.pop("dtype", None)
        variable.encoding = own
    encoding = own if given is None else given
    trip = RoundTrip(name, encoding, encoding)
    return trip.checked(variable) if trip.is_needed(variable.dtype) else variable


def _for_existing(
    name: str, variable: Variable, stored: Variable, decoded: Variable
) -> tuple[Variable, bool]:
    """The variable as xarray can write it, and whether its values need a check."""
    if decoded.ndim < stored.ndim:
        raise InvalidValueError(
            f"the variable {name} is stored letter by letter, which xarray cannot write to. "
            'Nothing was stored. Leave it out with drop_vars, or pass mode="a-" to append'
        )
    variable = _without_coding(name, variable, decoded.encoding)
    units = variable.attrs.get("units"), decoded.attrs.get("units")
    if all(isinstance(unit, str) for unit in units) and units[0] != units[1]:
        raise InvalidValueError(
            f"the variable {name} has the units {units[0]!r}, and is stored in {units[1]!r}. "
            "Nothing was stored. Convert it, and give it the stored units"
        )
    times = {key: decoded.encoding[key] for key in ("units", "calendar") if key in decoded.encoding}
    trip = RoundTrip(name, decoded.encoding, variable.encoding, stored.dtype, times | stored.attrs)
    if is_needed := trip.is_needed(variable.dtype):
        variable = trip.checked(variable)
    if variable.dtype.kind in "SUT" and variable.dtype != decoded.dtype:
        # xarray refuses text of any other length, though it fits.
        variable = variable.copy(deep=False, data=variable.data.astype(decoded.dtype))
    return variable, is_needed


def _without_coding(name: str, variable: Variable, stored: Mapping[str, Any]) -> Variable:
    """Decode what was opened with `mask_and_scale=False` or `decode_times=False`."""
    attributes = variable.attrs
    coding = attributes.keys() & {*MASKS, *PACKING, "_Unsigned"}
    coding |= attributes.keys() & stored.keys() & {"units", "calendar", "dtype"}
    if not coding:
        return variable.copy(deep=False)
    if all(key in MASKS and np.array_equal(attributes[key], stored.get(key, ())) for key in coding):
        # Masking would turn integers into floats, which cannot hold them all.
        plain = variable.copy(deep=False)
        plain.encoding |= {key: plain.attrs.pop(key) for key in coding}
        return plain
    decoded: Variable = decode_cf_variable(
        name, variable.to_base_variable(), concat_characters=False
    )
    return decoded


def _check_same_labels(name: str, variable: Variable, stored: Variable) -> None:
    """An append rewrites the other coordinates, which would relabel what is stored."""
    old, new = (decode_cf_variable(name, v.to_base_variable()) for v in (stored, variable))
    if old.shape == new.shape and not old.equals(new):  # type: ignore[no-untyped-call]
        raise InvalidValueError(
            f"the coordinate {name} differs from the stored one, and an append would relabel the "
            "earlier values. Nothing was stored. Reindex the dataset to the stored coordinate"
        )
