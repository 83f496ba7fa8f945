"""Refuses a write that would misalign a stored dataset's variables or coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.conventions import decode_cf_variable

from zarrbase.client.xarray.round_trips import Variable
from zarrbase.errors import InvalidValueError
from zarrbase.formats import keys


def check(
    path: str, dataset: xr.Dataset, stored: Mapping[str, Variable], options: Mapping[str, Any]
) -> None:
    """Raise InvalidValueError if `dataset` does not line up with the group at `path`.

    `stored` has all the group's arrays, undecoded.
    """
    along, region = options.get("append_dim"), options.get("region")
    if along is not None:
        _check_all_grow(path, dataset, stored, along)
    others = {dim for name, v in stored.items() if name not in dataset.variables for dim in v.dims}
    for name in sorted(stored.keys() & dataset.coords.keys()):
        given, old = dataset.variables[name], stored[name]
        if region:
            part = region.get(name, slice(None)) if isinstance(region, Mapping) else None
            is_index = name in dataset.xindexes and isinstance(part, slice) and old.ndim == 1
            is_wrong = is_index and _is_reordered(name, old[part], given)
        elif along is not None:
            is_wrong = along not in given.dims and not is_same(name, old, given)
        else:  # Writing only coordinates is a deliberate change of labels.
            is_shared = name in others and bool(dataset.data_vars)
            is_wrong = is_shared and not is_same(name, old, given)
        if is_wrong:
            raise InvalidValueError(
                f"the coordinate {keys.join(path, name)} differs from the stored one, so values "
                "would get the wrong labels. Nothing was stored. Reindex the dataset to the stored "
                "coordinate, or drop that from it"
            )


def is_same(name: str, stored: Variable, given: Variable) -> bool:
    """Return whether two variables decode to the same values, apart from float32 rounding."""
    old = decode_cf_variable(name, stored.to_base_variable())
    new = decode_cf_variable(name, given.to_base_variable(), stack_char_dim=given.ndim > old.ndim)
    if old.dims != new.dims and set(old.dims) == set(new.dims):
        new = new.transpose(*old.dims)
    may_be_rounded = "f4" in (old.dtype, new.dtype) and new.dtype.kind == old.dtype.kind
    if old.shape == new.shape and may_be_rounded:
        return bool(np.allclose(old.values, new.values, rtol=1e-6, atol=0, equal_nan=True))
    return bool(old.equals(new))  # type: ignore[no-untyped-call]


def _is_reordered(name: str, stored: Variable, given: Variable) -> bool:
    """Return whether `given` has the stored labels in another order.

    A region's writer may have other labels than the stored template, but not a permutation of them.
    """
    old, new = decode_cf_variable(name, stored).to_index(), given.to_index()
    return not old.equals(new) and len(old) == len(new) and set(old) == set(new)


def _check_all_grow(
    path: str, dataset: xr.Dataset, stored: Mapping[str, Variable], along: str
) -> None:
    old = {name for name, variable in stored.items() if along in variable.dims}
    new = {str(name) for name, variable in dataset.variables.items() if along in variable.dims}
    if len({stored[name].sizes[along] for name in old}) == 1 and dataset.sizes.get(along):
        for name in sorted(old ^ new):
            if name in old or (name not in stored and stored[min(old)].sizes[along]):
                lacking = "the appended dataset" if name in old else "the stored dataset"
                raise InvalidValueError(
                    f"{lacking} lacks the variable {keys.join(path, name)}, so the variables would "
                    f"differ in their length along {along}. Nothing was stored. Give both the "
                    "same variables"
                )
