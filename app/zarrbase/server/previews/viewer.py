"""Reads a window of an array through zarr, and draws it."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import zarr

from zarrbase import limits
from zarrbase.catalog.lifecycle import Catalog
from zarrbase.catalog.read.scopes import Scope
from zarrbase.formats.metadata import nodes
from zarrbase.server.previews import renderer, windows
from zarrbase.server.previews.pictures import Picture
from zarrbase.server.previews.store import BudgetedStore
from zarrbase.values.elements import Array


def picture_of(catalog: Catalog, scope: Scope, path: str, at: Sequence[int]) -> Picture:
    """Draw the part of an array around `at`. Raises whatever zarr and its codecs raise."""
    array = zarr.open_array(BudgetedStore(catalog, scope, path), mode="r")
    shape, dtype = array.shape, array.dtype
    if not prod(shape):
        return Picture(note="The array has no elements.")
    item = max(dtype.itemsize, 1)
    limits.check("a chunk", prod(array.chunks) * item, limits.PREVIEW_CHUNK_BYTES)
    is_table = dtype.kind not in "biufc" or prod(shape) == 1
    most = (
        windows.for_table(shape, dtype.names is not None)
        if is_table
        else windows.for_numbers(shape, dtype == np.uint8)
    )
    axes = windows.place(_names(array), shape, windows.fit(shape, array.chunks, item, most), at)
    window: Any = (*(slice(axis.start, axis.stop) for axis in axes), ...)
    values = np.asarray(array[window])
    values = values.reshape([values.shape[n] for n in most])
    frame = Picture(axes, [axes[n] for n in most])
    if is_table:
        return renderer.table(frame, values)
    if values.ndim == 3 and values.shape[2] == 3:
        return renderer.colours(frame, values)
    numbers, marks = _numbers(array, values[..., 0] if values.ndim == 3 else values)
    notes = [_note(array), marks and f"The missing value {marks} is left blank."]
    frame = replace(frame, note=" ".join(filter(None, notes)))
    return (renderer.line if numbers.ndim == 1 else renderer.image)(frame, numbers)


def _names(array: zarr.Array[Any]) -> list[str]:
    given: Any = getattr(array.metadata, "dimension_names", array.attrs.get(nodes.V2_DIMENSIONS))
    is_usable = isinstance(given, list | tuple) and len(given) == array.ndim
    return [str((is_usable and given[n]) or f"axis {n}") for n in range(array.ndim)]


def _note(array: zarr.Array[Any]) -> str:
    if array.dtype.kind == "c":
        return "These are the magnitudes."
    is_packed = "scale_factor" in array.attrs or "add_offset" in array.attrs
    return "These are the stored values, before scale_factor and add_offset." * is_packed


def _numbers(array: zarr.Array[Any], values: Array) -> tuple[Array, str]:
    """Return floats with NaN for CF's missing values, and the missing values that were found."""
    numbers: Array = (np.abs(values) if values.dtype.kind == "c" else values).astype("f8")
    marks: list[Any] = [array.attrs.get(name) for name in ("_FillValue", "missing_value")]
    if array.metadata.zarr_format == 2 and nodes.V2_DIMENSIONS in array.attrs:
        marks.append(array.fill_value)  # As xarray takes it.
    met = set()
    for mark in (mark for mark in marks if mark is not None):
        with suppress(ValueError, TypeError, OverflowError):
            # xarray writes a float as the base64 of a double.
            is_packed = type(mark) is str and mark.endswith("=")
            given = np.frombuffer(base64.b64decode(mark), "<f8") if is_packed else mark
            is_missing = np.isin(
                values, np.asarray(given, values.dtype if values.dtype.kind == "f" else "f8")
            )
            met |= set(map(str, np.unique(values[is_missing])))
            numbers[is_missing] = np.nan
    return numbers, ", ".join(sorted(met))
